"""The golden file format: safetensors, with a JSON record under one metadata key."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from goldref.files import parsed
from goldref.ops.registry import suite_of
from goldref.reference.formats import NARROW_FLOATS, Array

FORMAT_VERSION = 1
ROOT = Path(__file__).parent / "snapshots"

# safetensors writes several metadata keys in an order that changes from run to run, so there is only one.
_RECORD = "goldref"


class GoldenError(RuntimeError):
    """A golden cannot be used. The message gives the command that fixes it."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(
            f"the golden {path} {problem}. To recompute it from mpmath, run "
            f"`pytest --pyargs {suite_of(path.parent.name)} --snapshot-update`."
        )


@dataclass(frozen=True)
class _Record:
    version: int
    digits: int
    options: dict[str, Any]
    sha256: str
    #: The dtypes of the tensors that are stored as their bytes, since safetensors gives NumPy no FP8 or FP4.
    narrow: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Golden:
    """One call's arguments, and its outputs as computed with `digits` decimal digits and then rounded to float64."""

    inputs: Mapping[str, Array]
    options: Mapping[str, Any]
    outputs: Mapping[str, Array]
    digits: int

    def to_bytes(self) -> bytes:
        tensors = {f"input.{name}": x for name, x in self.inputs.items()}
        tensors |= {f"output.{name}": x for name, x in self.outputs.items()}
        narrow = {name: x.dtype.name for name, x in tensors.items() if x.dtype.name in NARROW_FLOATS}
        record = vars(_Record(FORMAT_VERSION, self.digits, dict(self.options), _checksum(tensors), narrow))
        if not narrow:
            del record["narrow"]
        tensors |= {name: tensors[name].view(np.uint8) for name in narrow}
        contiguous = {name: np.ascontiguousarray(x) for name, x in tensors.items()}
        return save(contiguous, metadata={_RECORD: json.dumps(record, sort_keys=True)})


def path_of(op: str, case: str, dtype: str) -> Path:
    return ROOT / op / f"{case}.{dtype}.safetensors"


def read(path: Path) -> Golden:
    if not path.exists():
        raise GoldenError(path, "is missing")
    try:
        with safe_open(path, framework="numpy") as file:
            record = parsed(_Record, json.loads(file.metadata()[_RECORD]))
            if record.version != FORMAT_VERSION:
                raise GoldenError(path, f"has format version {record.version}; this goldref reads {FORMAT_VERSION}")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  # It is not a dict.
        tensors |= {name: tensors[name].view(dtype) for name, dtype in record.narrow.items()}
        if record.sha256 != _checksum(tensors):
            raise GoldenError(path, "is damaged: its tensors do not match their checksum")
        return Golden(_group(tensors, "input."), record.options, _group(tensors, "output."), record.digits)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise GoldenError(path, f"is damaged ({type(error).__name__}: {error})") from error


def load(path: Path, *, inputs: Mapping[str, Array], options: Mapping[str, Any]) -> Golden:
    """Read the golden that was computed for these arguments."""
    golden = read(path)
    if _checksum(golden.inputs) != _checksum(inputs) or golden.options != json.loads(json.dumps(options)):
        raise GoldenError(path, "is stale: it was computed for other inputs than its case now makes")
    return golden


def _group(tensors: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}


def _checksum(tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, x in sorted(tensors.items()):
        digest.update(f"{name} {x.dtype.name} {x.shape}".encode() + x.tobytes())
    return digest.hexdigest()
