"""Flash attention. The grid is (B, Hkv, heads per group, query tiles, key tiles); the softmax runs along the last."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from goldref.kernels.shapes import SdpaShape, sdpa_shape
from goldref.kernels.tpu import elementary
from goldref.kernels.tpu.products import dot
from goldref.kernels.tpu.target import LANES, SCALARS, Array, Grid, Ref, Target, program, round_up, staged

# The scalars. Query i sees key j < KEYS when LOWEST <= j - i <= HIGHEST, which covers `causal` and `window` alike.
KEYS, LOWEST, HIGHEST, KEY_HEADS, GROUP, QUERY_TILES, KEY_TILES, MASK_STRIDES = range(8)


class Softmax(NamedTuple):
    """Per query: the largest score so far, and the sums of exp(score - peak) and of that times v."""

    peak: Ref
    total: Ref
    weighted: Ref


def _attend_tile(
    sizes: Ref, factors: Ref, sinks: Ref, q: Ref, k: Ref, v: Ref, mask: Ref, out: Ref, softmax: Softmax, *, capped: bool
) -> None:
    tile_q, tile_k = q.shape[0], k.shape[0]
    head, step = pl.program_id(1) * sizes[GROUP] + pl.program_id(2), pl.program_id(4)
    first_query, first_key = pl.program_id(3) * tile_q, step * tile_k
    # Weights that are about to be rounded to bfloat16 can take the chip's faster exp.
    exp = elementary.exp if q.dtype == jnp.float32 else jnp.exp

    @pl.when(step == 0)
    def _() -> None:
        # A sink is a first key with no value. Without one it is -inf, and the first real score wipes out its 1.
        softmax.peak[...] = jnp.full_like(softmax.peak, sinks[head])
        softmax.total[...] = jnp.ones_like(softmax.total)
        softmax.weighted[...] = jnp.zeros_like(softmax.weighted)

    corner = first_key - first_query

    @pl.when((corner + tile_k > sizes[LOWEST]) & (corner - tile_q < sizes[HIGHEST]))
    def _() -> None:
        scores = dot(q[...], k[...], (1, 1)) * factors[0]
        if capped:
            scores = factors[1] * elementary.tanh(scores / factors[1])
        key = first_key + lax.broadcasted_iota(jnp.int32, scores.shape, 1)
        distance = key - first_query - lax.broadcasted_iota(jnp.int32, scores.shape, 0)
        visible = (key < sizes[KEYS]) & (distance >= sizes[LOWEST]) & (distance <= sizes[HIGHEST])
        if mask is not None:
            bias = mask[...].astype(jnp.float32)
            scores, visible = scores + bias, visible & (bias != -jnp.inf)
        scores = jnp.where(visible, scores, -jnp.inf)

        peak = jnp.maximum(softmax.peak[...], jnp.max(scores, axis=1, keepdims=True))
        shift = jnp.where(peak == -jnp.inf, 0.0, peak)  # A row that has seen no key yet must not compute inf - inf.
        weights, rescale = exp(scores - shift), elementary.exp(softmax.peak[...] - shift)
        softmax.peak[...] = peak
        softmax.total[...] = rescale * softmax.total[...] + jnp.sum(weights, axis=1, keepdims=True)
        softmax.weighted[...] = rescale * softmax.weighted[...] + dot(weights.astype(v.dtype), v[...])

    @pl.when(step == pl.num_programs(4) - 1)
    def _() -> None:
        total = softmax.total[...]
        out[...] = (softmax.weighted[...] / jnp.where(total == 0, 1.0, total)).astype(out.dtype)


@program
def _attend(target: Target, grid: Grid, sizes: Array, *arrays: Array, tiles: tuple[int, int], capped: bool) -> Array:
    tile_q, tile_k = tiles
    _, _, q, _, v, mask = arrays

    def nearest_visible(i: Array, j: Array, sizes: Ref) -> Array:
        # Skipped steps name the tile of a step that is not, which spares their copies from memory.
        first, last = i * tile_q + sizes[LOWEST], (i + 1) * tile_q - 1 + sizes[HIGHEST]
        return lax.div(jnp.clip(jnp.clip(j * tile_k, first, last), 0, sizes[KEYS] - 1), tile_k)

    def query_tile(batch: Array, key_head: Array, member: Array, i: Array, _j: Array, sizes: Ref) -> tuple[Array, int]:
        return ((batch * sizes[KEY_HEADS] + key_head) * sizes[GROUP] + member) * sizes[QUERY_TILES] + i, 0

    def key_tile(batch: Array, key_head: Array, _member: Array, i: Array, j: Array, sizes: Ref) -> tuple[Array, int]:
        return (batch * sizes[KEY_HEADS] + key_head) * sizes[KEY_TILES] + nearest_visible(i, j, sizes), 0

    def mask_tile(batch: Array, key_head: Array, member: Array, i: Array, j: Array, sizes: Ref) -> tuple[Array, int]:
        position = (batch, key_head * sizes[GROUP] + member, nearest_visible(i, j, sizes), i)
        return sum(index * sizes[MASK_STRIDES + axis] for axis, index in enumerate(position)), 0

    column = pltpu.VMEM((tile_q, 1), jnp.float32)
    return target.launch(
        partial(_attend_tile, capped=capped),
        grid,
        sequential=1,
        in_specs=[
            SCALARS,
            SCALARS,
            pl.BlockSpec((tile_q, q.shape[1]), query_tile),
            pl.BlockSpec((tile_k, q.shape[1]), key_tile),
            pl.BlockSpec((tile_k, v.shape[1]), key_tile),
            None if mask is None else pl.BlockSpec(tiles, mask_tile),
        ],
        out_specs=pl.BlockSpec((tile_q, v.shape[1]), query_tile),
        out_shape=jax.ShapeDtypeStruct((len(q), v.shape[1]), q.dtype),
        scratch_shapes=[Softmax(column, column, pltpu.VMEM((tile_q, v.shape[1]), jnp.float32))],
    )(sizes, *arrays)


def _mask_strips(xp: Any, mask: Array, shape: SdpaShape, tile_q: int, tile_k: int) -> tuple[Array, list[int]]:
    """An additive mask as [B, Hq, key tiles, Lq, tile_k], with the strides of the first four axes in tiles.

    An axis that the mask broadcasts over is stored for one tile only, and has stride 0.
    """
    scores = (shape.batch, shape.query_heads, shape.queries, shape.keys)
    if mask.ndim > 4 or any(size not in (1, full) for size, full in zip(mask.shape[::-1], scores[::-1], strict=False)):
        raise ValueError(f"mask has shape {mask.shape}, which does not broadcast to [B, Hq, Lq, Lk] = {scores}")
    if mask.dtype == bool:
        mask = xp.where(mask, 0, -xp.inf).astype(jnp.bfloat16)
    batch, heads, rows, columns = (1,) * (4 - mask.ndim) + mask.shape
    rows, columns = (tile_q if rows == 1 else rows), (tile_k if columns == 1 else columns)
    mask = xp.broadcast_to(mask, (batch, heads, rows, columns))
    mask = xp.pad(mask, ((0, 0), (0, 0), (0, 0), (0, -columns % tile_k)))
    strips = mask.reshape(batch, heads, rows, -1, tile_k).swapaxes(2, 3)
    down, across = pl.cdiv(rows, tile_q), pl.cdiv(columns, tile_k)
    extents, strides = (batch, heads, across, down), (heads * across * down, across * down, down, 1)
    return strips, [stride * (extent > 1) for extent, stride in zip(extents, strides, strict=True)]


@staged("causal", "window")
def sdpa(
    target: Target,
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
    """softmax(scale q k^T) v. Scores and sums are float32; the weights are rounded to v's dtype for their product."""
    xp, shape = target.xp, sdpa_shape(q, k, v)
    batch, query_heads, key_heads, queries, keys, head_dim, value_dim = shape
    if sinks is not None and sinks.shape != (query_heads,):
        raise ValueError(f"sinks has shape {sinks.shape}; expected [Hq] with Hq = {query_heads}")
    tile_q, tile_k = target.tile(queries, 512), target.tile(keys, 512)
    group, query_tiles, key_tiles = query_heads // key_heads, pl.cdiv(queries, tile_q), pl.cdiv(keys, tile_k)
    left, right = window or (keys, queries)
    lowest, highest = keys - queries - min(left, keys), keys - queries + (0 if causal else min(right, queries))

    longest = batch * max(query_heads * query_tiles * tile_q, key_heads * key_tiles * tile_k)
    stack = partial(target.stack, shared_rows=longest)
    mask_strides = [0] * 4
    if mask is not None:
        strips, mask_strides = _mask_strips(xp, mask, shape, tile_q, tile_k)
        mask = stack(strips.astype(q.dtype) if mask.dtype == bool else strips, tile_q, tile_k)
    out = _attend(
        target,
        (batch, key_heads, group, query_tiles, key_tiles),
        xp.array([keys, lowest, highest, key_heads, group, query_tiles, key_tiles, *mask_strides], jnp.int32),
        xp.array([scale, 1 if softcap is None else softcap], jnp.float32),
        target.table(xp.full(query_heads, -xp.inf, jnp.float32) if sinks is None else sinks.astype(jnp.float32)),
        stack(q, tile_q, round_up(head_dim, LANES)),
        stack(k, tile_k, round_up(head_dim, LANES)),
        stack(v, tile_k, round_up(value_dim, LANES)),
        mask,
        tiles=(tile_q, tile_k),
        capped=softcap is not None,
    )
    return target.unstack(out, tile_q, (batch, query_heads, queries, value_dim))
