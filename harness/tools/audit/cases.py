"""Observations on disk. A finding is one safetensors file, and a whole run is a folder of them."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from goldref.errors import UsageError
from goldref.files import from_versioned, read_versioned, versioned_json, write_whole
from goldref.judge.frameworks import load_framework
from goldref.reference.formats import Array
from goldref.run.files.tensor_files import file_in, refusing
from goldref.tools.audit.observation import Audited, Observation, Observed

FORMAT_VERSION = 1
INDEX = "capture.json"
SUFFIX = ".safetensors"

_KEY = "goldref"
#: In a capture, a tensor of more bytes has a file of its own, which all the observations that have it share.
_MOST_INLINE = 1 << 16


@dataclass(frozen=True)
class _Header:
    """Each tensor is named by its key in this file, or else by the file in which it is alone."""

    audited: Audited
    seen: Observation
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class _Index:
    audited: Audited
    count: int


def _write(path: Path, arrays: dict[str, Array], metadata: dict[str, str] | None = None) -> None:
    torch = load_framework("torch")
    write_whole(path, save({name: torch.put(x) for name, x in arrays.items()}, metadata))


def write_case(path: Path, audited: Audited, observed: Observed, *, shares: bool = False) -> None:
    arrays, names = {}, []
    for stem, group in (("input", observed.inputs), ("output", observed.outputs)):
        for n, x in enumerate(group):
            if shares and x.nbytes > _MOST_INLINE:
                digest = hashlib.sha256(repr((x.shape, x.dtype.name)).encode() + x.tobytes()).hexdigest()
                if not (shared := path.with_name(digest[:32] + SUFFIX)).exists():
                    _write(shared, {"tensor": x})
                names.append(shared.name)
            else:
                arrays[f"{stem}{n}"] = x
                names.append(f"{stem}{n}")
    count = len(observed.inputs)
    header = _Header(audited, observed.seen, tuple(names[:count]), tuple(names[count:]))
    _write(path, arrays, {_KEY: json.dumps(json.loads(versioned_json("audit-case", FORMAT_VERSION, asdict(header))))})


def read_case(path: Path) -> tuple[Audited, Observed]:
    def tensor(file: safe_open, name: str) -> Array:
        if not name.endswith(SUFFIX):
            return np.asarray(load_framework("torch").share(file.get_tensor(name)))
        if not (shared := file_in(path.parent, name)):
            raise UsageError(f"it needs {name}, which is not beside it")
        with safe_open(shared, "pt") as other:
            return tensor(other, "tensor")

    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(_KEY, "{}")
            header = from_versioned(path, text, _Header, "audit-case", FORMAT_VERSION, writer="`goldref audit`")
            with refusing(path):
                inputs, outputs = ([tensor(file, x) for x in names] for names in (header.inputs, header.outputs))
    except (OSError, SafetensorError) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    if (program := header.seen.program) and [x.shape for x in program.outputs] != [x.shape for x in outputs]:
        raise UsageError(f"{path} is damaged: its outputs do not have the shapes that its ops give")
    return header.audited, Observed(header.seen, inputs, outputs)


def made_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {folder}: {error.strerror}") from error
    return folder.absolute()


class Capture:
    """It has an index only once it is whole."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.count = made_folder(folder), 0
        if any(self._folder.iterdir()):
            raise UsageError(f"{folder} is not empty; capture into a new folder")

    def add(self, audited: Audited, observed: Observed) -> None:
        write_case(_numbered(self._folder, self.count), audited, observed, shares=True)
        self.count += 1

    def finish(self, audited: Audited) -> None:
        index = versioned_json("audit-capture", FORMAT_VERSION, asdict(_Index(audited, self.count)))
        write_whole(self._folder / INDEX, index.encode())


def _numbered(folder: Path, number: int) -> Path:
    return folder / f"{number:06}{SUFFIX}"


def read_saved(path: Path) -> tuple[Audited, int, Iterator[Observed]]:
    """Of a capture or of one case: what was run, how many observations there are, and each in turn."""
    if not path.is_dir():
        audited, observed = read_case(path)
        return replace(audited, is_spoiled=observed.seen.is_spoiled), 1, iter([observed])
    if not (path / INDEX).exists():
        raise UsageError(f"{path} has no {INDEX}, so it is no capture, or one that stopped early")
    index = read_versioned(path / INDEX, _Index, "audit-capture", FORMAT_VERSION, writer="`goldref audit --capture`")
    return index.audited, index.count, (read_case(_numbered(path, n))[1] for n in range(index.count))
