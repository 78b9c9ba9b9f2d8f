"""The files that commands write: JSON, plots and reports."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldref.errors import UsageError, require_choice
from goldref.files import write_whole as write_whole
from goldref.registry import require_extra
from goldref.report import Report, save_reports
from goldref.reports.formats import REPORT_HELP, destination
from goldref.reports.storage import versioned_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def add_output_arguments(parser: argparse.ArgumentParser, *, plot: bool = True) -> None:
    parser.add_argument("--json", type=_destination, metavar="FILE", help="also write the figures as JSON")
    if plot:
        parser.add_argument("--plot", type=_plot_destination, metavar="FILE", help="also draw them: .png, .svg or .pdf")


def add_reproducer_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reproducer", type=_destination, metavar="FILE", help="write a failure as a small script")


def add_report_argument(parser: argparse.ArgumentParser) -> None:
    """`--report`, whose value is a list of paths."""
    parser.add_argument("--report", action="append", default=[], type=_report, metavar="FILE", help=REPORT_HELP)


def write_reports(paths: Sequence[Path], reports: Iterable[Report], **details: Any) -> None:
    """The files that `--report` asked for, if any. `details` are the keywords of `save_reports`."""
    if paths:
        save_reports(reports, *paths, **details)
        print(*(f"wrote {path}" for path in paths), sep="\n")


def _report(text: str) -> Path:
    try:
        return destination(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _destination(text: str) -> Path:
    """Checked before the work starts, so that none is lost to a mistyped folder."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a file in a folder that exists")
    return path


def _plot_destination(text: str) -> Path:
    try:
        require_choice("plot format", Path(text).suffix.lower(), _PLOT_SUFFIXES)
        require_extra("plot", ["matplotlib"])
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return _destination(text)


def write_json(path: Path, name: str, format_version: int, fields: Mapping[str, Any]) -> None:
    write_whole(path, versioned_json(name, format_version, fields).encode())


def write_plot(path: Path, figure: "Figure") -> None:
    image = BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower())
    write_whole(path, image.getvalue())
