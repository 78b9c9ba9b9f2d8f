"""PolarExpress: a normalisation, then three products a step on this backend's own matmul."""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from goldref.kernels.cuda.matmul import batched_product
from goldref.kernels.cuda.primitives import block_indices
from goldref.kernels.cuda.tiles import launch_options
from goldref.kernels.shapes import polar_shape

BLOCK = tl.constexpr(4096)
#: A matrix is shared among at most this many programs, so that each can load all their partial sums at once.
MAX_PARTS = tl.constexpr(256)


@triton.jit
def sum_squares_kernel(x: tl.tensor, partial_sums: tl.tensor, size: tl.tensor) -> None:
    # In float64 the square of any float32 is exact: it can neither overflow nor vanish.
    matrix, part, parts = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    total = tl.zeros((BLOCK,), tl.float64)
    for block in range(part, tl.cdiv(size, BLOCK), parts):
        entries = block_indices(block, BLOCK)
        values = tl.load(x + matrix * size + entries, entries < size, other=0.0).to(tl.float32).to(tl.float64)
        total += values * values
    tl.store(partial_sums + matrix * parts + part, tl.sum(total, 0))


@triton.jit
def normalize_kernel(
    x: tl.tensor, partial_sums: tl.tensor, out: tl.tensor, size: tl.tensor, norm_scale: tl.tensor, eps: tl.tensor
) -> None:
    matrix, part, parts = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    lanes = tl.arange(0, MAX_PARTS)
    norm = tl.sqrt(tl.sum(tl.load(partial_sums + matrix * parts + lanes, lanes < parts, other=0.0), 0))
    divisor = norm * norm_scale + eps
    factor = 1 / tl.where(divisor == 0, 1.0, divisor)
    for block in range(part, tl.cdiv(size, BLOCK), parts):
        entries = block_indices(block, BLOCK)
        values = tl.load(x + matrix * size + entries, entries < size).to(tl.float32)
        tl.store(out + matrix * size + entries, (values * factor).to(tl.float32), entries < size)


def _normalized(x: torch.Tensor, norm_scale: float, eps: float) -> torch.Tensor:
    batch, rows, columns = x.shape
    grid = batch, min(triton.cdiv(rows * columns, BLOCK.value), MAX_PARTS.value)
    partial_sums, out = x.new_empty(grid, dtype=torch.float64), x.new_empty(x.shape)
    sum_squares_kernel[grid](x, partial_sums, rows * columns, **launch_options())
    normalize_kernel[grid](x, partial_sums, out, rows * columns, float(norm_scale), float(eps), **launch_options())
    return out


def polar_express(
    x: torch.Tensor, *, coefficients: Sequence[Sequence[float]], norm_scale: float, eps: float
) -> torch.Tensor:
    """X = x / (norm_scale ||x||_F + eps), then X <- a X + (b A + c A^2) X with A = X X^T, for each (a, b, c).

    x is [..., M, N]. The norm is float64 and sums are float32; each product's result is rounded to x's type.
    """
    batch, rows, columns = polar_shape(x)
    x = _normalized(x.reshape(math.prod(batch), rows, columns).contiguous(), norm_scale, eps)
    # The polynomial can be applied from either side, so take the one with the smaller Gram matrix.
    wide = rows <= columns
    for a, b, c in coefficients:
        gram = batched_product(x, x.mT) if wide else batched_product(x.mT, x)
        polynomial = batched_product(gram, gram, addend=gram, scales=(c, b))
        left, right = (polynomial, x) if wide else (x, polynomial)
        x = batched_product(left, right, addend=x, scales=(1.0, a))
    return x.view(*batch, rows, columns)
