"""Block-scaled FP8 product. Tensor cores sum 128 products at a time, which float32 then scales and adds."""

import torch
import triton
import triton.language as tl

from goldref.kernels.cuda.primitives import block_indices
from goldref.kernels.cuda.tiles import cover, launch_options
from goldref.kernels.shapes import scaled_matmul_shape

#: The FP8 tensor cores of Ada and Hopper keep 13 bits, so a longer sum would lose more.
PROMOTION = 128
SCHEMES = ("deepseek", "tensor-e4m3", "tensor-e5m2", "row-e4m3", "row-e5m2")


@triton.jit
def scaled_product_kernel(
    a: tl.tensor,
    b: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    a_scale_strides: tl.tuple,
    b_scale_strides: tl.tuple,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    block: tl.tuple,
    alpha: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    # The grid is flat because only its first axis may exceed 65,535.
    row_blocks = tl.cdiv(m, ROWS)
    rows = block_indices(tl.program_id(0) % row_blocks, ROWS)[:, None]
    columns = block_indices(tl.program_id(0) // row_blocks, COLUMNS)[None, :]
    live_rows, live_columns = rows < m, columns < n

    terms = tl.arange(0, DEPTH)
    a_step, b_step = tl.cast(a_strides[1], tl.int64), tl.cast(b_strides[0], tl.int64)
    a_tile = a + rows * a_strides[0] + terms[None, :] * a_step
    b_tile = b + columns * b_strides[1] + terms[:, None] * b_step
    of_rows = a_scale + rows // block[0] * a_scale_strides[0]
    of_columns = b_scale + columns // block[2] * b_scale_strides[1]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, k, DEPTH):
        live_terms = terms < k - start
        left = tl.load(a_tile, live_rows & live_terms[None, :], other=0.0)
        right = tl.load(b_tile, live_columns & live_terms[:, None], other=0.0)
        along = tl.cast(start // block[1], tl.int64)
        row_scales = tl.load(of_rows + along * a_scale_strides[1], live_rows, other=0.0)
        column_scales = tl.load(of_columns + along * b_scale_strides[0], live_columns, other=0.0)
        total = tl.fma(tl.dot(left, right), row_scales * column_scales, total)
        a_tile += DEPTH * a_step
        b_tile += DEPTH * b_step

    total *= alpha
    if bias is not None:
        total += tl.load(bias + columns, live_columns).to(tl.float32)
    tl.store(out + rows * n + columns, total, live_rows & live_columns)


def scaled_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    *,
    block: tuple[int, int, int],
    out_dtype: str,
    alpha: float = 1.0,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    """`alpha * (scaled a [M, K]) @ (scaled b [K, N]) + bias`, for float32 scales. b is fastest with K innermost."""
    m, n, k = scaled_matmul_shape(a, b, a_scale, b_scale, block, bias)
    if block[1] < k and block[1] % PROMOTION:
        raise NotImplementedError(f"a block of {block[1]} along K is neither all of it nor a multiple of {PROMOTION}")
    out = a.new_empty((m, n), dtype=getattr(torch, out_dtype))
    # A program holds a step's sums beside its totals, so its tile is half that of the plain product.
    rows, columns = cover(m, most=64), cover(n, most=128)
    scaled_product_kernel[(triton.cdiv(m, rows) * triton.cdiv(n, columns),)](
        a,
        b,
        a_scale,
        b_scale,
        None if bias is None else bias.contiguous(),
        out,
        *(x.stride() for x in (a, b, a_scale, b_scale)),
        m,
        n,
        k,
        tuple(block),
        float(alpha),
        ROWS=rows,
        COLUMNS=columns,
        DEPTH=cover(k, least=32, most=PROMOTION),
        **launch_options(),
    )
    return out
