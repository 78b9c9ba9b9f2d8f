"""The tiled matrix product."""

import math

import numpy as np

from goldref.kernels.shapes import matmul_shape
from goldref.kernels.vulkan.gpu import Array, Gpu, Tensor, common_dtype
from goldref.kernels.vulkan.product import cut_strips, launch_product, tile_side
from goldref.kernels.vulkan.weights import weight_arguments


def _matrix_numbers(tensor: Tensor | Array) -> Array:
    return np.arange(math.prod(tensor.shape[:-2])).reshape(tensor.shape[:-2])


def multiply(
    gpu: Gpu,
    a: Tensor,
    b: Tensor,
    *,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    addend: Tensor | None = None,
) -> Tensor:
    """alpha * a @ b + beta * addend, from and to the device. The batches of a and b broadcast without copies."""
    rows, depth = a.shape[-2:]
    columns = b.shape[-2 if transpose_b else -1]
    c = gpu.zeros((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns), a.dtype)
    side = tile_side(gpu, min(rows, columns))
    launch_product(
        gpu,
        "matmul",
        a.dtype.name,
        cut_strips(gpu, side, rows=rows, left_starts=rows * _matrix_numbers(a), matrices=_matrix_numbers(b)),
        depth=depth,
        columns=columns,
        right_is_transposed=transpose_b,
        alpha=alpha,
        beta=beta,
        a=a,
        b=b,
        addend=addend or a,  # It is not read when beta is 0, but something must be bound.
        c=c,
    )
    return c


def _multiply_blocks(gpu: Gpu, a: Array, b: Array, quantization: str) -> Tensor:
    batch, rows, columns, depth = matmul_shape(a, b, quantization)
    c = gpu.zeros((*batch, rows, columns), a.dtype)
    side = tile_side(gpu, min(rows, columns))
    strips = cut_strips(gpu, side, rows=rows, left_starts=rows * _matrix_numbers(a), matrices=_matrix_numbers(b))
    arguments = {"right_is_transposed": True, "a": gpu.upload(a), "c": c, **weight_arguments(gpu, [quantization], b=b)}
    launch_product(gpu, "matmul_blocks", common_dtype(a=a), strips, depth=depth, columns=columns, **arguments)
    return c


def matmul(gpu: Gpu, a: Array, b: Array, *, quantization: str | None = None) -> Array:
    """a [..., M, K] @ b [..., K, N], summed in float32. A quantised b is [..., N, bytes]."""
    if quantization is not None:
        return gpu.download(_multiply_blocks(gpu, a, b, quantization))
    matmul_shape(a, b)
    common_dtype(a=a, b=b)
    return gpu.download(multiply(gpu, gpu.upload(a), gpu.upload(b)))
