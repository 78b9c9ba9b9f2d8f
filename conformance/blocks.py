"""Valid GGUF blocks, made directly: random bytes for the levels and sub-block scales, and chosen block scales."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from goldref.errors import UsageError
from goldref.judge.verdict import UnsupportedError
from goldref.kernels.blocks import BLOCK_SIZES, CORE_TYPES
from goldref.ops.call import Call
from goldref.ops.choices import Choices
from goldref.ops.draw import Draw
from goldref.ops.scale_axis import multiplied
from goldref.reference.formats import Array
from goldref.reference.quantised import dequantise

#: For an op's `open_options`.
GGUF_TYPES = Choices(
    tuple(BLOCK_SIZES),
    CORE_TYPES,
    {name: tuple(x for x in CORE_TYPES if BLOCK_SIZES[x] == size) for name, size in BLOCK_SIZES.items()},
)


class _Scales(NamedTuple):
    """A block's scales, which lie side by side.

    Attributes:
        start: Their first byte.
        signed: Whether quantisers write negative ones too.
        centre: For a type whose scale is followed by a minimum, the ratio between them that centres its levels.
        number: How many there are.
    """

    start: int = 0
    signed: bool = False
    centre: float = 0.0
    dtype: type = np.float16
    number: int = 1


_SCALES = {
    **dict.fromkeys(("Q8_0", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ1_S", "IQ1_M"), _Scales()),
    **dict.fromkeys(("Q4_0", "Q5_0", "IQ4_NL", "IQ4_XS", "F16"), _Scales(signed=True)),
    "Q4_1": _Scales(centre=-7.5, number=2),
    "Q5_1": _Scales(centre=-15.5, number=2),
    "Q2_K": _Scales(80, centre=1.5, number=2),
    "Q3_K": _Scales(108, signed=True),
    "Q4_K": _Scales(centre=7.5, number=2),
    "Q5_K": _Scales(centre=15.5, number=2),
    "Q6_K": _Scales(208, signed=True),
    "TQ1_0": _Scales(52),
    "TQ2_0": _Scales(64),
    "MXFP4": _Scales(dtype=ml_dtypes.float8_e8m0fnu),
    "NVFP4": _Scales(dtype=ml_dtypes.float8_e4m3fn, number=4),
    # A block of one weight is all scale.
    "F32": _Scales(signed=True, dtype=np.float32),
    "BF16": _Scales(signed=True, dtype=ml_dtypes.bfloat16),
}
#: The types that cases can be made of: all that gguf decodes, unless it has gained one whose scales are not above.
TYPES = tuple(name for name in BLOCK_SIZES if name in _SCALES)
#: Those on which goldens depend.
_STORED_SPREADS = {"Q8_0": 74, "Q4_0": 4.6, "Q4_K": 258, "Q6_K": 1367, "MXFP4": 2.9}
#: IQ1_M keeps a quarter of its scale in the top of each of these bytes.
_IQ1_M_SCALE = np.s_[..., 49::2]


def width(quantization: str) -> int:
    """The shortest row that cases use: one block, or 32 weights of a plain type."""
    return max(BLOCK_SIZES[quantization].weights, 32)


def random_blocks(draw: Draw, quantization: str, shape: tuple[int, ...], size: float | Array) -> Array:
    """Weights of that `shape` with a root mean square of about `size`, which broadcasts to [..., blocks in a row]."""
    weights = BLOCK_SIZES[quantization].weights
    if shape[-1] % weights:
        raise UsageError(f"rows of {shape[-1]} weights are not whole {quantization} blocks of {weights}")
    counts = (*shape[:-1], shape[-1] // weights)
    return _blocks(draw, quantization, counts, size, _spread(quantization)).reshape(*shape[:-1], -1)


@cache
def _spread(quantization: str) -> float:
    """The root mean square of a type's weights under a scale of 1, in two digits, so that every machine agrees."""
    if quantization in _STORED_SPREADS:
        return _STORED_SPREADS[quantization]
    sample = dequantise(_blocks(Draw(quantization, 0, "float32"), quantization, (64,), 1, 1), quantization)
    return float(f"{np.sqrt(np.mean(np.square(sample, dtype=np.float64))):.2g}")


def _blocks(draw: Draw, quantization: str, counts: tuple[int, ...], size: float | Array, spread: float) -> Array:
    layout = _SCALES[quantization]
    blocks = _valid_levels(draw.random_bytes(*counts, BLOCK_SIZES[quantization].bytes), quantization)
    scales = (draw.uniform(*counts, low=0.5, high=1.5) * size / spread)[..., None]
    if quantization == "MXFP4":
        scales = np.where(scales > 0, np.ldexp(1.0, np.frexp(scales * 0.7)[1]), 2.0**-127)
    elif layout.centre:
        minima = scales * layout.centre * draw.uniform(*counts, 1, low=0.9, high=1.1)
        scales = np.concatenate([scales, minima], axis=-1)
    elif layout.number > 1:  # Each is for a part of the block. They have so little range that none may round to 0.
        least = float(ml_dtypes.finfo(layout.dtype).smallest_subnormal)
        scales = np.maximum(scales, least * (scales > 0)) * draw.uniform(*counts, layout.number, low=0.6, high=1.4)
    elif layout.signed:
        scales = scales * draw.signs(*counts, 1)
    largest = float(ml_dtypes.finfo(layout.dtype).max)
    _write_scales(blocks, quantization, np.clip(scales, -largest, largest))
    return blocks


def _valid_levels(blocks: Array, quantization: str) -> Array:
    """Without the bytes that no quantiser writes. Kernels rely on their absence."""
    if quantization == "Q8_0":
        blocks[blocks == 0x80] = 0x81  # -128, whose sign cannot be moved.
    elif quantization == "TQ2_0":
        blocks = np.bitwise_or.reduce([(blocks // 3**place % 3) << 2 * place for place in range(4)])
    elif quantization == "TQ1_0":  # Five digits in base 3, or four in the last bytes, as a fraction of 256.
        digits = np.concatenate([blocks[..., :48] % 243, blocks[..., 48:] % 81 * 3], axis=-1)
        blocks = -(-digits.astype(np.int32) * 256 // 243)
    return blocks.astype(np.uint8, copy=False)


def _write_scales(blocks: Array, quantization: str, scales: Array) -> None:
    layout = _SCALES[quantization]
    packed = np.ascontiguousarray(scales).astype(layout.dtype).view(np.uint8)
    if quantization == "IQ1_M":
        nibbles = np.stack([packed << 4, packed & 0xF0], axis=-1).reshape(*packed.shape[:-1], 4)
        blocks[_IQ1_M_SCALE] = blocks[_IQ1_M_SCALE] & 0x0F | nibbles
    else:
        blocks[..., layout.start : layout.start + packed.shape[-1]] = packed


def _read_scales(blocks: Array, quantization: str) -> Array:
    layout = _SCALES[quantization]
    if quantization == "IQ1_M":
        nibbles = blocks[_IQ1_M_SCALE]
        packed = nibbles[..., 0::2] >> 4 | nibbles[..., 1::2] & 0xF0
    else:
        packed = blocks[..., layout.start : layout.start + layout.number * np.dtype(layout.dtype).itemsize]
    return np.ascontiguousarray(packed).view(layout.dtype).astype(np.float64)


def rescaled(w: Array, quantization: str, factor: float) -> Array:
    """Blocks whose weights are `factor` times those of `w`, as nearly as their scales allow."""
    blocks = w.reshape(*w.shape[:-1], -1, BLOCK_SIZES[quantization].bytes).copy()
    scales, limits = _read_scales(blocks, quantization), ml_dtypes.finfo(_SCALES[quantization].dtype)
    if quantization == "MXFP4":
        scales *= 2.0 ** round(np.log2(factor))
        fits = scales.min() >= 2.0**-125 and scales.max() < 2.0**123
    else:
        scales *= factor
        peaks = np.abs(scales).reshape(-1, scales.shape[-1]).max(axis=0)
        fits = peaks.min() >= float(limits.smallest_subnormal) and peaks.max() <= float(limits.max)
    if not fits:
        raise UnsupportedError(f"the scales of its {quantization} blocks leave their range")
    _write_scales(blocks, quantization, scales)
    return blocks.reshape(w.shape)


def multiplier(*quantisable: str) -> Callable[[Call, str, float], Call]:
    """What multiplies an array of a call by a factor, although those named may be blocks."""

    def multiply(call: Call, name: str, factor: float) -> Call:
        if name not in quantisable or not (kinds := call.options.get("quantization")):
            return multiplied(call, name, factor)
        kind = kinds if isinstance(kinds, str) else kinds[quantisable.index(name)]
        return call.with_(**{name: rescaled(call[name], kind, factor)})

    return multiply


def whole_blocks(size: int, quantization: str) -> int:
    """The shortest row of `size` weights or more that this type can hold."""
    return size + -size % width(quantization)
