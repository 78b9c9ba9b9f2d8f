"""The sizes of GGUF's block formats. A quantised matrix is uint8, and each of its rows is a run of whole blocks."""

from functools import cache
from typing import Any, NamedTuple

import gguf


class BlockSize(NamedTuple):
    weights: int
    bytes: int


#: Those that a kernel which takes `quantization` is held to, unless it lists its own.
CORE_TYPES = ("Q8_0", "Q4_0", "Q4_K", "Q6_K", "MXFP4")
# gguf decodes these two itself, and each other type by a class of that name.
_DECODED = [x.name for x in gguf.GGMLQuantizationType if x.name in ("F32", "F16") or hasattr(gguf.quants, x.name)]
#: Of every type that gguf can decode.
BLOCK_SIZES = {x: BlockSize(*gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[x]]) for x in (*CORE_TYPES, *_DECODED)}


class Unpacked(NamedTuple):
    """Stands for a quantised array wherever only its shape is read."""

    shape: tuple[int, ...]


@cache
def _is_uint8(dtype: Any) -> bool:
    """Of any framework."""
    return str(dtype).endswith("uint8")


def unpacked(blocks: Any, quantization: str | None) -> Unpacked:
    """The shape of `blocks` once they are dequantised."""
    *rows, length = blocks.shape
    if quantization is None:
        return Unpacked((*rows, length))
    if quantization not in BLOCK_SIZES:
        raise ValueError(f"quantization is {quantization!r}; choose from {', '.join(BLOCK_SIZES)}")
    size = BLOCK_SIZES[quantization]
    if not _is_uint8(blocks.dtype) or length % size.bytes:
        raise ValueError(
            f"rows of {length} {blocks.dtype} are not {quantization} blocks; give uint8, {size.bytes} bytes a block"
        )
    return Unpacked((*rows, length // size.bytes * size.weights))
