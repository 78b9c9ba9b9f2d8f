"""The files that commands write: JSON and plots."""

import argparse
import json
import math
from collections.abc import Mapping
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldref.errors import UsageError, require_choice
from goldref.registry import require_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def add_output_arguments(parser: argparse.ArgumentParser, *, plot: bool = True) -> None:
    parser.add_argument("--json", type=_destination, metavar="FILE", help="also write the figures as JSON")
    if plot:
        parser.add_argument("--plot", type=_plot_destination, metavar="FILE", help="also draw them: .png, .svg or .pdf")


def add_reproducer_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reproducer", type=_destination, metavar="FILE", help="write a failure as a small script")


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
    """Strict JSON, so infinities and NaN become the strings "inf", "-inf" and "nan"."""
    head = {"format": f"goldref-{name}", "version": format_version, "goldref": version("goldref")}
    write_whole(path, (json.dumps(_strict({**head, **fields}), indent=1, allow_nan=False) + "\n").encode())


def _strict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def write_plot(path: Path, figure: "Figure") -> None:
    image = BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower())
    write_whole(path, image.getvalue())


def write_whole(path: Path, content: bytes) -> None:
    """An interrupted write leaves the earlier file as it was."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
