"""GGUF blocks to float32. Each decoder takes [..., bytes of one block] and gives [..., its weights]."""

import gguf
import numpy as np

from goldref.kernels.blocks import BLOCK_SIZES, unpacked
from goldref.kernels.cpu import codebooks
from goldref.kernels.cpu.bit_fields import Array, fields, half, joined, runs

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def _q8_0(blocks: Array) -> Array:
    return half(blocks, 0) * blocks[..., 2:].view(np.int8)


def _q4_0(blocks: Array) -> Array:
    return half(blocks, 0) * (fields(blocks[..., 2:], 4, 16).view(np.int8) - 8)


def _q4_k(blocks: Array) -> Array:
    """Eight sub-blocks, each with a 6-bit scale and minimum. Those of the last four are split between two bytes."""
    scale_bytes, minimum_bytes, nibbles = blocks[..., 4:8], blocks[..., 8:12], blocks[..., 12:16]
    scales = np.concatenate([scale_bytes & 63, nibbles & 15 | scale_bytes >> 6 << 4], axis=-1)
    minima = np.concatenate([minimum_bytes & 63, nibbles >> 4 | minimum_bytes >> 6 << 4], axis=-1)
    levels = runs(fields(blocks[..., 16:], 4, 32), 32)
    return joined((half(blocks, 0) * scales)[..., None] * levels - (half(blocks, 2) * minima)[..., None])


def _q6_k(blocks: Array) -> Array:
    """Sixteen sub-blocks, each with a signed 8-bit scale."""
    levels = (fields(blocks[..., :128], 4, 64) | fields(blocks[..., 128:192], 2, 32) << 4).view(np.int8) - 32
    return joined((half(blocks, 208) * blocks[..., 192:208].view(np.int8))[..., None] * runs(levels, 16))


def _mxfp4(blocks: Array) -> Array:
    """Half the scale, since float32 does not hold the largest."""
    half_scales = np.ldexp(np.float32(1), blocks[..., :1].astype(np.int32) - 128)
    return half_scales * (2 * _E2M1).take(fields(blocks[..., 1:], 4, 16))


_DECODERS = {"Q8_0": _q8_0, "Q4_0": _q4_0, "Q4_K": _q4_k, "Q6_K": _q6_k, "MXFP4": _mxfp4, **codebooks.DECODERS}


def decode(w: Array, quantization: str | None) -> Array:
    """The rows of a matrix of weights, as they are unless they are quantised."""
    if quantization is None:
        return w
    unpacked(w, quantization)
    if quantization not in _DECODERS:
        weights = gguf.dequantize(np.ascontiguousarray(w).reshape(1, -1), gguf.GGMLQuantizationType[quantization])
        return weights.reshape(*w.shape[:-1], -1)
    return joined(_DECODERS[quantization](runs(np.ascontiguousarray(w), BLOCK_SIZES[quantization].bytes)))
