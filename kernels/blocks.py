"""The sizes of GGUF's block formats. A quantised matrix is uint8, and each of its rows is a run of whole blocks."""

from typing import Any, NamedTuple


class BlockSize(NamedTuple):
    weights: int
    bytes: int


BLOCK_SIZES = {
    "Q8_0": BlockSize(32, 34),
    "Q4_0": BlockSize(32, 18),
    "Q4_K": BlockSize(256, 144),
    "Q6_K": BlockSize(256, 210),
    "MXFP4": BlockSize(32, 17),
}


class Unpacked(NamedTuple):
    """Stands for a quantised array wherever only its shape is read."""

    shape: tuple[int, ...]


def unpacked(blocks: Any, quantization: str | None) -> Unpacked:
    """The shape of `blocks` once they are dequantised."""
    *rows, length = blocks.shape
    if quantization is None:
        return Unpacked((*rows, length))
    if quantization not in BLOCK_SIZES:
        raise ValueError(f"quantization is {quantization!r}; choose from {', '.join(BLOCK_SIZES)}")
    size = BLOCK_SIZES[quantization]
    if not str(blocks.dtype).endswith("uint8") or length % size.bytes:
        raise ValueError(
            f"rows of {length} {blocks.dtype} are not {quantization} blocks; give uint8, {size.bytes} bytes a block"
        )
    return Unpacked((*rows, length // size.bytes * size.weights))
