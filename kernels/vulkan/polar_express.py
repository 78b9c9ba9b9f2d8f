"""PolarExpress on the tiled matrix product."""

import math
from collections.abc import Sequence

import numpy as np

from goldref.kernels.shapes import polar_shape
from goldref.kernels.vulkan.gpu import Array, Gpu, Tensor, ceil_div, common_dtype, quads
from goldref.kernels.vulkan.matmul import multiply

#: The terms that one thread adds at each level of the norm's tree.
FAN_IN = 16


def _normalize(gpu: Gpu, x: Tensor, norm_scale: float, eps: float) -> Tensor:
    matrices = math.prod(x.shape[:-2])
    matrix_quads = x.shape[-2] * quads(x.shape[-1])
    level, sums, terms = gpu.shader("norm_leaves", dtype=x.dtype.name), x, matrix_quads
    while sums is x or terms > 1:
        parts = ceil_div(terms, FAN_IN)
        source, sums = sums, gpu.zeros((matrices, parts, 2), padded=False)
        level.launch_threads(matrices * parts, source=source, sums=sums, terms=terms, parts=parts)
        level, terms = gpu.shader("norm_branches"), parts
    out = gpu.zeros(x.shape)
    gpu.shader("normalize", dtype=x.dtype.name).launch_threads(
        out.quads, x=x, sums=sums, out=out, matrix_quads=matrix_quads, norm_scale=norm_scale, eps=eps
    )
    return out


def polar_express(
    gpu: Gpu, x: Array, *, coefficients: Sequence[tuple[float, float, float]], norm_scale: float, eps: float
) -> Array:
    """X <- a X + (b A + c A^2) X with A = X X^T, from X = x / (norm_scale * ||x|| + eps). Iterates are float32."""
    shape = polar_shape(x)
    dtype = common_dtype(x=x)
    tall = shape.rows > shape.columns  # Transposed, it has the smaller A.
    iterate = _normalize(gpu, gpu.upload(x.mT if tall else x), norm_scale, eps)
    for a, b, c in coefficients:
        gram = multiply(gpu, iterate, iterate, transpose_b=True)
        polynomial = multiply(gpu, gram, gram, alpha=c, beta=b, addend=gram)
        iterate = multiply(gpu, polynomial, iterate, beta=a, addend=iterate)
    out = gpu.zeros(iterate.shape, x.dtype)
    gpu.shader("narrow", dtype=dtype).launch_threads(out.quads, x=iterate, out=out)
    result = gpu.download(out)
    return np.ascontiguousarray(result.mT) if tall else result
