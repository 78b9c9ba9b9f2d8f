"""PolarExpress on the tiled matrix product."""

from collections.abc import Sequence

import numpy as np

from goldref.kernels.cpu.matmul import Array, accumulate, load
from goldref.kernels.shapes import polar_shape


def polar_express(
    x: Array, *, coefficients: Sequence[tuple[float, float, float]], norm_scale: float, eps: float
) -> Array:
    """X <- x / (norm_scale |x|_F + eps), then X <- a X + (b A + c A^2) X with A = X X^T, in float32.

    x is [..., M, N].
    """
    shape = polar_shape(x)
    tall = shape.rows > shape.columns
    iterate = _normalise(load(x.mT if tall else x), norm_scale, eps)
    for a, b, c in np.asarray(coefficients, np.float32):
        gram = accumulate(iterate, iterate.mT)
        iterate = a * iterate + accumulate(b * gram + c * accumulate(gram, gram), iterate)
    return (iterate.mT if tall else iterate).astype(x.dtype, order="C")


def _normalise(x: Array, norm_scale: float, eps: float) -> Array:
    """Works in units of a power of two near the largest entry, so that no square overflows or underflows."""
    _, exponent = np.frexp(np.maximum(np.abs(x).max(axis=(-2, -1), keepdims=True), np.float32(eps)))
    x = np.ldexp(x, -exponent)
    norm = np.sqrt((x * x).sum(axis=(-2, -1), keepdims=True))
    return x / (np.float32(norm_scale) * norm + np.ldexp(np.float32(eps), -exponent))
