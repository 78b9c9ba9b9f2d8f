"""A product of narrow matrices that scales each block's sum."""

import numpy as np

from goldref.kernels.cpu.matmul import Array, load, tiles
from goldref.kernels.shapes import scaled_matmul_shape

#: How many partial sums are held at once.
_PARTIAL_SUMS = 1 << 18
_BYTES = np.arange(256, dtype=np.uint8)


def _in_blocks(x: Array, length: int) -> Array:
    """[K, n] as float32 [blocks, length, n]. Zeros fill the last block."""
    padded = np.zeros((len(x) + -len(x) % length, x.shape[1]), np.float32)
    # A byte is widened much faster by a table.
    padded[: len(x)] = load(_BYTES.view(x.dtype)).take(x.view(np.uint8)) if x.itemsize == 1 else x
    return padded.reshape(-1, length, x.shape[1])


def scaled_matmul(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    *,
    block: tuple[int, int, int],
    out_dtype: str,
    alpha: float = 1.0,
    bias: Array | None = None,
) -> Array:
    """alpha * (scaled a [M, K]) @ (scaled b [K, N]) + bias, accumulated in float32 and rounded once."""
    rows, columns, depth = scaled_matmul_shape(a, b, a_scale, b_scale, block, bias)
    m, k, n = block
    blocks, k = len(b_scale), min(k, depth)
    left, right = _in_blocks(a.T, k).mT, _in_blocks(b, k)
    of_rows = load(a_scale).T[:, np.arange(rows) // m, None]
    of_columns = load(b_scale)[:, None, np.arange(columns) // n]
    total = np.zeros((rows, columns), np.float32)
    for some in tiles(blocks, max(_PARTIAL_SUMS // total.size, 1)):
        total += (left[some] @ right[some] * (of_rows[some] * of_columns[some])).sum(axis=0)
    total *= np.float32(alpha)
    return (total if bias is None else total + load(bias)).astype(out_dtype)
