"""The Gated DeltaNet layer's conv, gates and gated norm: one Pallas program over tiles, with three bodies."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from goldref.kernels.gdn_layer import Layer, Parts, compose
from goldref.kernels.tpu.delta_forms import chunked, recurrent
from goldref.kernels.tpu.delta_rule import delta_rule
from goldref.kernels.tpu.elementary import exp, silu
from goldref.kernels.tpu.matmul import matmul
from goldref.kernels.tpu.target import LANES, Array, Grid, Ref, Target, program, round_up, staged

#: Takes a float32 tile of each matrix, and the matching [1, columns] of each vector. Returns tiles.
Body: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], tuple[Array, ...]]

LARGEST_TILE = 512


def _conv_tile(windows: Sequence[Array], taps: Sequence[Array]) -> tuple[Array, ...]:
    return (silu(sum(window * tap for window, tap in zip(windows, taps, strict=True))),)


def _log1p(x: Array) -> Array:
    """log(1 + x) for 0 <= x <= 1, as the series of 2 atanh(x / (2 + x))."""
    ratio, series = x / (2 + x), 0.0
    for degree in range(15, 0, -2):
        series = series * (ratio * ratio) + 2 / degree
    return ratio * series


def _gates_tile(projections: Sequence[Array], per_head: Sequence[Array]) -> tuple[Array, ...]:
    (b, a), (a_log, dt_bias) = projections, per_head
    step, small, rate = a + dt_bias, exp(-jnp.abs(b)), exp(-jnp.abs(a_log))
    softplus = jnp.maximum(step, 0) + _log1p(exp(-jnp.abs(step)))
    return -jnp.where(a_log < 0, rate, 1 / rate) * softplus, jnp.where(b < 0, small, 1.0) / (1 + small)


def _gated_norm_tile(heads: Sequence[Array], vectors: Sequence[Array]) -> tuple[Array, ...]:
    (o, z), (w, width, eps) = heads, vectors
    return (o / jnp.sqrt(jnp.sum(o * o, axis=1, keepdims=True) / width + eps) * w * silu(z),)


@program
def _over_tiles(
    target: Target,
    grid: Grid,
    matrices: Sequence[Array],
    vectors: Array,
    *,
    body: Body,
    tile: tuple[int, int],
    dtypes: tuple[Any, ...],
) -> Sequence[Array]:
    def kernel(matrices: Sequence[Ref], vectors: Ref, *outs: Ref) -> None:
        rows = [vectors[i : i + 1, :] for i in range(vectors.shape[0])]
        for out, result in zip(outs, body([x[...].astype(jnp.float32) for x in matrices], rows), strict=True):
            out[...] = result.astype(out.dtype)

    tiles = pl.BlockSpec(tile, lambda i, j: (i, j))
    return target.launch(
        kernel,
        grid,
        sequential=0,
        tables=0,
        in_specs=[[tiles] * len(matrices), pl.BlockSpec((len(vectors), tile[1]), lambda i, j: (0, j))],
        out_specs=[tiles] * len(dtypes),
        out_shape=[jax.ShapeDtypeStruct(matrices[0].shape, dtype) for dtype in dtypes],
    )(matrices, vectors)


def _apply(
    target: Target,
    body: Body,
    matrices: Sequence[Array],
    vectors: Sequence[Array],
    *dtypes: Any,
    whole_rows: bool = False,
) -> list[Array]:
    """`body` over matrices of one shape, with vectors as long as their rows."""
    rows, columns = matrices[0].shape
    height = target.tile(rows, LANES if whole_rows else LARGEST_TILE)
    width = round_up(columns, LANES) if whole_rows else target.tile(columns, LARGEST_TILE)
    capacity = width if whole_rows else target.capacity(columns, width)
    table = target.xp.stack([vector.astype(jnp.float32) for vector in vectors])
    outs = _over_tiles(
        target,
        (pl.cdiv(rows, height), pl.cdiv(columns, width)),
        [target.stack(x, height, capacity) for x in matrices],
        target.xp.pad(table, ((0, 0), (0, capacity - columns))),
        body=body,
        tile=(height, width),
        dtypes=dtypes,
    )
    return [target.unstack(out, height, (rows, columns)) for out in outs]


@staged()
def conv(target: Target, rows: Array, sources: Array, w: Array) -> Array:
    return _apply(target, _conv_tile, [rows[source] for source in sources.T], list(w.T), rows.dtype)[0]


@staged()
def gates(target: Target, b: Array, a: Array, a_log: Array, dt_bias: Array) -> list[Array]:
    return _apply(target, _gates_tile, [b, a], [a_log, dt_bias], jnp.float32, jnp.float32)


@staged()
def gated_norm(target: Target, o: Array, z: Array, w: Array, eps: float) -> Array:
    heads = [x.reshape(-1, len(w)) for x in (o, z)]
    vectors = [w, *(target.xp.full(len(w), x, jnp.float32) for x in (len(w), eps))]
    return _apply(target, _gated_norm_tile, heads, vectors, o.dtype, whole_rows=True)[0].reshape(o.shape)


def layer_for(target: Target) -> Layer:
    def in_xp(tree: Any) -> Any:
        return jax.tree.map(lambda x: target.xp.asarray(x) if isinstance(x, jax.Array) else x, tree)

    def part(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arrays, **options: in_xp(function(target, *arrays, **options))

    rules = partial(part(delta_rule), chunked), partial(part(delta_rule), recurrent)
    layer = compose(Parts(part(matmul), *rules, part(conv), part(gates), part(gated_norm), target.xp.concatenate))

    @wraps(layer)
    def gdn_layer(*arrays: Array, **options: Any) -> Any:
        # Under emulation the data moves in NumPy, since JAX would compile every slice of every shape.
        return tuple(map(jnp.asarray, layer(*in_xp(arrays), **in_xp(options))))

    return gdn_layer
