"""The tiled matrix product."""

import math

import mlx.core as mx

from goldref.kernels.metal.launch import Launcher, Output, blocks, unread
from goldref.kernels.shapes import matmul_shape


def matmul(launch: Launcher, a: mx.array, b: mx.array) -> mx.array:
    """a @ b, summed in float32."""
    return gemm(launch, a, b, a.dtype)


def gemm(
    launch: Launcher,
    a: mx.array,
    b: mx.array,
    dtype: mx.Dtype,
    *,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    addend: mx.array | None = None,
) -> mx.array:
    """alpha * a @ b + beta * addend, rounded once to `dtype`."""
    batch, m, n, k = matmul_shape(a, b.swapaxes(-1, -2) if transpose_b else b)

    def matrix_index(operand: mx.array) -> mx.array:
        own = operand.shape[:-2]
        return mx.broadcast_to(mx.arange(math.prod(own), dtype=mx.int32).reshape(own), batch)

    tile = launch.shader("gemm").constants["TILE"]
    (c,) = launch(
        "gemm",
        (blocks(n, tile), blocks(m, tile), math.prod(batch)),
        a=a,
        b=b,
        addend=unread(a.dtype) if addend is None else addend,
        a_index=matrix_index(a),
        b_index=matrix_index(b),
        m=m,
        n=n,
        k=k,
        transpose_b=transpose_b,
        alpha=alpha,
        beta=beta,
        c=Output((*batch, m, n), dtype),
    )
    return c
