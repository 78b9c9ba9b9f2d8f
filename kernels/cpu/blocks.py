"""GGUF blocks to float32. Each decoder takes [..., bytes of one block] and gives [..., its weights]."""

import ml_dtypes
import numpy as np

from goldref.kernels.blocks import BLOCK_SIZES, unpacked
from goldref.kernels.cpu import codebooks
from goldref.kernels.cpu.bit_fields import Array, fields, half, joined, runs, scaled

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
#: NVFP4's scales, by byte. They are E4M3 with no sign, and gguf reads its two NaNs as numbers.
_UE4M3 = np.abs(np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32))
_UE4M3[[0x7F, 0xFF]] = 0, 480


def _q8_0(blocks: Array) -> Array:
    return half(blocks, 0) * blocks[..., 2:].view(np.int8)


def _q4_0(blocks: Array) -> Array:
    return half(blocks, 0) * (fields(blocks[..., 2:], 4, 16).view(np.int8) - 8)


def _q4_1(blocks: Array) -> Array:
    return half(blocks, 0) * fields(blocks[..., 4:], 4, 16) + half(blocks, 2)


def _five_bits(packed: Array) -> Array:
    """32 top bits, and then the nibbles."""
    return fields(packed[..., 4:], 4, 16) | fields(packed[..., :4], 1) * np.uint8(16)


def _q5_0(blocks: Array) -> Array:
    return half(blocks, 0) * (_five_bits(blocks[..., 2:]).view(np.int8) - 16)


def _q5_1(blocks: Array) -> Array:
    return half(blocks, 0) * _five_bits(blocks[..., 4:]) + half(blocks, 2)


def _above_minima(levels: Array, scales: Array, minima: Array) -> Array:
    """Each scale and its minimum are for an equal run of the levels."""
    weights = scaled(levels, scales)
    weights -= minima.repeat(levels.shape[-1] // minima.shape[-1], axis=-1)
    return weights


def _q2_k(blocks: Array) -> Array:
    """Sixteen sub-blocks, each with a 4-bit scale and minimum."""
    steps, levels = blocks[..., :16], fields(blocks[..., 16:80], 2, 32)
    return _above_minima(levels, half(blocks, 80) * (steps & 15), half(blocks, 82) * (steps >> 4))


def _q3_k(blocks: Array) -> Array:
    """Sixteen sub-blocks, each with a signed 6-bit scale."""
    levels = fields(blocks[..., 32:96], 2, 32) | fields(blocks[..., :32], 1, 32) * np.uint8(4)
    steps = fields(blocks[..., 96:104], 4, 8) | fields(blocks[..., 104:108], 2, 4) << 4
    return scaled(levels.view(np.int8) - 4, half(blocks, 108) * (steps.view(np.int8) - 32))


def _in_eighths(blocks: Array, levels: Array) -> Array:
    """Eight sub-blocks, each with a 6-bit scale and minimum. Those of the last four are split between two bytes."""
    scale_bytes, minimum_bytes, nibbles = blocks[..., 4:8], blocks[..., 8:12], blocks[..., 12:16]
    scales = np.concatenate([scale_bytes & 63, nibbles & 15 | scale_bytes >> 6 << 4], axis=-1)
    minima = np.concatenate([minimum_bytes & 63, nibbles >> 4 | minimum_bytes >> 6 << 4], axis=-1)
    return _above_minima(levels, half(blocks, 0) * scales, half(blocks, 2) * minima)


def _q4_k(blocks: Array) -> Array:
    return _in_eighths(blocks, fields(blocks[..., 16:], 4, 32))


def _q5_k(blocks: Array) -> Array:
    return _in_eighths(blocks, fields(blocks[..., 48:], 4, 32) | fields(blocks[..., 16:48], 1, 32) * np.uint8(16))


def _q6_k(blocks: Array) -> Array:
    """Sixteen sub-blocks, each with a signed 8-bit scale."""
    levels = (fields(blocks[..., :128], 4, 64) | fields(blocks[..., 128:192], 2, 32) << 4).view(np.int8) - 32
    return scaled(levels, half(blocks, 208) * blocks[..., 192:208].view(np.int8))


def _tq1_0(blocks: Array) -> Array:
    """A byte is a fraction of 256 in base 3. Multiplying by 3 drops its first digit, which the next product shows."""
    groups = ((blocks[..., :32], 5), (blocks[..., 32:48], 5), (blocks[..., 48:52], 4))
    moved = np.concatenate([x * np.uint8(3**place) for x, digits in groups for place in range(digits)], axis=-1)
    return half(blocks, 52) * ((moved * np.int16(3) >> 8) - 1)


def _tq2_0(blocks: Array) -> Array:
    return half(blocks, 64) * (fields(blocks[..., :64], 2, 32).view(np.int8) - 1)


def _mxfp4(blocks: Array) -> Array:
    """Half the scale, since float32 does not hold the largest."""
    half_scales = np.ldexp(np.float32(1), blocks[..., :1].astype(np.int32) - 128)
    return half_scales * (2 * _E2M1).take(fields(blocks[..., 1:], 4, 16))


def _nvfp4(blocks: Array) -> Array:
    return scaled(_E2M1.take(fields(blocks[..., 4:], 4, 8)), _UE4M3.take(blocks[..., :4]))


_DECODERS = {
    "F32": lambda blocks: blocks.view("<f4"),
    "F16": lambda blocks: half(blocks, 0),
    "BF16": lambda blocks: blocks.view(ml_dtypes.bfloat16).astype(np.float32),
    "Q8_0": _q8_0,
    "Q4_0": _q4_0,
    "Q4_1": _q4_1,
    "Q5_0": _q5_0,
    "Q5_1": _q5_1,
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": _q4_k,
    "Q5_K": _q5_k,
    "Q6_K": _q6_k,
    "TQ1_0": _tq1_0,
    "TQ2_0": _tq2_0,
    "MXFP4": _mxfp4,
    "NVFP4": _nvfp4,
    **codebooks.DECODERS,
}


def decode(w: Array, quantization: str | None) -> Array:
    """The rows of a matrix of weights, as they are unless they are quantised."""
    if quantization is None:
        return w
    unpacked(w, quantization)
    if quantization not in _DECODERS:
        raise NotImplementedError(f"there is no decoder for {quantization} blocks")
    return joined(_DECODERS[quantization](runs(np.ascontiguousarray(w), BLOCK_SIZES[quantization].bytes)))
