"""Writing a report in the format that its file's suffix names."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path

from goldref.errors import UsageError, require_choice
from goldref.files import write_whole
from goldref.reports.junit import as_junit
from goldref.reports.markdown import as_markdown
from goldref.reports.page import as_page
from goldref.reports.record import Document
from goldref.reports.storage import as_json

FORMATS: dict[str, Callable[[Document], str]] = {
    ".json": as_json,
    ".xml": as_junit,
    ".md": as_markdown,
    ".html": as_page,
}
REPORT_HELP = "also write a report: .json, .xml (JUnit), .md or .html; may be repeated"


def destination(name: str | PathLike[str]) -> Path:
    """Checked before the work starts, so that none is lost to a mistyped name."""
    path = Path(name)
    require_choice("report format", path.suffix.lower(), FORMATS)
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"{path} is not a file in a folder that exists")
    return path


def shows_evidence(paths: Iterable[Path]) -> bool:
    """Whether any of these formats holds reproducers, heat maps and curves, which cost further calls."""
    return any(path.suffix.lower() in (".json", ".html") for path in paths)


def write_document(document: Document, paths: Iterable[Path]) -> None:
    """One file that cannot be written does not cost the others."""
    refusals = []
    for path in paths:
        try:
            write_whole(path, FORMATS[path.suffix.lower()](document).encode())
        except UsageError as error:
            refusals.append(str(error))
    if refusals:
        raise UsageError("; ".join(refusals))
