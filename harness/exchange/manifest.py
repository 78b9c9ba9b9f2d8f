"""The manifest of an export: the calls that a program is to make, and where their tensors are."""

import json
from dataclasses import asdict, dataclass, fields, is_dataclass
from importlib.metadata import version
from pathlib import Path, PureWindowsPath
from types import UnionType
from typing import Any, get_args, get_origin

from goldref.errors import UsageError, require_choice
from goldref.exchange.tensor_files import MIB, Tensor, file_in
from goldref.judge.case import TIERS
from goldref.reference.formats import DTYPES
from goldref.registry import OPS

FILE_NAME = "manifest.json"
FORMAT, FORMAT_VERSION = "goldref-export", 1
MAX_BYTES = 64 * MIB

_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}


@dataclass(frozen=True)
class ListedCall:
    """One call of the kernel.

    Attributes:
        fingerprint: Of the arguments that are not `carried`. The judge makes them anew, and must arrive at the same.
        carried: The inputs whose files are outputs of an earlier call.
        unsupported: A file that the program may write in place of the outputs, saying why it declines.
    """

    case: str
    options: dict[str, Any]
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    carried: list[str]
    unsupported: str
    fingerprint: str


@dataclass(frozen=True)
class Declared:
    """Those of a kernel's declarations that mean something for a program."""

    precision: list[Any]
    conventions: dict[str, str]
    limits: dict[str, Any]
    form: str | None
    deterministic: bool


@dataclass(frozen=True)
class Manifest:
    op: str
    dtype: str
    seed: int
    tier: str
    features: list[str]
    declarations: Declared
    #: By case id, why it has no calls.
    left_out: dict[str, str]
    calls: list[ListedCall]

    def to_bytes(self) -> bytes:
        head = {"format": FORMAT, "version": FORMAT_VERSION, "goldref": version("goldref")}
        return (json.dumps(head | asdict(self), indent=1, allow_nan=False) + "\n").encode()


def read_manifest(folder: Path) -> Manifest:
    try:
        if not (path := file_in(folder, FILE_NAME)):
            raise UsageError("there is no such file; name a folder that `goldref export` finished writing")
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"it is over the limit of {MAX_BYTES // MIB} MiB")
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise UsageError(f'it is not from `goldref export`, whose "format" is "{FORMAT}"')
        if (found := document.get("version")) != FORMAT_VERSION:
            raise UsageError(f"it has format version {found!r}, and this goldref reads {FORMAT_VERSION}")
        manifest: Manifest = _parsed(Manifest, document, "")
        require_choice("op", manifest.op, OPS)
        require_choice("dtype", manifest.dtype, DTYPES)
        require_choice("tier", manifest.tier, TIERS)
        for call in manifest.calls:
            for name in (call.unsupported, *(x.file for x in (*call.inputs.values(), *call.outputs.values()))):
                # A Windows path is split at either slash, and knows drives as well as roots.
                if (parts := PureWindowsPath(name)).anchor or ".." in parts.parts:
                    raise UsageError(f"the path {name!r} leaves the folder")
    except (OSError, RecursionError, ValueError) as error:
        raise UsageError(f"cannot use {folder / FILE_NAME}: {error}") from error
    return manifest


def _parsed(kind: Any, value: Any, where: str) -> Any:
    """JSON's `value` as the annotation `kind`. Unknown keys are passed over, so that the format can gain some."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _parsed(arguments[0], value, where)
    expected = dict if is_dataclass(kind) else origin or kind
    if kind is not Any and type(value) is not expected:
        raise UsageError(f"{where.lstrip('.')} must be {_JSON_NAMES[expected]}")
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{x.name: _parsed(x.type, value.get(x.name), f"{where}.{x.name}") for x in fields(kind)})
    if origin is list:
        return [_parsed(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(value)]
    if origin is dict:
        return {key: _parsed(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    return value
