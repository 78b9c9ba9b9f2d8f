"""Tiled matrix product, with an optional scaled addend for PolarExpress."""

import math

import torch
import triton
import triton.language as tl

from goldref.kernels.cuda.primitives import block_indices, dot
from goldref.kernels.cuda.tiles import Tiles, launch_options, on_hopper, product_tiles
from goldref.kernels.shapes import matmul_shape

#: Consecutive programs walk down this many row blocks before moving right, so that they share operands in L2.
BAND = tl.constexpr(8)


@triton.jit
def product_kernel(
    a: tl.tensor,
    b: tl.tensor,
    addend: tl.tensor,
    out: tl.tensor,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    product_scale: tl.tensor,
    addend_scale: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    TF32: tl.constexpr,
) -> None:
    # The grid is flat because only its first axis may exceed 65,535.
    row_blocks, column_blocks = tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)
    matrix = (tl.program_id(0) // (row_blocks * column_blocks)).to(tl.int64)
    tile = tl.program_id(0) % (row_blocks * column_blocks)
    band_top = tile // (BAND * column_blocks) * BAND
    band_height = tl.minimum(row_blocks - band_top, BAND)
    place = tile % (BAND * column_blocks)
    rows = block_indices(band_top + place % band_height, ROWS)[:, None]
    columns = block_indices(place // band_height, COLUMNS)[None, :]
    live_rows, live_columns = rows < m, columns < n

    terms = tl.arange(0, DEPTH)
    a_step, b_step = tl.cast(a_strides[2], tl.int64), tl.cast(b_strides[1], tl.int64)
    a_tile = a + matrix * a_strides[0] + rows * a_strides[1] + terms[None, :] * a_step
    b_tile = b + matrix * b_strides[0] + columns * b_strides[2] + terms[:, None] * b_step
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, k, DEPTH):
        live_terms = terms < k - start
        left = tl.load(a_tile, live_rows & live_terms[None, :], other=0.0)
        right = tl.load(b_tile, live_columns & live_terms[:, None], other=0.0)
        total = dot(left, right, total, TF32)
        a_tile += DEPTH * a_step
        b_tile += DEPTH * b_step

    offsets, live = (matrix * m + rows) * n + columns, live_rows & live_columns
    if addend is not None:
        total = product_scale * total + addend_scale * tl.load(addend + offsets, live).to(tl.float32)
    tl.store(out + offsets, total, live)


def _tiles(batch: int, m: int, n: int, itemsize: int) -> Tiles:
    # The widest wgmma tile loads the least per product, but pays only when there is one for most of the 132 SMs.
    if itemsize == 2 and m >= 128 and n >= 256 and batch * m * n >= 128 * (128 * 256) and on_hopper():
        return Tiles(128, 256, 64, warps=8, stages=4)
    return product_tiles(m, n, itemsize)


def batched_product(
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    addend: torch.Tensor | None = None,
    scales: tuple[float, float] = (1.0, 1.0),
    tf32: bool = False,
) -> torch.Tensor:
    """`a @ b` for [B, M, K] and [B, K, N], or `scales[0] * a @ b + scales[1] * addend`, rounded once."""
    (batch, m, k), n = a.shape, b.shape[2]
    out = a.new_empty((batch, m, n))
    tiles = _tiles(batch, m, n, a.element_size())
    product_kernel[(batch * triton.cdiv(m, tiles.rows) * triton.cdiv(n, tiles.columns),)](
        a,
        b,
        None if addend is None else addend.contiguous(),
        out,
        a.stride(),
        b.stride(),
        m,
        n,
        k,
        *map(float, scales),
        ROWS=tiles.rows,
        COLUMNS=tiles.columns,
        DEPTH=tiles.depth,
        TF32=tf32,
        **launch_options(tiles.warps, tiles.stages),
    )
    return out


def _broadcast_product(a: torch.Tensor, b: torch.Tensor, *, tf32: bool) -> torch.Tensor:
    batch, m, n, k = matmul_shape(a, b)
    a = a.expand(*batch, m, k).reshape(math.prod(batch), m, k)
    b = b.expand(*batch, k, n).reshape(math.prod(batch), k, n)
    return batched_product(a, b, tf32=tf32).view(*batch, m, n)


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a [..., M, K] @ b [..., K, N]`, summed in float32. Float32 operands keep all their bits."""
    return _broadcast_product(a, b, tf32=False)


def matmul_tf32(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`matmul` on tensor cores for float32: operands are rounded to tf32."""
    return _broadcast_product(a, b, tf32=True)
