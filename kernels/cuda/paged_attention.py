"""Paged attention with split keys: one kernel attends to each share of a sequence's keys, and another merges them.

The host never reads the lengths, so a call can be captured in a graph.
"""

import torch
import triton
import triton.language as tl

from goldref.kernels.cuda.attention import HIDDEN, LOG2_E, origin_of
from goldref.kernels.cuda.primitives import block_indices, dot, tanh
from goldref.kernels.cuda.tiles import MAX_HEAD_DIM, Tiles, cover, cover_head, launch_options
from goldref.kernels.shapes import paged_shape

#: Keys are split until there are about so many programs, but not below so many keys a split.
_PROGRAMS, _LEAST_SPLIT, _MOST_SPLITS = 512, 512, 32
_FP8_EXPONENT_BITS = {torch.float8_e4m3fn: 4, torch.float8_e5m2: 5}


@triton.jit
def _load_cache(at: tl.tensor, live: tl.tensor, like: tl.tensor, FP8_EXPONENT_BITS: tl.constexpr) -> tl.tensor:
    """In the dtype of `like`. FP8 comes as bytes and is moved into a float16, since sm_80 cannot convert e4m3."""
    x = tl.load(at, live, other=0)
    if FP8_EXPONENT_BITS == 5:
        x = (x.to(tl.uint16) << 8).to(tl.float16, bitcast=True).to(tl.float32)
    elif FP8_EXPONENT_BITS == 4:
        bits = x.to(tl.int32)
        magnitude = tl.where(bits & 0x7F == 0x7F, 0x7E00, (bits & 0x7F) << 7)
        x = ((bits & 0x80) << 8 | magnitude).to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32) * 256
    return x.to(like.dtype)


@triton.jit
def _first_block(cu_seqlens_q: tl.tensor, sequence: tl.tensor, group: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """Each sequence gets a block more than its share of the rows, so that no block spans two."""
    return (tl.load(cu_seqlens_q + sequence) * group // ROWS + sequence).to(tl.int32)


@triton.jit
def paged_split_kernel(
    q: tl.tensor,
    k_cache: tl.tensor,
    v_cache: tl.tensor,
    block_table: tl.tensor,
    seq_lens: tl.tensor,
    cu_seqlens_q: tl.tensor,
    totals: tl.tensor,
    peaks: tl.tensor,
    masses: tl.tensor,
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    table_strides: tl.tuple,
    batch: tl.tensor,
    group: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    scale: tl.tensor,
    softcap: tl.tensor,
    PAGE_SIZE: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    FP8_EXPONENT_BITS: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
    TAIL_BLOCK: tl.constexpr,
    VALUE_BLOCK: tl.constexpr,
) -> None:
    block, key_head, split = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.program_id(2)
    sequence, beyond = block * 0, block * 0 + batch
    while beyond - sequence > 1:
        middle = (sequence + beyond) // 2
        is_later = _first_block(cu_seqlens_q, middle, group, ROWS) > block
        sequence, beyond = tl.where(is_later, sequence, middle), tl.where(is_later, middle, beyond)
    row_block = block - _first_block(cu_seqlens_q, sequence, group, ROWS)
    first_token = tl.load(cu_seqlens_q + sequence)
    query_count = (tl.load(cu_seqlens_q + sequence + 1) - first_token).to(tl.int32)
    if row_block * ROWS >= query_count * group:
        return

    # A row is a (query, head) pair, as in the dense kernel. The splits share out the keys that some row sees.
    rows = block_indices(row_block, ROWS)[:, None]
    queries, heads = rows // group, key_head * group + rows % group
    live_rows = queries < query_count
    key_count = tl.load(seq_lens + sequence).to(tl.int32)
    cached = key_count - query_count
    positions = queries.to(tl.int32) + cached
    first_key = tl.maximum(row_block * ROWS // group + cached - left, 0)
    end_key = tl.minimum((row_block * ROWS + ROWS - 1) // group + cached + right + 1, key_count)
    share = tl.cdiv(tl.maximum(end_key - first_key, 0), tl.num_programs(2) * KEYS) * KEYS
    first_key += split * share
    end_key = tl.minimum(first_key + share, end_key)

    dims, value_dims = block_indices(0, HEAD_BLOCK)[None, :], block_indices(0, VALUE_BLOCK)[None, :]
    live_dims, live_value_dims = dims < HEAD_DIM, value_dims < VALUE_DIM
    q_rows = q + (first_token + queries) * q_strides[0] + heads * q_strides[1]
    query = tl.load(q_rows + dims * q_strides[2], live_rows & live_dims, other=0.0)
    if TAIL_BLOCK:  # MLA's 576 is 512 and 64.
        tail = HEAD_BLOCK + block_indices(0, TAIL_BLOCK)[None, :]
        query_tail = tl.load(q_rows + tail * q_strides[2], live_rows & (tail < HEAD_DIM), other=0.0)
    block_table += sequence.to(tl.int64) * table_strides[0]
    k_cache += key_head * k_strides[2]
    v_cache += key_head * v_strides[2]
    lanes = tl.arange(0, KEYS)

    peak = tl.full((ROWS, 1), HIDDEN, tl.float32)
    mass = tl.zeros((ROWS, 1), tl.float32)
    total = tl.zeros((ROWS, VALUE_BLOCK), tl.float32)
    for start in range(first_key, end_key, KEYS):
        keys = start + lanes
        live_keys = keys < end_key
        pages = tl.load(block_table + keys // PAGE_SIZE * table_strides[1], live_keys, other=0).to(tl.int64)[:, None]
        slots, loaded = (keys % PAGE_SIZE).to(tl.int64)[:, None], live_keys[:, None]
        k_rows = k_cache + pages * k_strides[0] + slots * k_strides[1]
        key = _load_cache(k_rows + dims * k_strides[3], loaded & live_dims, query, FP8_EXPONENT_BITS)
        scores = dot(query, tl.trans(key), None, False)
        if TAIL_BLOCK:
            key_tail = _load_cache(k_rows + tail * k_strides[3], loaded & (tail < HEAD_DIM), query, FP8_EXPONENT_BITS)
            scores = dot(query_tail, tl.trans(key_tail), scores, False)
        scores *= scale
        if softcap is not None:
            scores = softcap * tanh(scores)
        distance = keys[None, :] - positions
        scores = tl.where(live_keys[None, :] & (distance >= -left) & (distance <= right), scores, HIDDEN)

        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        origin = origin_of(new_peak)
        weights, shrink = tl.exp2((scores - origin) * LOG2_E), tl.exp2((peak - origin) * LOG2_E)
        peak, mass = new_peak, mass * shrink + tl.sum(weights, 1, keep_dims=True)
        v_rows = v_cache + pages * v_strides[0] + slots * v_strides[1]
        value = _load_cache(v_rows + value_dims * v_strides[3], loaded & live_value_dims, query, FP8_EXPONENT_BITS)
        total = dot(weights.to(value.dtype), value, total * shrink, False)

    # The peak and the mass stay apart. Their log-sum-exp would lose the mass's low bits to a large peak.
    places = ((first_token + queries) * tl.num_programs(1) * group + heads) * tl.num_programs(2) + split
    tl.store(peaks + places, peak, live_rows)
    tl.store(masses + places, mass, live_rows)
    tl.store(totals + places * VALUE_DIM + value_dims, total, live_rows & live_value_dims)


@triton.jit
def paged_merge_kernel(
    totals: tl.tensor,
    peaks: tl.tensor,
    masses: tl.tensor,
    sinks: tl.tensor,
    out: tl.tensor,
    lse: tl.tensor,
    row_count: tl.tensor,
    head_count: tl.tensor,
    splits: tl.tensor,
    v_scale: tl.tensor,
    VALUE_DIM: tl.constexpr,
    ROWS: tl.constexpr,
    VALUE_BLOCK: tl.constexpr,
) -> None:
    rows, value_dims = block_indices(tl.program_id(0), ROWS)[:, None], block_indices(0, VALUE_BLOCK)[None, :]
    live_rows = rows < row_count
    live = live_rows & (value_dims < VALUE_DIM)
    # A sink is a split that holds one key, whose value is zero.
    if sinks is None:
        peak, mass = tl.full((ROWS, 1), HIDDEN, tl.float32), tl.zeros((ROWS, 1), tl.float32)
    else:
        peak, mass = tl.load(sinks + rows % head_count).to(tl.float32), tl.full((ROWS, 1), 1.0, tl.float32)
    total = tl.zeros((ROWS, VALUE_BLOCK), tl.float32)
    for split in range(splits):
        places = rows * splits + split
        own_peak = tl.load(peaks + places, live_rows, other=HIDDEN)
        new_peak = tl.maximum(peak, own_peak)
        origin = origin_of(new_peak)
        weight, shrink = tl.exp2((own_peak - origin) * LOG2_E), tl.exp2((peak - origin) * LOG2_E)
        peak, mass = new_peak, mass * shrink + weight * tl.load(masses + places, live_rows, other=0.0)
        total = total * shrink + weight * tl.load(totals + places * VALUE_DIM + value_dims, live, other=0.0)
    mass = tl.where(mass == 0, 1.0, mass)
    tl.store(out + rows * VALUE_DIM + value_dims, tl.div_rn(total, mass) * v_scale, live)
    tl.store(lse + rows, peak + tl.log(mass), live_rows)


def _tiles(rows: int, width: int, itemsize: int) -> Tiles:
    """For sequences that have so many `rows` on average. A tile of keys takes at most 32 KiB."""
    keys = min(max(2**15 // (2 * width * itemsize), 16), 128)
    is_wide = width * itemsize > 512
    return Tiles(cover(rows, most=16 if is_wide else 64), width, keys, 8 if is_wide else 4, 1 if is_wide else 2)


def paged_attention(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    seq_lens: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    *,
    scale: float,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    k_scale: float | None = None,
    v_scale: float | None = None,
    return_lse: bool = False,
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Attention for q [T, Hq, D] over caches [pages, P, Hkv, D], which may be FP8. The log-sum-exp is [T, Hq].

    Scores, the softmax and sums are float32; the weights are rounded to q's type for their product with the values.
    """
    s = paged_shape(q, k_cache, v_cache, block_table, seq_lens, cu_seqlens_q, sinks=sinks)
    exponent_bits = _FP8_EXPONENT_BITS.get(k_cache.dtype, 0)
    if k_cache.dtype != v_cache.dtype or not (exponent_bits or k_cache.dtype == q.dtype):
        raise NotImplementedError("both caches must be of q's dtype, or both e4m3fn or e5m2")
    if exponent_bits:
        k_cache, v_cache = k_cache.view(torch.uint8), v_cache.view(torch.uint8)
    scale *= 1.0 if k_scale is None else k_scale
    most_keys = block_table.shape[1] * s.page_size
    unbounded = cover(s.tokens + most_keys)
    left, right = (min(int(reach), unbounded) for reach in window or (unbounded, unbounded))

    group, row_count = s.query_heads // s.key_heads, s.tokens * s.query_heads
    head_block, value_block = cover_head(min(s.head_dim, MAX_HEAD_DIM)), cover_head(s.value_dim)
    tiles = _tiles(triton.cdiv(s.tokens * group, s.batch), max(head_block, value_block), q.element_size())
    blocks = s.tokens * group // tiles.rows + s.batch
    splits = max(min(_PROGRAMS // (blocks * s.key_heads), triton.cdiv(most_keys, _LEAST_SPLIT), _MOST_SPLITS), 1)
    totals = q.new_empty((row_count, splits, s.value_dim), dtype=torch.float32)
    peaks, masses = (totals.new_empty((row_count, splits)) for _ in range(2))
    paged_split_kernel[(blocks, s.key_heads, splits)](
        q,
        k_cache,
        v_cache,
        block_table,
        seq_lens.contiguous(),
        cu_seqlens_q.contiguous(),
        totals,
        peaks,
        masses,
        q.stride(),
        k_cache.stride(),
        v_cache.stride(),
        block_table.stride(),
        s.batch,
        group,
        left,
        0 if causal else right,
        scale=float(scale if softcap is None else scale / softcap),
        softcap=None if softcap is None else float(softcap),
        PAGE_SIZE=s.page_size,
        HEAD_DIM=s.head_dim,
        VALUE_DIM=s.value_dim,
        FP8_EXPONENT_BITS=exponent_bits,
        ROWS=tiles.rows,
        KEYS=tiles.depth,
        HEAD_BLOCK=head_block,
        TAIL_BLOCK=cover_head(s.head_dim - head_block) if s.head_dim > head_block else 0,
        VALUE_BLOCK=value_block,
        **launch_options(tiles.warps, tiles.stages),
    )

    out, lse = q.new_empty((s.tokens, s.query_heads, s.value_dim)), totals.new_empty((s.tokens, s.query_heads))
    merged_rows = max(2048 // value_block, 1)
    paged_merge_kernel[(triton.cdiv(row_count, merged_rows),)](
        totals,
        peaks,
        masses,
        None if sinks is None else sinks.contiguous(),
        out,
        lse,
        row_count,
        s.query_heads,
        splits,
        1.0 if v_scale is None else float(v_scale),
        VALUE_DIM=s.value_dim,
        ROWS=merged_rows,
        VALUE_BLOCK=value_block,
        **launch_options(),
    )
    return (out, lse) if return_lse else out
