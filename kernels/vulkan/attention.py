"""Flash attention."""

import numpy as np

from goldref.kernels.shapes import SdpaShape, sdpa_shape
from goldref.kernels.vulkan.gpu import LOOP_BUDGET, Array, Gpu, ceil_div, common_dtype, quads, require_short_loops
from goldref.kernels.vulkan.product import tile_side

#: With few queries, the keys are cut into spans until about this many workgroups have work ...
BUSY_GROUPS = 256
#: ... but not into spans of fewer keys than this.
SHORTEST_SPAN = 512


def _additive_mask(mask: Array | None, shape: SdpaShape, dtype: np.dtype[np.generic]) -> Array:
    """The mask as a four-dimensional bias that is still broadcast along every axis but the keys."""
    if mask is None:
        return np.zeros((1, 1, 1, shape.keys), dtype)
    scores = (shape.batch, shape.query_heads, shape.queries, shape.keys)
    if mask.ndim > 4 or any(size not in (1, full) for size, full in zip(mask.shape[::-1], scores[::-1], strict=False)):
        raise ValueError(f"mask has shape {mask.shape}, which does not broadcast to the scores' {scores}")
    if mask.dtype == np.bool_:
        mask = np.where(mask, np.zeros((), dtype), np.full((), -np.inf, dtype))
    elif mask.dtype != dtype:
        raise TypeError(f"mask is {mask.dtype.name}; expected bool or q's {dtype.name}")
    return np.broadcast_to(mask, np.broadcast_shapes(mask.shape, (1, 1, 1, shape.keys)))


def _reach(shape: SdpaShape, causal: bool, window: tuple[int, int] | None) -> tuple[int, int]:
    """How many keys before and after its own position a query sees."""
    before, after = window or (shape.keys, shape.queries)
    if min(before, after) < 0:
        raise ValueError(f"window = {window} must be two non-negative integers")
    return min(before, shape.keys), 0 if causal else min(after, shape.queries)


def _span_keys(shape: SdpaShape, side: int, groups: int) -> int:
    """The keys of one span: whole tiles, few enough for the loop budget and to keep the device busy."""
    # The passes over a workgroup's tiles that one tile of keys takes: q k^T, the row maxima, weights @ v.
    passes = ceil_div(quads(shape.head_dim), side) + 1 + ceil_div(quads(shape.value_dim), side)
    iterations = (passes + 1) * (side + 2)
    require_short_loops(iterations, f"D = {shape.head_dim} with Dv = {shape.value_dim}")
    wanted = max(SHORTEST_SPAN, shape.keys * groups // BUSY_GROUPS)
    return 4 * side * min(ceil_div(wanted, 4 * side), LOOP_BUDGET // iterations)


def sdpa(
    gpu: Gpu,
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float,
    causal: bool = False,
    mask: Array | None = None,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
) -> Array:
    """softmax(scale * q k^T + mask) v, with scores, weights and sums in float32."""
    shape = sdpa_shape(q, k, v)
    dtype = common_dtype(q=q, k=k, v=v)
    if sinks is None:
        sinks = np.full(shape.query_heads, -np.inf)
    if sinks.shape != (shape.query_heads,):
        raise ValueError(f"sinks has shape {sinks.shape}; expected [Hq] with Hq = {shape.query_heads}")
    bias = _additive_mask(mask, shape, q.dtype)
    mask_batches, mask_heads, mask_queries, _ = bias.shape
    keys_before, keys_after = _reach(shape, causal, window)

    matrices = shape.batch * shape.key_heads
    rows = shape.query_heads // shape.key_heads * shape.queries
    side = tile_side(gpu, min(rows, shape.keys, 2 * max(shape.head_dim, shape.value_dim)))
    row_tiles = ceil_div(rows, 4 * side)
    span_keys = _span_keys(shape, side, matrices * row_tiles)
    spans = ceil_div(shape.keys, span_keys)
    require_short_loops(2 * spans, f"Lk = {shape.keys}")

    shared = {
        "query_heads": shape.query_heads,
        "queries": shape.queries,
        "value_quads": quads(shape.value_dim),
        "spans": spans,
        "partial": gpu.zeros((matrices * rows, spans, shape.value_dim)),
        "statistics": gpu.zeros((matrices * rows, spans, 2), padded=False),
    }
    gpu.shader("attention", dtype=dtype, side=side).launch(
        matrices * spans * row_tiles,
        q=gpu.upload(q),
        k=gpu.upload(k),
        v=gpu.upload(v),
        mask=gpu.upload(bias),
        matrices=matrices,
        rows=rows,
        keys=shape.keys,
        head_quads=quads(shape.head_dim),
        row_tiles=row_tiles,
        span_keys=span_keys,
        keys_before=keys_before,
        keys_after=keys_after,
        mask_batch_stride=(mask_batches > 1) * mask_heads * mask_queries * quads(shape.keys),
        mask_head_stride=(mask_heads > 1) * mask_queries * quads(shape.keys),
        mask_query_stride=(mask_queries > 1) * quads(shape.keys),
        scale=scale,
        softcap=softcap or 0.0,
        **shared,
    )
    out = gpu.zeros((*q.shape[:-1], shape.value_dim), q.dtype)
    gpu.shader("attention_merge", dtype=dtype).launch_threads(
        out.quads, sinks=gpu.upload(sinks.astype(np.float32)), out=out, **shared
    )
    return gpu.download(out)
