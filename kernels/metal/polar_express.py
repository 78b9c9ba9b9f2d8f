"""PolarExpress on the tiled matrix product."""

import math
from collections.abc import Sequence

import mlx.core as mx

from goldref.kernels.metal.launch import Launcher, Output, blocks
from goldref.kernels.metal.matmul import gemm
from goldref.kernels.shapes import polar_shape

# A norm is summed in chunks of at least this size, and in at most this many, since every threadgroup adds them up.
_SMALLEST_CHUNK = 2048
_MOST_CHUNKS = 1024


def polar_express(
    launch: Launcher,
    x: mx.array,
    *,
    coefficients: Sequence[tuple[float, float, float]],
    norm_scale: float,
    eps: float,
) -> mx.array:
    """X <- a X + (b A + c A^2) X with A = X X^T, from a normalised x. Only the last step rounds to x's dtype."""
    shape = polar_shape(x)
    if len(coefficients) == 0:
        raise ValueError("coefficients must hold at least one (a, b, c)")
    tall = shape.rows > shape.columns  # The Gram matrix of the short side is the smaller one.
    iterate = _normalize(launch, x.swapaxes(-1, -2) if tall else x, norm_scale, eps)
    for step, (a, b, c) in enumerate(coefficients, start=1):
        gram = gemm(launch, iterate, iterate, mx.float32, transpose_b=True)
        polynomial = gemm(launch, gram, gram, mx.float32, alpha=c, beta=b, addend=gram)
        dtype = x.dtype if step == len(coefficients) else mx.float32
        iterate = gemm(launch, polynomial, iterate, dtype, beta=a, addend=iterate)
    return iterate.swapaxes(-1, -2) if tall else iterate


def _normalize(launch: Launcher, x: mx.array, norm_scale: float, eps: float) -> mx.array:
    matrices, size = math.prod(x.shape[:-2]), math.prod(x.shape[-2:])
    chunk_size = max(_SMALLEST_CHUNK, blocks(size, _MOST_CHUNKS))
    chunks = blocks(size, chunk_size)
    chunked = {"x": x.flatten(-2), "size": size, "chunk_size": chunk_size, "chunks": chunks}
    units, squares = launch(
        "polar_squares",
        (blocks(chunks, launch.shader("polar_squares").constants["SIMDGROUPS"]), matrices, 1),
        **chunked,
        units=Output((matrices, chunks)),
        squares=Output((matrices, chunks)),
    )
    (normalized,) = launch(
        "polar_normalize",
        (chunks, matrices, 1),
        **chunked,
        units=units,
        squares=squares,
        norm_scale=norm_scale,
        eps=eps,
        normalized=Output(x.shape),
    )
    return normalized
