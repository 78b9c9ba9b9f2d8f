"""The five ops, as launches of the shaders. The host sorts, copies and sizes grids; it does none of the arithmetic."""

import math
from collections.abc import Sequence

import mlx.core as mx

from goldref.kernels.metal.launch import Launcher, Output, blocks
from goldref.kernels.shapes import delta_rule_shape, matmul_shape, moe_shape, polar_shape, sdpa_shape

# A norm is summed in chunks of at least this size, and in at most this many, since every threadgroup adds them up.
_SMALLEST_CHUNK = 2048
_MOST_CHUNKS = 1024


def matmul(launch: Launcher, a: mx.array, b: mx.array) -> mx.array:
    """a @ b, summed in float32."""
    return _gemm(launch, a, b, a.dtype)


def _gemm(
    launch: Launcher,
    a: mx.array,
    b: mx.array,
    dtype: mx.Dtype,
    *,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    addend: mx.array | None = None,
) -> mx.array:
    """alpha * a @ b + beta * addend, rounded once to `dtype`."""
    batch, m, n, k = matmul_shape(a, b.swapaxes(-1, -2) if transpose_b else b)

    def matrix_index(operand: mx.array) -> mx.array:
        own = operand.shape[:-2]
        return mx.broadcast_to(mx.arange(math.prod(own), dtype=mx.int32).reshape(own), batch)

    tile = launch.shader("gemm").constants["TILE"]
    (c,) = launch(
        "gemm",
        (blocks(n, tile), blocks(m, tile), math.prod(batch)),
        a=a,
        b=b,
        addend=_unread(a.dtype) if addend is None else addend,
        a_index=matrix_index(a),
        b_index=matrix_index(b),
        m=m,
        n=n,
        k=k,
        transpose_b=transpose_b,
        alpha=alpha,
        beta=beta,
        c=Output((*batch, m, n), dtype),
    )
    return c


def sdpa(
    launch: Launcher,
    q: mx.array,
    k: mx.array,
    v: mx.array,
    *,
    scale: float,
    causal: bool = False,
    mask: mx.array | None = None,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    sinks: mx.array | None = None,
) -> mx.array:
    """Flash attention, with float32 scores, weights and sums."""
    shape = sdpa_shape(q, k, v)
    constants = launch.shader("attention").constants
    if sinks is not None and sinks.shape != (shape.query_heads,):
        raise ValueError(f"sinks has shape {sinks.shape}; expected [Hq] with Hq = {shape.query_heads}")
    if window is not None and min(window) < 0:
        raise ValueError(f"window = {window} must be two non-negative integers")
    back, ahead = window or (shape.keys, shape.queries)
    mask_kind = "NO_MASK" if mask is None else "BOOLEAN_MASK" if mask.dtype == mx.bool_ else "ADDITIVE_MASK"
    scores = (shape.batch, shape.query_heads, shape.queries, shape.keys)
    (out,) = launch(
        "attention",
        (
            blocks(shape.queries, constants["QUERY_BLOCK"]),
            blocks(shape.value_dim, constants["SLAB"]),
            shape.batch * shape.query_heads,
        ),
        q=q,
        k=k,
        v=v,
        sinks=mx.full(shape.query_heads, -math.inf, mx.float32) if sinks is None else sinks,
        allowed=mask if mask_kind == "BOOLEAN_MASK" else _unread(mx.bool_),
        bias=mask if mask_kind == "ADDITIVE_MASK" else _unread(q.dtype),
        mask_steps=mx.array(_mask_steps(() if mask is None else mask.shape, scores), mx.int64),
        mask_kind=constants[mask_kind],
        query_heads=shape.query_heads,
        key_heads=shape.key_heads,
        queries=shape.queries,
        keys=shape.keys,
        head_dim=shape.head_dim,
        value_dim=shape.value_dim,
        reach_back=min(back, shape.keys),
        reach_ahead=0 if causal else min(ahead, shape.queries),
        scale=scale,
        softcap=softcap or 0.0,
        out=Output((*scores[:3], shape.value_dim), q.dtype),
    )
    return out


def _mask_steps(mask: tuple[int, ...], scores: tuple[int, ...]) -> list[int]:
    """The strides of a contiguous mask of that shape, once it is broadcast to the scores."""
    sizes = (1,) * (len(scores) - len(mask)) + mask
    if len(sizes) != len(scores) or any(size not in (1, full) for size, full in zip(sizes, scores, strict=True)):
        raise ValueError(f"mask has shape {mask}, which does not broadcast to [B, Hq, Lq, Lk] = {scores}")
    return [0 if size == 1 else math.prod(sizes[axis + 1 :]) for axis, size in enumerate(sizes)]


def delta_rule(
    launch: Launcher,
    q: mx.array,
    k: mx.array,
    v: mx.array,
    g: mx.array,
    beta: mx.array,
    *,
    scale: float,
    initial_state: mx.array | None = None,
    l2norm: bool = False,
    cu_seqlens: mx.array | None = None,
) -> tuple[mx.array, mx.array]:
    """The recurrent gated delta rule, with float32 state."""
    shape = delta_rule_shape(q, k, v, g, beta, initial_state, cu_seqlens)
    constants = launch.shader("delta_rule").constants

    def widen(x: mx.array) -> mx.array:
        rows = shape.batch * shape.tokens * shape.key_heads
        grid = (blocks(rows, constants["SIMDGROUPS"]), 1, 1)
        sizes = {"rows": rows, "key_dim": shape.key_dim}
        return launch("delta_widen", grid, x=x, **sizes, l2norm=l2norm, wide=Output(x.shape))[0]

    out, final_state = launch(
        "delta_rule",
        (blocks(shape.value_dim, constants["SIMDGROUPS"]), shape.value_heads, len(shape.offsets) - 1),
        # Registers are counted at compile time. Rounding K up to a multiple of 128 keeps the builds few.
        SLOTS=blocks(shape.key_dim, 128) * 128 // constants["LANES"],
        q=widen(q),
        k=widen(k),
        v=v,
        g=g,
        beta=beta,
        initial_state=mx.zeros(shape.state, mx.float32) if initial_state is None else initial_state,
        offsets=mx.array(shape.offsets, mx.int32),
        key_heads=shape.key_heads,
        value_heads=shape.value_heads,
        key_dim=shape.key_dim,
        value_dim=shape.value_dim,
        scale=scale,
        out=Output(v.shape, q.dtype),
        final_state=Output(shape.state),
    )
    return out, final_state


def moe(
    launch: Launcher,
    x: mx.array,
    router_logits: mx.array,
    w_gate: mx.array,
    w_up: mx.array,
    w_down: mx.array,
    *,
    top_k: int,
    renormalize: bool = True,
) -> mx.array:
    """Routed SwiGLU experts as two grouped products. Everything between x and the output is float32."""
    tokens, experts, hidden, intermediate = moe_shape(x, router_logits, w_gate, w_up, w_down, top_k)
    constants = launch.shader("moe_swiglu").constants
    tile = constants["TILE"]
    chosen, weights = launch(
        "moe_route",
        (blocks(tokens, constants["SIMDGROUPS"]), 1, 1),
        logits=router_logits,
        tokens=tokens,
        experts=experts,
        top_k=top_k,
        renormalize=renormalize,
        chosen=Output((tokens, top_k), mx.int32),
        weights=Output((tokens, top_k)),
    )
    groups = _group_by_expert(chosen.flatten(), experts, tile)
    route_blocks = groups["block_rows"].size
    (activations,) = launch(
        "moe_swiglu",
        (blocks(2 * intermediate, tile), route_blocks, 1),
        x=x,
        w_gate=w_gate,
        w_up=w_up,
        **groups,
        tokens=tokens,
        top_k=top_k,
        hidden=hidden,
        intermediate=intermediate,
        activations=Output((tokens * top_k, intermediate)),
    )
    (results,) = launch(
        "moe_down",
        (blocks(hidden, tile), route_blocks, 1),
        activations=activations,
        w_down=w_down,
        **groups,
        hidden=hidden,
        intermediate=intermediate,
        results=Output((tokens, top_k, hidden)),
    )
    (out,) = launch(
        "moe_combine",
        (blocks(hidden, constants["THREADS"]), tokens, 1),
        results=results,
        weights=weights,
        top_k=top_k,
        hidden=hidden,
        out=Output(x.shape, x.dtype),
    )
    return out


def _group_by_expert(chosen: mx.array, experts: int, tile: int) -> dict[str, mx.array]:
    """The routes sorted by expert, and each expert's run cut into blocks of at most `tile`.

    There are as many blocks as any routing could need, so that the host never waits to read the counts.
    """
    routes = mx.argsort(chosen).astype(mx.int32)
    edges = mx.searchsorted(chosen[routes], mx.arange(experts + 1)).astype(mx.int32)
    starts, ends = edges[:-1], edges[1:]
    own_blocks = (ends - starts + tile - 1) // tile
    blocks_so_far = mx.cumsum(own_blocks)

    block = mx.arange(chosen.size // tile + min(experts, chosen.size))
    # Spare blocks fall to the last expert, past the end of its run.
    expert = mx.minimum(mx.searchsorted(blocks_so_far, block, side="right").astype(mx.int32), experts - 1)
    start = starts[expert] + (block - (blocks_so_far - own_blocks)[expert]) * tile
    rows = mx.minimum(ends[expert] - start, tile)
    return {"routes": routes, "block_expert": expert, "block_start": start, "block_rows": rows}


def polar_express(
    launch: Launcher,
    x: mx.array,
    *,
    coefficients: Sequence[tuple[float, float, float]],
    norm_scale: float,
    eps: float,
) -> mx.array:
    """X <- a X + (b A + c A^2) X with A = X X^T, from a normalised x. Only the last step rounds to x's dtype."""
    shape = polar_shape(x)
    if len(coefficients) == 0:
        raise ValueError("coefficients must hold at least one (a, b, c)")
    tall = shape.rows > shape.columns  # The Gram matrix of the short side is the smaller one.
    iterate = _normalize(launch, x.swapaxes(-1, -2) if tall else x, norm_scale, eps)
    for step, (a, b, c) in enumerate(coefficients, start=1):
        gram = _gemm(launch, iterate, iterate, mx.float32, transpose_b=True)
        polynomial = _gemm(launch, gram, gram, mx.float32, alpha=c, beta=b, addend=gram)
        dtype = x.dtype if step == len(coefficients) else mx.float32
        iterate = _gemm(launch, polynomial, iterate, dtype, beta=a, addend=iterate)
    return iterate.swapaxes(-1, -2) if tall else iterate


def _normalize(launch: Launcher, x: mx.array, norm_scale: float, eps: float) -> mx.array:
    matrices, size = math.prod(x.shape[:-2]), math.prod(x.shape[-2:])
    chunk_size = max(_SMALLEST_CHUNK, blocks(size, _MOST_CHUNKS))
    chunks = blocks(size, chunk_size)
    chunked = {"x": x.flatten(-2), "size": size, "chunk_size": chunk_size, "chunks": chunks}
    units, squares = launch(
        "polar_squares",
        (blocks(chunks, launch.shader("polar_squares").constants["SIMDGROUPS"]), matrices, 1),
        **chunked,
        units=Output((matrices, chunks)),
        squares=Output((matrices, chunks)),
    )
    (normalized,) = launch(
        "polar_normalize",
        (chunks, matrices, 1),
        **chunked,
        units=units,
        squares=squares,
        norm_scale=norm_scale,
        eps=eps,
        normalized=Output(x.shape),
    )
    return normalized


def _unread(dtype: mx.Dtype) -> mx.array:
    """Fills the place of an optional input, so that one build serves calls with and without it."""
    return mx.zeros(1, dtype)
