"""Flash attention."""

import math

import mlx.core as mx

from goldref.kernels.metal.launch import Launcher, Output, blocks, unread
from goldref.kernels.shapes import sdpa_shape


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
        allowed=mask if mask_kind == "BOOLEAN_MASK" else unread(mx.bool_),
        bias=mask if mask_kind == "ADDITIVE_MASK" else unread(q.dtype),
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
