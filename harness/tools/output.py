"""The files that commands write: JSON, plots and reproducers."""

import argparse
from collections.abc import Mapping
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any

from goldref.errors import UsageError, require_choice
from goldref.files import versioned_json, writable, write_whole
from goldref.registry import require_extra
from goldref.results.formats import destination
from goldref.results.model import Document
from goldref.run.journal import Journal
from goldref.run.options import Options

#: Of every command's --json.
FORMAT_VERSION = 1
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_HELP = {
    "json": "also write the figures as JSON",
    "plot": "also draw them: .png, .svg or .pdf",
    "reproducer": "write a failure as a small script",
}


def add_outputs(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", type=_plot_file if name == "plot" else _file, metavar="FILE", help=_HELP[name])


def _file(text: str, *, is_plot: bool = False) -> Path:
    try:
        if is_plot:
            require_choice("plot format", Path(text).suffix.lower(), _PLOT_SUFFIXES)
            require_extra("plot", ["matplotlib"])
        return writable(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _plot_file(text: str) -> Path:
    return _file(text, is_plot=True)


def retire_earlier_outputs(arguments: argparse.Namespace) -> None:
    """However the command ends, no earlier run's report or JSON is left to pass for this one's."""
    given = vars(arguments)
    inputs = {Path(name).resolve() for key in ("baseline", "files") for name in given.get(key) or ()}
    reports = [path for path in map(destination, given.get("report") or ()) if path.resolve() not in inputs]
    Journal(Options(report=tuple(filter(Path.exists, reports)))).save()
    if "command" in given and given.get("json") and arguments.json.is_file():
        write_outputs(arguments, {"partial": True, "passed": False})


def write_outputs(arguments: argparse.Namespace, fields: Mapping[str, Any], drawn: object = None) -> None:
    """The --json and the --plot that were asked for. Only the tool's `plot` module imports matplotlib."""
    if arguments.json:
        write_whole(arguments.json, versioned_json(arguments.command, FORMAT_VERSION, fields).encode())
    if drawn is not None and arguments.plot:
        figure = import_module(f"goldref.tools.{arguments.command}.plot").plot(drawn)
        figure.savefig(image := BytesIO(), format=arguments.plot.suffix[1:].lower())
        write_whole(arguments.plot, image.getvalue())


def write_reproducer(path: Path, script: str) -> None:
    write_whole(path, script.encode())
    print(f"\nwrote {path}")


def conclude(arguments: argparse.Namespace, document: Document, text: str) -> int:
    """Show the results, and give the exit status."""
    print(text, *(f"wrote {path}" for path in arguments.report or ()), sep="\n")
    return 0 if document.passed else 1
