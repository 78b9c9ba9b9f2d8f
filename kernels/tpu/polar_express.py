"""PolarExpress: one kernel normalises, and each step is three calls of the tiled matmul."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from goldref.kernels.shapes import polar_shape
from goldref.kernels.tpu import products
from goldref.kernels.tpu.elementary import exponent_of, power_of_two
from goldref.kernels.tpu.matmul import multiply
from goldref.kernels.tpu.target import SCALARS, Array, Grid, Ref, Target, program, staged

SWEEPS = FIND_PEAK, SUM_SQUARES, DIVIDE = range(3)


def _normalize_tile(_strides: Ref, factors: Ref, x_ref: Ref, out: Ref, peak: Ref, squares: Ref) -> None:
    """Three sweeps over a matrix. The norm is taken in units of its largest entry, so no square leaves the range."""
    sweep = pl.program_id(1)

    @pl.when((sweep == FIND_PEAK) & (pl.program_id(2) == 0) & (pl.program_id(3) == 0))
    def _() -> None:
        peak[...] = jnp.zeros_like(peak)
        squares[...] = jnp.zeros_like(squares)

    x = x_ref[...].astype(jnp.float32)
    # A power of two, so that scaling by it rounds nothing.
    unit = power_of_two(-jnp.minimum(exponent_of(peak[...]), 126))

    @pl.when(sweep == FIND_PEAK)
    def _() -> None:
        peak[...] = jnp.maximum(peak[...], jnp.max(jnp.abs(x), keepdims=True))

    @pl.when(sweep == SUM_SQUARES)
    def _() -> None:
        squares[...] += jnp.sum(jnp.square(x * unit), axis=0, keepdims=True)

    @pl.when(sweep == DIVIDE)
    def _() -> None:
        norm_scale, eps = factors[0], factors[1]
        divisor = norm_scale * jnp.sqrt(jnp.sum(squares[...], axis=1, keepdims=True)) + eps * unit
        out[...] = (x * unit / jnp.where(divisor == 0, 1.0, divisor)).astype(out.dtype)


@program
def _normalize(
    target: Target, grid: Grid, strides: Array, factors: Array, x: Array, *, tiles: tuple[int, int]
) -> Array:
    def written(batch: Array, sweep: Array, i: Array, j: Array, strides: Ref) -> tuple[Array, Array]:
        # A tile goes back to memory when the index moves on, so the index rests until the last sweep.
        return batch * strides[0] + jnp.where(sweep == DIVIDE, i, 0), jnp.where(sweep == DIVIDE, j, 0)

    return target.launch(
        _normalize_tile,
        grid,
        sequential=3,
        in_specs=[SCALARS, pl.BlockSpec(tiles, lambda batch, sweep, i, j, strides: (batch * strides[0] + i, j))],
        out_specs=pl.BlockSpec(tiles, written),
        out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype),
        scratch_shapes=[pltpu.VMEM((1, tiles[1]), jnp.float32)] * 2,
    )(strides, factors, x)


@staged()
def polar_express(
    target: Target, x: Array, *, coefficients: Sequence[Sequence[float]], norm_scale: float, eps: float
) -> Array:
    """X <- a X + (b A + c A^2) X with A = X X^T, on the wide orientation. X, A and the bracket keep x's dtype."""
    batch, rows, columns = polar_shape(x)
    tall = rows > columns
    m, n = sorted((rows, columns))
    tile_m, tile_n = target.tile(m, 512), target.tile(n, 512)
    count, steps_m, steps_n = math.prod(batch), pl.cdiv(m, tile_m), pl.cdiv(n, tile_n)
    strides = target.xp.full(3, steps_m, jnp.int32)
    pair = partial(target.xp.array, dtype=jnp.float32)

    x = target.stack(x.mT if tall else x, tile_m, target.capacity(n, tile_n))
    sweeps = (count, len(SWEEPS), steps_m, steps_n)
    x = _normalize(target, sweeps, strides, pair([norm_scale, eps]), x, tiles=(tile_m, tile_n))

    def times(tile_j: int, j: int, tile_k: int, k: int, product: products.Product = products.mxu) -> partial[Array]:
        """The launch for a product with j columns, summed over k."""
        grid = (count, steps_m, pl.cdiv(j, tile_j), pl.cdiv(k, tile_k))
        shape = (len(x), target.capacity(j, tile_j))
        return partial(
            multiply, target, grid, strides, tiles=(tile_m, tile_j, tile_k), product=product, out_shape=shape
        )

    for a, b, c in coefficients:
        gram = times(tile_m, m, tile_n, n, products.mxu_transposed)(x, x)
        bracket = times(tile_m, m, tile_m, m)(gram, gram, (pair([c, b]), gram))
        x = times(tile_n, n, tile_m, m)(bracket, x, (pair([1, a]), x))
    x = target.unstack(x, tile_m, (*batch, m, n))
    return x.mT if tall else x
