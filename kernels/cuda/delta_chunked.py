"""The delta rule a chunk of tokens at a time, as matrix products.

With S the state before a chunk, D[i, j] the decay from token j to token i, and d[i] the decay from S to token i:

    A = strictly lower part of beta D (k k^T)       U = (I + A)^-1 (beta (v - d (k S)))
    P = lower part of D (q k^T)                     out = scale (d (q S) + P U)
                                                    S <- d[last] S + (D[last] k)^T U

The left column does not depend on S, so one kernel does it for all chunks at once; a second walks the right column.
KDA's decays differ by channel, so there they multiply q and k before each product, and not the product.
Float32 inputs stay float32. Half inputs use tf32 products: as precise as float16, with the range that S needs.
"""

from itertools import pairwise

import torch
import triton
import triton.language as tl

from goldref.kernels.cuda.primitives import dot, exp_rounded
from goldref.kernels.cuda.tiles import cover, cover_head, launch_options
from goldref.kernels.shapes import DeltaRuleShape


@triton.jit
def _load_rows(x: tl.tensor, rows: tl.tensor, live: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.load(x + rows * WIDTH + columns, live & (columns < WIDTH), other=0.0).to(tl.float32)


@triton.jit
def _inverse_of_identity_plus(lower: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    """(I + lower)^-1, by joining inverted diagonal blocks in pairs: [X 0; C Y]^-1 = [X' 0; -Y' C X' Y'].

    Every intermediate is part of the answer. A Neumann series would pass through huge terms when keys repeat.
    """
    i, j = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    inverse = tl.where(i == j, 1.0, tl.where((i ^ j) == 1, -lower, 0.0))
    size = 2
    while size < CHUNK:
        corners = tl.where((i ^ j) // size == 1, lower, 0.0)
        inverse -= dot(dot(inverse, corners, None, False), inverse, None, False)
        size *= 2
    return inverse


@triton.jit
def _decayed_products(
    query: tl.tensor, key: tl.tensor, gates: tl.tensor, CHUNK: tl.constexpr, TF32: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """k k^T and q k^T, with each channel decayed from token j to token i. They are right on and below the diagonal.

    Two tokens first fall into different halves at one size of block. Both are decayed to where those halves meet, so no
    factor exceeds 1; exp(-cumsum(g)) would overflow.
    """
    i, j = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    key_key = tl.zeros((CHUNK, CHUNK), tl.float32)
    query_key = tl.where(i == j, tl.sum(query * key, 1, keep_dims=True), 0.0)
    size = 1
    while size < CHUNK:
        on_the_way = ((i ^ j) < size) & (((i & size) != 0) == (j <= i))
        decay = tl.exp(dot(tl.where(on_the_way, 1.0, 0.0), gates, None, False))
        earlier, corners = tl.trans(key * decay), (i ^ j) // size == 1
        key_key = tl.where(corners, dot(key * decay, earlier, None, TF32), key_key)
        query_key = tl.where(corners, dot(query * decay, earlier, None, TF32), query_key)
        size *= 2
    return key_key, query_key


@triton.jit
def within_chunk_kernel(
    q: tl.tensor,
    k: tl.tensor,
    g: tl.tensor,
    beta: tl.tensor,
    spans: tl.tensor,
    inverses: tl.tensor,
    attentions: tl.tensor,
    KEY_HEADS: tl.constexpr,
    VALUE_HEADS: tl.constexpr,
    KEY_DIM: tl.constexpr,
    CHUNK: tl.constexpr,
    DEPTH: tl.constexpr,
    TF32: tl.constexpr,
    KDA: tl.constexpr,
) -> None:
    span, head = spans + 2 * (tl.program_id(0) // VALUE_HEADS), tl.program_id(0) % VALUE_HEADS
    i, j = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    tokens = tl.load(span) + i
    live = tokens < tl.load(span + 1)
    rows, key_rows = tokens * VALUE_HEADS + head, tokens * KEY_HEADS + head // (VALUE_HEADS // KEY_HEADS)

    key_key = tl.zeros((CHUNK, CHUNK), tl.float32)
    query_key = tl.zeros((CHUNK, CHUNK), tl.float32)
    for start in range(0, KEY_DIM, DEPTH):
        dims = start + tl.arange(0, DEPTH)[None, :]
        query, key = _load_rows(q, key_rows, live, dims, KEY_DIM), _load_rows(k, key_rows, live, dims, KEY_DIM)
        if KDA:
            more_keys, more_queries = _decayed_products(
                query, key, _load_rows(g, rows, live, dims, KEY_DIM), CHUNK, TF32
            )
            key_key, query_key = key_key + more_keys, query_key + more_queries
        else:
            key_key = dot(key, tl.trans(key), key_key, TF32)
            query_key = dot(query, tl.trans(key), query_key, TF32)

    # Each column sums its own gates. A difference of running sums would lose weak gates after a strong one.
    decay = 1.0 if KDA else tl.exp(tl.cumsum(tl.where(i > j, tl.load(g + rows, live, other=0.0), 0.0), 0))
    lower = tl.where(i > j, tl.load(beta + rows, live, other=0.0) * decay * key_key, 0.0)
    tl.store(inverses + rows * CHUNK + j, _inverse_of_identity_plus(lower, CHUNK), live)
    tl.store(attentions + rows * CHUNK + j, tl.where(i >= j, decay * query_key, 0.0), live)


@triton.jit
def across_chunks_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    g: tl.tensor,
    beta: tl.tensor,
    inverses: tl.tensor,
    attentions: tl.tensor,
    offsets: tl.tensor,
    initial: tl.tensor,
    final: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    KEY_HEADS: tl.constexpr,
    VALUE_HEADS: tl.constexpr,
    KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    CHUNK: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
    TF32: tl.constexpr,
    KDA: tl.constexpr,
) -> None:
    sequence, head = tl.program_id(0) // VALUE_HEADS, tl.program_id(0) % VALUE_HEADS
    steps, dims = tl.arange(0, CHUNK), tl.arange(0, KEY_BLOCK)
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    state_at = (tl.program_id(0).to(tl.int64) * KEY_DIM + dims[:, None]) * VALUE_DIM + columns
    live_state = (dims[:, None] < KEY_DIM) & (columns < VALUE_DIM)
    state = tl.load(initial + state_at, live_state, other=0.0)

    later = steps[None, :] > steps[:, None]
    end = tl.load(offsets + sequence + 1)
    for start in range(tl.load(offsets + sequence), end, CHUNK):
        # Tokens past the end load as g = 0 and beta = 0, which leave the state alone.
        tokens = tl.cast(start, tl.int64) + steps
        live = (tokens < end)[:, None]
        rows = (tokens * VALUE_HEADS + head)[:, None]
        key_rows = (tokens * KEY_HEADS + head // (VALUE_HEADS // KEY_HEADS))[:, None]
        key = _load_rows(k, key_rows, live, dims[None, :], KEY_DIM)
        query = _load_rows(q, key_rows, live, dims[None, :], KEY_DIM)
        if KDA:
            gates = _load_rows(g, rows, live, dims[None, :], KEY_DIM)
            written_key = key * tl.exp(dot(tl.where(later, 1.0, 0.0), gates, None, False))
            since_start = tl.exp(tl.cumsum(gates, 0))
            key, query = key * since_start, query * since_start
            decay_from_start, decay_to_end, whole_decay = 1.0, 1.0, exp_rounded(tl.sum(gates, 0))[:, None]
        else:
            gates = tl.load(g + tokens * VALUE_HEADS + head, tokens < end, other=0.0)
            decay_from_start = tl.exp(tl.sum(tl.where(later, 0.0, gates[None, :]), 1, keep_dims=True))
            decay_to_end = tl.exp(tl.sum(tl.where(later, gates[None, :], 0.0), 1, keep_dims=True))
            written_key, whole_decay = key, exp_rounded(tl.sum(gates, 0))

        surprise = _load_rows(v, rows, live, columns, VALUE_DIM) - decay_from_start * dot(key, state, None, TF32)
        surprise *= tl.load(beta + rows, live, other=0.0)
        updates = dot(_load_rows(inverses, rows, live, steps[None, :], CHUNK), surprise, None, False)

        recalled = decay_from_start * dot(query, state, None, TF32)
        recalled = dot(_load_rows(attentions, rows, live, steps[None, :], CHUNK), updates, recalled, TF32)
        tl.store(out + rows * VALUE_DIM + columns, scale * recalled, live & (columns < VALUE_DIM))
        # The state stays out of the product's accumulator, which truncates on tensor cores.
        written = dot(tl.trans(written_key), decay_to_end * updates, None, TF32)
        state = tl.fma(state, whole_decay, written)
    tl.store(final + state_at, state, live_state)


def launch(
    shape: DeltaRuleShape,
    inputs: tuple[torch.Tensor, ...],
    offsets: torch.Tensor,
    initial: torch.Tensor,
    final: torch.Tensor,
    out: torch.Tensor,
    scale: float,
) -> None:
    """Fill `out` and `final`, from contiguous (q, k, v, g, beta) and `initial`."""
    q, k, _, g, beta = inputs
    key_block = cover_head(shape.key_dim)
    chunk = 32 if key_block <= 128 else 16
    columns = cover(shape.value_dim, most=32 if key_block <= 64 else 16)
    spans = [(start, end) for first, end in pairwise(shape.offsets) for start in range(first, end, chunk)]
    inverses, attentions = final.new_empty((2, *beta.shape, chunk))
    common = {
        "KEY_HEADS": shape.key_heads,
        "VALUE_HEADS": shape.value_heads,
        "KEY_DIM": shape.key_dim,
        "CHUNK": chunk,
        "TF32": out.dtype != torch.float32,
        "KDA": g.ndim == 4,
        **launch_options(warps=4 if key_block <= 32 else 8, stages=1),
    }
    within_chunk_kernel[(len(spans) * shape.value_heads,)](
        q, k, g, beta, offsets.new_tensor(spans), inverses, attentions, DEPTH=min(key_block, 64), **common
    )
    across_chunks_kernel[len(final) * shape.value_heads, triton.cdiv(shape.value_dim, columns)](
        *inputs,
        inverses,
        attentions,
        offsets,
        initial,
        final,
        out,
        scale,
        VALUE_DIM=shape.value_dim,
        KEY_BLOCK=key_block,
        COLUMNS=columns,
        **common,
    )
