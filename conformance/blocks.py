"""Valid GGUF blocks, made directly: random bytes for the levels and sub-block scales, and chosen block scales."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from goldref.errors import UsageError
from goldref.judge.verdict import UnsupportedError
from goldref.kernels.blocks import BLOCK_SIZES
from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.ops.scale_axis import multiplied
from goldref.reference.formats import FLOAT16, Array, cast


class _Scales(NamedTuple):
    #: Where a block keeps its float16 scales, and the root mean square of its weights when the first is 1.
    starts: tuple[int, ...]
    spread: float


_SCALES = {
    "Q8_0": _Scales((0,), 74),
    "Q4_0": _Scales((0,), 4.6),
    "Q4_K": _Scales((0, 2), 258),
    "Q6_K": _Scales((208,), 1367),
    "MXFP4": _Scales((), 2.9),
}
#: Q4_K's minima centre its levels, which run from 0 to 15.
_MINIMUM_OVER_SCALE = 7.5
_E8M0_BIAS = 127


def random_blocks(draw: Draw, quantization: str, shape: tuple[int, ...], size: float | Array) -> Array:
    """Weights of that `shape` with a root mean square of about `size`, which broadcasts to [..., blocks in a row]."""
    block, scales = BLOCK_SIZES[quantization], _SCALES[quantization]
    if shape[-1] % block.weights:
        raise UsageError(f"rows of {shape[-1]} weights are not whole {quantization} blocks of {block.weights}")
    counts = (*shape[:-1], shape[-1] // block.weights)
    blocks = draw.integers(*counts, block.bytes, low=0, high=255).astype(np.uint8)
    scale = draw.uniform(*counts, low=0.5, high=1.5) * size / scales.spread
    if quantization == "MXFP4":
        blocks[..., 0] = np.where(scale > 0, np.frexp(scale * 0.7)[1] + _E8M0_BIAS, 0)
    elif quantization == "Q4_K":
        _write_scale(blocks, 0, scale)
        _write_scale(blocks, 2, scale * _MINIMUM_OVER_SCALE * draw.uniform(*counts, low=0.9, high=1.1))
    elif quantization == "Q8_0":
        blocks[blocks == 0x80] = 0x81  # No quantiser writes -128, and kernels that move signs about rely on that.
        _write_scale(blocks, 0, scale)
    else:
        _write_scale(blocks, scales.starts[0], scale * draw.signs(*counts))
    return blocks.reshape(*shape[:-1], -1)


def _write_scale(blocks: Array, start: int, scale: Array) -> None:
    blocks[..., start : start + 2] = cast(scale, "float16")[..., None].view(np.uint8)


def rescaled(w: Array, quantization: str, factor: float) -> Array:
    """Blocks whose weights are `factor` times those of `w`, as nearly as their scales allow."""
    blocks = w.reshape(*w.shape[:-1], -1, BLOCK_SIZES[quantization].bytes).copy()
    if quantization == "MXFP4":
        exponents = blocks[..., 0].astype(int) + round(np.log2(factor))
        fits = exponents.min() >= 2 and exponents.max() < 250
        blocks[..., 0] = exponents.astype(np.uint8)
    for start in _SCALES[quantization].starts:
        scale = blocks[..., start : start + 2].view("<f2")[..., 0].astype(np.float64) * factor
        if not (fits := 2.0**-24 <= np.abs(scale).max() <= FLOAT16.largest):
            break
        _write_scale(blocks, start, scale)
    if not fits:
        raise UnsupportedError(f"the scales of its {quantization} blocks leave their range")
    return blocks.reshape(w.shape)


def multiplier(*quantisable: str) -> Callable[[Call, str, float], Call]:
    """What multiplies an array of a call by a factor, although those named may be blocks."""

    def multiply(call: Call, name: str, factor: float) -> Call:
        if name not in quantisable or not (kinds := call.options.get("quantization")):
            return multiplied(call, name, factor)
        kind = kinds if isinstance(kinds, str) else kinds[quantisable.index(name)]
        return call.with_(**{name: rescaled(call[name], kind, factor)})

    return multiply
