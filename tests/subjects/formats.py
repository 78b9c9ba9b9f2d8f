"""Ways in which a kernel loses bits. Each returns its values in a wide type, ready for more arithmetic."""

import numpy as np
from ml_dtypes import bfloat16


def rounded(x, dtype):
    return x.astype(dtype).astype(x.dtype)


def as_f16(x):
    return rounded(x, np.float16)


def as_bf16(x):
    return rounded(x, bfloat16)


def keep_bits(x, bits):
    """Round float32 values to `bits` significant bits, ties away from zero. TF32 keeps 11."""
    step = np.uint32(1 << (24 - bits))
    return ((x.view(np.uint32) + step // 2) & ~(step - 1)).view(np.float32)


def truncated(x, dtype):
    """Round toward zero; the result has `dtype`."""
    nearest = x.astype(dtype)
    too_far = np.abs(nearest.astype(x.dtype)) > np.abs(x)
    return (nearest.view(f"u{nearest.itemsize}") - too_far).view(dtype)


def flush_f16_subnormals(x):
    return np.where(np.abs(x) < np.finfo(np.float16).smallest_normal, 0, x)


def as_scaled_f16(x, axis):
    """Round to float16 after a power of two has brought the largest value along `axis` near the top of its range."""
    _, exponent = np.frexp(np.abs(x).max(axis, keepdims=True))
    return np.ldexp(as_f16(np.ldexp(x, 15 - exponent)), exponent - 15)


def as_int8(x):
    """Quantise each row to 8-bit integers under one scale."""
    step = np.abs(x).max(-1, keepdims=True) / 127
    return np.where(step == 0, 0, np.rint(x / step) * step)
