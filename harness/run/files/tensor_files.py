"""Tensors in .npy and safetensors files. Another program wrote them, so a header is checked before it is trusted."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from goldref.errors import UsageError
from goldref.reference.formats import NARROW_FLOATS, Array

CONTAINERS = ("safetensors", "npy")
MIB = 1 << 20
#: The most that one file may hold or claim to, unless the judge is told otherwise.
MAX_BYTES = 2048 * MIB

_MAX_HEADER = 65536
_SAFETENSORS_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_SAFETENSORS_DTYPES |= {"BOOL": "bool", "I32": "int32", "I64": "int64", "U8": "uint8", "I8": "int8", "I16": "int16"}


@dataclass(frozen=True)
class Tensor:
    """Where a tensor is, and what it is. `key` is its name within a safetensors file."""

    file: str
    key: str | None
    dtype: str
    shape: list[int]

    @classmethod
    def planned(cls, container: str, stem: str, name: str, dtype: str, shape: Sequence[int]) -> "Tensor":
        file, key = (f"{stem}.{name}.npy", None) if container == "npy" else (f"{stem}.safetensors", name)
        return cls(file, key, dtype, [int(size) for size in shape])


def write_tensors(folder: Path, tensors: Sequence[tuple[Tensor, Array]]) -> None:
    """Little-endian, in C order. .npy has no bfloat16, so there it is uint16 with the same bits.

    FP8 and FP4 are uint8 in both containers, one element a byte, since few readers know the types.
    """
    by_file: dict[str, dict[str, Array]] = {}
    for tensor, x in tensors:
        x = x.view(np.uint8) if tensor.dtype in NARROW_FLOATS else x
        if tensor.key is None:
            bits = x.view(np.uint16) if tensor.dtype == "bfloat16" else x
            np.save(folder / tensor.file, bits.astype(bits.dtype.newbyteorder("<"), order="C"), allow_pickle=False)
        else:
            by_file.setdefault(tensor.file, {})[tensor.key] = np.asarray(x, order="C")
    for file, arrays in by_file.items():
        (folder / file).write_bytes(save(arrays))


def file_in(folder: Path, name: str) -> Path | None:
    """The real path of a plain file inside `folder`, or None if nothing is there."""
    try:
        path = (folder / name).resolve()
    except RuntimeError as error:  # A loop of links, before Python 3.13.
        raise UsageError(str(error)) from error
    if not path.is_relative_to(folder.resolve()):
        raise UsageError(f"it leads out of the folder, to {path}")
    if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
        raise UsageError("it is not a plain file")
    return path if path.exists() else None


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, ValueError) as error:
        raise UsageError(f"cannot use {path}: {error}") from error


def inspect_tensor(folder: Path, tensor: Tensor, max_bytes: int = MAX_BYTES) -> Callable[[], Array] | None:
    """A function that reads the tensor, or None if it was never written. Raises UsageError if its file is unfit."""
    if tensor.dtype in NARROW_FLOATS:
        read_bytes = inspect_tensor(folder, replace(tensor, dtype="uint8"), max_bytes)
        return (lambda: read_bytes().view(tensor.dtype)) if read_bytes else None
    with refusing(folder / tensor.file):
        if not (path := file_in(folder, tensor.file)):
            return None
        _require_within("it holds", path.stat().st_size, max_bytes)
        read = _inspect_npy(path, tensor, max_bytes) if tensor.key is None else _inspect_safetensors(path, tensor)
    return refusing(folder / tensor.file)(read)


def _require_within(claim: str, size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(f"{claim} {size} bytes, over the limit of {limit / MIB:g} MiB, which --max-mib raises")


def _require_as_listed(tensor: Tensor, dtype: str, shape: Sequence[int]) -> None:
    name = tensor.key or "it"
    if dtype != tensor.dtype or dtype not in _SAFETENSORS_DTYPES.values():
        raise UsageError(f"{name} has dtype {dtype}; write {tensor.dtype}")
    if list(shape) != tensor.shape:
        raise UsageError(f"{name} has shape {list(shape)}; write {tensor.shape}")


def _inspect_npy(path: Path, tensor: Tensor, max_bytes: int) -> Callable[[], Array]:
    with path.open("rb") as file:
        head = BytesIO(file.read(_MAX_HEADER))
    try:
        major, _ = npy.read_magic(head)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(head, max_header_size=_MAX_HEADER)
    # NumPy hands the header to Python's parser, whose errors come through.
    except (LookupError, MemoryError, RecursionError, SyntaxError, TokenError, TypeError, ValueError) as error:
        raise UsageError(f"it has no whole .npy header in its first {_MAX_HEADER} bytes ({error})") from error
    if dtype.hasobject:
        raise UsageError("it holds Python objects, which are never unpickled")
    start, size = head.tell(), math.prod(shape) * dtype.itemsize
    _require_within("its header claims", size, max_bytes)
    # NumPy saves the bfloat16 of ml_dtypes as two raw bytes, and on reading forgets their order.
    is_bits = dtype.str[1:] in ("u2", "i2", "V2") and tensor.dtype == "bfloat16"
    order = ">" if dtype.str[0] == ">" or b">V2" in head.getvalue()[:start] else "<"
    _require_as_listed(tensor, "bfloat16" if is_bits else dtype.name, shape)
    if (found := path.stat().st_size - start) != size:
        problem = "is truncated" if found < size else "is too long"
        raise UsageError(f"it {problem}: its header announces {size} bytes of data, and {found} follow")

    def read() -> Array:
        words = np.fromfile(path, f"{order}u{dtype.itemsize}", math.prod(shape), offset=start)
        values = words.astype(f"=u{dtype.itemsize}").view(tensor.dtype)
        return np.asarray(values.reshape(shape, order="F" if is_fortran else "C"), order="C")

    return read


def _inspect_safetensors(path: Path, tensor: Tensor) -> Callable[[], Array]:
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
    if header_size > _MAX_HEADER:
        raise UsageError(f"it is not safetensors, or its header of {header_size} bytes is over {_MAX_HEADER}")
    with _opened(path) as tensors:
        if tensor.key not in (keys := tensors.keys()):
            raise UsageError(f"it holds {', '.join(keys) or 'nothing'}, and no tensor named {tensor.key}")
        view = tensors.get_slice(tensor.key)
        _require_as_listed(tensor, _SAFETENSORS_DTYPES.get(view.get_dtype(), view.get_dtype()), view.get_shape())

    def read() -> Array:
        with _opened(path) as tensors:
            return tensors.get_tensor(tensor.key)

    return read


def _opened(path: Path) -> Any:
    """The library holds the header to the file's length, so no tensor can claim more than the file has."""
    try:
        return safe_open(path, framework="numpy")
    except SafetensorError as error:
        raise UsageError(f"it is truncated, or its header does not describe its data ({error})") from error
