"""A tiled matrix product."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldref.kernels.cpu.blocks import decode
from goldref.kernels.shapes import matmul_shape

Array = NDArray[Any]

TILE = 128


def tiles(length: int, size: int = TILE) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def load(x: Array) -> Array:
    """A tile as contiguous float32, so that neither its dtype nor its strides reach the arithmetic."""
    return np.ascontiguousarray(x, np.float32)


def accumulate(a: Array, b: Array) -> Array:
    """a @ b as float32: each output tile adds up the products of its K tiles."""
    shape = matmul_shape(a, b)
    out = np.zeros((*shape.batch, shape.m, shape.n), np.float32)
    for rows in tiles(shape.m):
        for inner in tiles(shape.k):
            left = load(a[..., rows, inner])
            for columns in tiles(shape.n):
                out[..., rows, columns] += left @ load(b[..., inner, columns])
    return out


def matmul(a: Array, b: Array, *, quantization: str | None = None, bias: Array | None = None) -> Array:
    """a [..., M, K] @ b [..., K, N] + bias [N], in float32 and rounded once. A quantised b is [..., N, bytes]."""
    product = accumulate(a, b if quantization is None else decode(b, quantization).mT)
    return (product if bias is None else product + load(bias)).astype(a.dtype)
