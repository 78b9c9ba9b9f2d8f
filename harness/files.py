"""Reading and writing goldref's files. No reader ever meets half of one, and pydantic checks all that is read."""

import json
import math
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from goldref.errors import UsageError

Shape = TypeVar("Shape")


def writable(name: str | PathLike[str]) -> Path:
    """Checked before the work starts, so that none is lost to a typo; and absolute, since a kernel may chdir."""
    path = Path(name)
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"{path} is not a file in a folder that exists")
    return path.absolute()


def contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def write_whole(path: Path, content: bytes) -> None:
    """An interrupted write leaves the earlier file as it was."""
    target = path.resolve()  # A link stays a link.
    partial = target.parent / f".goldref-{secrets.token_hex(8)}.partial"
    try:
        if target.exists() and not target.is_file():
            raise UsageError(f"cannot write {path}: it is not a regular file")
        partial.write_bytes(content)
        partial.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def versioned_json(name: str, format_version: int, fields: Mapping[str, Any]) -> str:
    """Strict JSON, so infinities and NaN become the strings "inf", "-inf" and "nan"."""
    head = {"format": f"goldref-{name}", "version": format_version, "goldref": version("goldref")}
    return json.dumps(_strict({**head, **fields}), indent=1, allow_nan=False) + "\n"


def _strict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def read_versioned(path: Path, shape: type[Shape], name: str, format_version: int, *, writer: str) -> Shape:
    """What `versioned_json` wrote. Unknown keys are passed over, so that a format can gain some."""
    return from_versioned(path, contents(path), shape, name, format_version, writer=writer)


def from_versioned(
    path: Path, content: str | bytes, shape: type[Shape], name: str, format_version: int, *, writer: str
) -> Shape:
    """The same, where the JSON is only part of the file."""
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged, or is not JSON: {error}") from error
    if not isinstance(fields, dict) or fields.get("format") != f"goldref-{name}":
        raise UsageError(f"{path} is not a goldref {name}; write one with {writer}")
    if (found := fields.get("version")) != format_version:
        fix = "upgrade goldref" if isinstance(found, int) and found > format_version else "it is damaged"
        raise UsageError(f"{path} has format version {found!r}, and this goldref reads {format_version}; {fix}")
    try:
        return parsed(shape, fields)
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from error


def parsed(shape: type[Shape], fields: object) -> Shape:
    """The dataclass that has these fields. ValueError names the first that is missing or wrong."""
    from pydantic import ValidationError  # Slow to import, and many commands read no file.

    try:
        return _adapter(shape).validate_python(fields)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        place, problem = ".".join(map(str, first["loc"])), first.get("ctx", {}).get("error", first["msg"])
        raise ValueError(f"{place}: {problem}" if place else str(problem)) from error


@cache
def _adapter(shape: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(shape)
