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


def long_tiles(length: int, across: int) -> list[slice]:
    """Longer where the other side is short, as it is in decoding, so that a tile still holds as many numbers."""
    return tiles(length, TILE * max(TILE // max(across, 1), 1))


def load(x: Array) -> Array:
    """A tile as contiguous float32, so that neither its dtype nor its strides reach the arithmetic."""
    return np.ascontiguousarray(x, np.float32)


def accumulate(a: Array, b: Array) -> Array:
    """a @ b as float32: each output tile adds up the products of its K tiles."""
    shape = matmul_shape(a, b)
    out = np.zeros((*shape.batch, shape.m, shape.n), np.float32)
    row_tiles, column_tiles = long_tiles(shape.m, across=shape.n), long_tiles(shape.n, across=shape.m)
    for rows in row_tiles:
        for inner in tiles(shape.k):
            left = load(a[..., rows, inner])
            for columns in column_tiles:
                out[..., rows, columns] += left @ load(b[..., inner, columns])
    return out


def matmul(a: Array, b: Array, *, quantization: str | None = None, bias: Array | None = None) -> Array:
    """a [..., M, K] @ b [..., K, N] + bias [N], in float32 and rounded once. A quantised b is [..., N, bytes]."""
    product = accumulate(a, b if quantization is None else decode(b, quantization).mT)
    return (product if bias is None else product + load(bias)).astype(a.dtype)
