"""Routed mixture of experts in four launches: route, gate and up with SwiGLU, down, and the weighted sum.

Between them the host sorts the routed rows by expert, so that each tile of rows belongs to one expert.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from goldref.kernels.shapes import moe_shape
from goldref.kernels.tpu.elementary import exp, silu
from goldref.kernels.tpu.matmul import accumulate
from goldref.kernels.tpu.products import mxu_transposed
from goldref.kernels.tpu.target import LANES, Array, Grid, Ref, Target, program, round_up, staged

ROWS = 128


def _route_tile(sizes: Ref, logits_ref: Ref, experts_out: Ref, weights_out: Ref) -> None:
    """Column r of the outputs is each token's r-th choice. Of equal logits, the lowest expert comes first."""
    count, top_k, renormalize = sizes[0], sizes[1], sizes[2]
    lane = lax.broadcasted_iota(jnp.int32, logits_ref.shape, 1)
    logits = jnp.where(lane < count, logits_ref[...], -jnp.inf)
    experts_out[...] = jnp.zeros_like(experts_out)
    weights_out[...] = jnp.full_like(weights_out, -jnp.inf)

    def choose(rank: Array, unchosen: Array) -> Array:
        # `unchosen` holds each expert's number until it is taken, and `count` or more after.
        best = jnp.max(jnp.where(unchosen < count, logits, -jnp.inf), axis=1, keepdims=True)
        expert = jnp.min(jnp.where(logits < best, count, unchosen), axis=1, keepdims=True)
        experts_out[...] = jnp.where(lane == rank, expert, experts_out[...])
        weights_out[...] = jnp.where(lane == rank, best, weights_out[...])
        return jnp.where(lane == expert, count, unchosen)

    lax.fori_loop(0, top_k, choose, lane)
    peak, chosen = jnp.max(logits, axis=1, keepdims=True), weights_out[...]
    total = jnp.sum(exp(jnp.where(renormalize == 1, chosen, logits) - peak), axis=1, keepdims=True)
    weights_out[...] = exp(chosen - peak) / total


@program
def _route(target: Target, grid: Grid, sizes: Array, logits: Array) -> tuple[Array, Array]:
    spec = pl.BlockSpec((ROWS, logits.shape[1]), lambda i, sizes: (i, 0))
    shapes = tuple(jax.ShapeDtypeStruct(logits.shape, dtype) for dtype in (jnp.int32, jnp.float32))
    launch = target.launch(_route_tile, grid, sequential=0, in_specs=[spec], out_specs=(spec, spec), out_shape=shapes)
    return launch(sizes, logits)


def _project_tile(_first_tiles: Ref, x: Ref, weights: list[Ref], out: Ref, totals: list[Ref]) -> None:
    """x w^T for one matrix of weights; for two, silu(x gate^T) * (x up^T), with both factors still in float32."""
    step = pl.program_id(2)
    for weight, total in zip(weights, totals, strict=True):
        accumulate(total, mxu_transposed(x, weight), step)

    @pl.when(step == pl.num_programs(2) - 1)
    def _() -> None:
        result = totals[0][...] if len(totals) == 1 else silu(totals[0][...]) * totals[1][...]
        out[...] = result.astype(out.dtype)


@program
def _project(
    target: Target,
    grid: Grid,
    first_tiles: Array,
    x: Array,
    weights: list[Array],
    *,
    tiles: tuple[int, int],
    width: int,
    dtype: Any,
) -> Array:
    """The grouped product. `first_tiles` holds, per tile of rows, where its expert starts in the stacked weights."""
    tile_out, tile_in = tiles
    weight_spec = pl.BlockSpec(tiles, lambda j, i, k, first_tiles: (first_tiles[i] + j, k))
    return target.launch(
        _project_tile,
        grid,
        sequential=2,  # The number of row tiles is known only at run time, so cores cannot share that axis out.
        in_specs=[pl.BlockSpec((ROWS, tile_in), lambda j, i, k, _: (i, k)), [weight_spec] * len(weights)],
        out_specs=pl.BlockSpec((ROWS, tile_out), lambda j, i, k, _: (i, j)),
        out_shape=jax.ShapeDtypeStruct((len(x), width), dtype),
        scratch_shapes=[[pltpu.VMEM((ROWS, tile_out), jnp.float32)] * len(weights)],
    )(first_tiles, x, weights)


def _combine_tile(_strides: Ref, weights: Ref, results: Ref, out: Ref, total: Ref) -> None:
    rank = pl.program_id(2)
    lane = lax.broadcasted_iota(jnp.int32, weights.shape, 1)
    weight = jnp.sum(jnp.where(lane == rank, weights[...], 0.0), axis=1, keepdims=True)
    accumulate(total, weight * results[...], rank)
    out[...] = total[...].astype(out.dtype)


@program
def _combine(
    target: Target, grid: Grid, strides: Array, weights: Array, results: Array, *, tile: int, dtype: Any
) -> Array:
    return target.launch(
        _combine_tile,
        grid,
        sequential=1,
        in_specs=[
            pl.BlockSpec((ROWS, weights.shape[1]), lambda i, j, rank, strides: (i, 0)),
            pl.BlockSpec((ROWS, tile), lambda i, j, rank, strides: (rank * strides[0] + i, j)),
        ],
        out_specs=pl.BlockSpec((ROWS, tile), lambda i, j, rank, strides: (i, j)),
        out_shape=jax.ShapeDtypeStruct((len(weights), results.shape[1]), dtype),
        scratch_shapes=[pltpu.VMEM((ROWS, tile), jnp.float32)],
    )(strides, weights, results)


class Groups(NamedTuple):
    """Per tile, its expert; per slot of a tile, the choice it holds; per choice, its slot; and the tiles in use."""

    experts: Array
    choices: Array
    slots: Array
    tiles: Array


def _group(xp: Any, chosen: Array, experts: int) -> Groups:
    """Give each expert whole tiles. A spare slot repeats some other row, and its result is never read."""
    busy = min(experts, len(chosen))
    most_tiles = busy + (len(chosen) - busy) // ROWS
    order = xp.argsort(chosen, stable=True)
    bounds = xp.searchsorted(chosen[order], xp.arange(experts + 1))
    tiles = (xp.diff(bounds) + ROWS - 1) // ROWS
    ends = xp.cumsum(tiles)
    gaps = (ends - tiles) * ROWS - bounds[:-1]
    owners = xp.minimum(xp.searchsorted(ends, xp.arange(most_tiles), side="right"), experts - 1)
    positions = xp.arange(most_tiles * ROWS) - xp.repeat(gaps[owners], ROWS)
    choices = order[xp.minimum(positions, len(chosen) - 1)]
    return Groups(owners.astype(jnp.int32), choices, xp.argsort(order) + gaps[chosen], ends[-1])


@staged("top_k", "renormalize")
def moe(
    target: Target,
    x: Array,
    router_logits: Array,
    w_gate: Array,
    w_up: Array,
    w_down: Array,
    *,
    top_k: int,
    renormalize: bool = True,
) -> Array:
    """The sum of weight * w_down (silu(w_gate x) * (w_up x)). Only the SwiGLU's result is rounded to x's dtype."""
    xp = target.xp
    tokens, experts, hidden, intermediate = moe_shape(x, router_logits, w_gate, w_up, w_down, top_k)
    tile_h, tile_i, token_tiles = target.tile(hidden, 1024), target.tile(intermediate, 512), pl.cdiv(tokens, ROWS)
    steps_h, steps_i = pl.cdiv(hidden, tile_h), pl.cdiv(intermediate, tile_i)
    width_h, width_i = target.capacity(hidden, tile_h, (1, 4)), target.capacity(intermediate, tile_i, (1, 4))

    logits = target.stack(router_logits.astype(jnp.float32), ROWS, round_up(experts, LANES))
    chosen, weights = _route(target, (token_tiles,), xp.array([experts, top_k, renormalize], jnp.int32), logits)
    groups = _group(xp, target.unstack(chosen, ROWS, (tokens, top_k)).ravel(), experts)

    stack = partial(target.stack, shared_rows=max(len(groups.choices), experts * steps_i * tile_i))
    activations = _project(
        target,
        (steps_i, groups.tiles, steps_h),
        target.table(groups.experts * steps_i),
        stack(x[groups.choices // top_k], ROWS, width_h),
        [stack(w_gate, tile_i, width_h), stack(w_up, tile_i, width_h)],
        tiles=(tile_i, tile_h),
        width=width_i,
        dtype=x.dtype,
    )
    results = _project(
        target,
        (steps_h, groups.tiles, steps_i),
        target.table(groups.experts * steps_h),
        activations,
        [target.stack(w_down, tile_h, width_i, len(activations))],
        tiles=(tile_h, tile_i),
        width=width_h,
        dtype=jnp.float32,
    )
    by_rank = target.stack(xp.asarray(results)[groups.slots.reshape(tokens, top_k).T], ROWS, width_h, top_k * tokens)
    strides = xp.array([token_tiles], jnp.int32)
    out = _combine(target, (token_tiles, steps_h, top_k), strides, weights, by_rank, tile=tile_h, dtype=x.dtype)
    return target.unstack(out, ROWS, (tokens, hidden))
