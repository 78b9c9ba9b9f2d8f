"""Writing a report in the format that its file's suffix names."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path

from goldref.errors import UsageError, require_choice
from goldref.files import writable, write_whole
from goldref.results.junit import as_junit
from goldref.results.markdown import as_markdown
from goldref.results.model import Document
from goldref.results.page import as_page
from goldref.results.storage import as_json

FORMATS: dict[str, Callable[[Document], str]] = {
    ".json": as_json,
    ".xml": as_junit,
    ".md": as_markdown,
    ".html": as_page,
}


def destination(name: str | PathLike[str]) -> Path:
    require_choice("report format", Path(name).suffix.lower(), FORMATS)
    return writable(name)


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
