"""Reports as JSON."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from goldref.errors import UsageError
from goldref.reports.record import Document

FORMAT_VERSION = 1

Shape = TypeVar("Shape")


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


def as_json(document: Document) -> str:
    # For scripts. Reading works these out afresh.
    digest = {"status": document.status, "partial": bool(document.warnings), "counts": document.counts}
    return versioned_json("report", FORMAT_VERSION, digest | asdict(document))


def read_report(path: Path) -> Document:
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged, or is not JSON: {error}") from error
    if not isinstance(fields, dict) or fields.get("format") != "goldref-report":
        raise UsageError(f"{path} is not a goldref report; write one with --report=FILE.json")
    if (found := fields.get("version")) != FORMAT_VERSION:
        mend = "upgrade goldref" if isinstance(found, int) and found > FORMAT_VERSION else "it is damaged"
        raise UsageError(f"{path} has format version {found!r}, and this goldref reads {FORMAT_VERSION}; {mend}")
    try:
        document = rebuild(Document, fields)
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    for run in document.runs:
        if not (run.shards and all(1 <= shard <= run.shard_count for shard in run.shards)):
            raise UsageError(f"{path} is damaged: it claims shards {list(run.shards)} of {run.shard_count}")
    return document


def rebuild(shape: type[Shape], fields: object) -> Shape:
    """The dataclass that `asdict` made these fields of. ValueError names the first that is missing or mistyped."""
    from pydantic import ValidationError  # Slow to import, and most commands read no report.

    try:
        return _adapter(shape).validate_python(fields)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error


@cache
def _adapter(shape: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(shape)
