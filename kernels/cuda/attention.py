"""Flash attention: one pass over the keys with an online softmax."""

import math

import torch
import triton
import triton.language as tl

from goldref.kernels.cuda.primitives import block_indices, dot, tanh
from goldref.kernels.cuda.tiles import Tiles, cover, cover_head, launch_options, on_hopper
from goldref.kernels.shapes import sdpa_shape

LOG2_E = tl.constexpr(math.log2(math.e))
HIDDEN = tl.constexpr(-math.inf)  # Any finite sentinel is also a possible score.


@triton.jit
def _apply_mask(scores: tl.tensor, mask: tl.tensor) -> tl.tensor:
    if mask.dtype == tl.int1:
        scores = tl.where(mask, scores, HIDDEN)
    else:
        bias = mask.to(tl.float32)
        scores = tl.where(bias == HIDDEN, HIDDEN, scores + bias)  # Junk in a hidden key may have scored +inf.
    return scores


@triton.jit
def origin_of(peak: tl.tensor) -> tl.tensor:
    """What to subtract from scores: their peak, unless all are hidden and that would give inf - inf."""
    return tl.where(peak == HIDDEN, 0.0, peak)


@triton.jit
def attention_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    mask: tl.tensor,
    sinks: tl.tensor,
    out: tl.tensor,
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    mask_strides: tl.tuple,
    key_heads: tl.tensor,
    group: tl.tensor,
    query_count: tl.tensor,
    key_count: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    early_scale: tl.tensor,
    softcap: tl.tensor,
    late_scale: tl.tensor,
    HEAD_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
    VALUE_BLOCK: tl.constexpr,
) -> None:
    # A row is a (query, head) pair. The heads of a group lie side by side, so one load of their keys serves them all.
    row_blocks = tl.cdiv(query_count * group, ROWS)
    row_block = row_blocks - 1 - tl.program_id(0) % row_blocks  # Under a causal mask the last rows take longest.
    key_head = (tl.program_id(0) // row_blocks % key_heads).to(tl.int64)
    batch = (tl.program_id(0) // row_blocks // key_heads).to(tl.int64)
    rows = block_indices(row_block, ROWS)[:, None]
    queries, heads = rows // group, key_head * group + rows % group
    live_rows = queries < query_count

    # The query at position p sees keys p - left to p + right. Blocks that no row sees are never loaded.
    positions = queries.to(tl.int32) + (key_count - query_count)
    first_position = row_block * ROWS // group + (key_count - query_count)
    last_position = (row_block * ROWS + ROWS - 1) // group + (key_count - query_count)
    first_key = tl.maximum(first_position - left, 0) // KEYS * KEYS
    end_key = tl.minimum(last_position + right + 1, key_count)
    all_see_from, all_see_until = last_position - left, tl.minimum(first_position + right + 1, key_count)

    dims, value_dims = block_indices(0, HEAD_BLOCK)[None, :], block_indices(0, VALUE_BLOCK)[None, :]
    live_dims, live_value_dims = dims < HEAD_DIM, value_dims < VALUE_DIM
    q_rows = q + batch * q_strides[0] + heads * q_strides[1] + queries * q_strides[2]
    query = tl.load(q_rows + dims * q_strides[3], live_rows & live_dims, other=0.0)
    lanes = tl.arange(0, KEYS)
    k += batch * k_strides[0] + key_head * k_strides[1]
    v += batch * v_strides[0] + key_head * v_strides[1]
    k_tile = lanes[:, None].to(tl.int64) * k_strides[2] + dims * k_strides[3]
    v_tile = lanes[:, None].to(tl.int64) * v_strides[2] + value_dims * v_strides[3]
    if mask is not None:
        mask_rows = mask + batch * mask_strides[0] + heads * mask_strides[1] + queries * mask_strides[2]

    peak = tl.full((ROWS, 1), HIDDEN, tl.float32)
    mass = tl.zeros((ROWS, 1), tl.float32)
    total = tl.zeros((ROWS, VALUE_BLOCK), tl.float32)
    to_base_2 = late_scale * LOG2_E
    for start in range(first_key, end_key, KEYS):
        keys = start + lanes
        live_keys = keys < key_count
        key = tl.load(k + tl.cast(start, tl.int64) * k_strides[2] + k_tile, live_keys[:, None] & live_dims, other=0.0)
        scores = dot(query, tl.trans(key), None, False)
        if early_scale is not None:
            scores *= early_scale
        if softcap is not None:
            scores = softcap * tanh(scores)
        if mask is not None:
            mask_tile = mask_rows + keys[None, :].to(tl.int64) * mask_strides[3]
            scores = _apply_mask(scores, tl.load(mask_tile, live_rows & live_keys[None, :], other=0))
        if (start < all_see_from) | (start + KEYS > all_see_until):
            distance = keys[None, :] - positions
            scores = tl.where(live_keys[None, :] & (distance >= -left) & (distance <= right), scores, HIDDEN)

        # Subtracting before scaling makes the peak's weight exactly 1, however large the scores are.
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        origin = origin_of(new_peak)
        weights = tl.exp2((scores - origin) * to_base_2)
        shrink = tl.exp2((peak - origin) * to_base_2)
        peak = new_peak
        mass = mass * shrink + tl.sum(weights, 1, keep_dims=True)
        v_block = v + tl.cast(start, tl.int64) * v_strides[2]
        value = tl.load(v_block + v_tile, live_keys[:, None] & live_value_dims, other=0.0)
        total = dot(weights.to(value.dtype), value, total * shrink, False)

    share = tl.full((ROWS, 1), 1.0, tl.float32)
    if sinks is not None:
        sink = tl.load(sinks + heads)
        origin = origin_of(tl.maximum(peak * late_scale, sink))
        share = tl.exp(peak * late_scale - origin)
        mass = mass * share + tl.exp(sink - origin)
    total *= tl.div_rn(share, tl.where(mass == 0, 1.0, mass))
    out_rows = out + ((batch * key_heads * group + heads) * query_count + queries) * VALUE_DIM
    tl.store(out_rows + value_dims, total, live_rows & live_value_dims)


def _tiles(rows: int, head_block: int, value_block: int, itemsize: int, *, masked: bool) -> Tiles:
    """Tiles of `rows` x value dims, `depth` keys at a time. Wider heads leave room for fewer rows and keys."""
    width = max(head_block, value_block, 32)
    if itemsize == 4:
        table = {32: (64, 64, 4, 2), 64: (64, 32, 4, 2), 128: (32, 32, 4, 2), 256: (32, 16, 8, 1), 512: (16, 16, 8, 1)}
    elif on_hopper() and not masked:
        table = {32: (128, 128, 8, 3), 64: (128, 128, 8, 3), 128: (128, 128, 8, 3), 256: (128, 32, 8, 3)}
    else:
        table = {32: (128, 64, 4, 2), 64: (128, 64, 4, 2), 128: (128, 64, 8, 2), 256: (64, 32, 8, 2)}
    most_rows, keys, warps, stages = table.get(width, (32, 16, 8, 2))
    block_rows = cover(rows, most=most_rows)
    if block_rows == 16 and width == 32:
        keys = 128
    return Tiles(block_rows, value_block, keys, warps if block_rows == most_rows or width > 128 else 4, stages)


def sdpa(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    scale: float,
    causal: bool = False,
    mask: torch.Tensor | None = None,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """softmax(scale * q k^T) v, for q [B, Hq, Lq, D], k [B, Hkv, Lk, D] and v [B, Hkv, Lk, Dv].

    Scores, the softmax and sums are float32; the weights are rounded to v's type for their product with it.
    """
    batch, query_heads, key_heads, queries, keys, head_dim, value_dim = sdpa_shape(q, k, v)
    if sinks is not None and tuple(sinks.shape) != (query_heads,):
        raise ValueError(f"sinks has shape {tuple(sinks.shape)}; expected [Hq] with Hq = {query_heads}")
    if mask is not None:
        mask = mask.expand(batch, query_heads, queries, keys)
    unbounded = cover(queries + keys)  # Beyond every distance, and round so that it causes no recompilation.
    left, right = (min(int(reach), unbounded) for reach in window or (unbounded, unbounded))

    # A positive scale commutes with the maximum, so it can join the exponent's own factor and save a multiplication.
    scale_late = scale > 0 and softcap is None and (mask is None or mask.dtype == torch.bool)
    group, head_block = query_heads // key_heads, cover_head(head_dim)
    tiles = _tiles(queries * group, head_block, cover_head(value_dim), q.element_size(), masked=mask is not None)
    out = q.new_empty((batch, query_heads, queries, value_dim))
    attention_kernel[(batch * key_heads * triton.cdiv(queries * group, tiles.rows),)](
        q,
        k,
        v,
        mask,
        None if sinks is None else sinks.contiguous(),
        out,
        q.stride(),
        k.stride(),
        v.stride(),
        None if mask is None else mask.stride(),
        key_heads,
        group,
        queries,
        keys,
        left,
        0 if causal else right,
        early_scale=None if scale_late else float(scale if softcap is None else scale / softcap),
        softcap=None if softcap is None else float(softcap),
        late_scale=float(scale) if scale_late else 1.0,
        HEAD_DIM=head_dim,
        VALUE_DIM=value_dim,
        ROWS=tiles.rows,
        KEYS=tiles.depth,
        HEAD_BLOCK=head_block,
        VALUE_BLOCK=tiles.columns,
        **launch_options(tiles.warps, tiles.stages),
    )
    return out
