"""Tiled matrix product. The grid is (batch, M tiles, N tiles, K tiles), and a float32 tile in VMEM sums over K."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from goldref.kernels.shapes import matmul_shape
from goldref.kernels.tpu import products
from goldref.kernels.tpu.target import SCALARS, Array, Grid, Ref, Target, program, staged


def accumulate(total: Ref, term: Array, step: Array) -> None:
    """Add to a running sum, which step 0 starts afresh over whatever the buffer held."""
    total[...] = jnp.where(step == 0, 0.0, total[...]) + term


@program
def multiply(
    target: Target,
    grid: Grid,
    strides: Array,
    a: Array,
    b: Array,
    blend: tuple[Array, Array] | None = None,
    *,
    tiles: tuple[int, int, int],
    product: products.Product,
    out_shape: tuple[int, int],
) -> Array:
    """a @ b for stacked matrices or, with blend = ([alpha, beta], c), alpha a @ b + beta c.

    `strides` holds the row tiles from one matrix to the next in a, b and the result; 0 broadcasts.
    """
    tile_m, tile_n, tile_k = tiles

    def body(_strides: Ref, a: Ref, b: Ref, blend: Any, out: Ref, total: Ref, *workspace: Ref) -> None:
        step = pl.program_id(3)
        accumulate(total, product(a, b, *workspace), step)

        @pl.when(step == pl.num_programs(3) - 1)
        def _() -> None:
            result = total[...]
            if blend:
                weights, c = blend
                result = weights[0] * result + weights[1] * c[...].astype(jnp.float32)
            out[...] = result.astype(out.dtype)

    a_spec = pl.BlockSpec((tile_m, tile_k), lambda batch, i, j, k, strides: (batch * strides[0] + i, k))
    if product is products.mxu_transposed:
        b_spec = pl.BlockSpec((tile_n, tile_k), lambda batch, i, j, k, strides: (batch * strides[1] + j, k))
    else:
        b_spec = pl.BlockSpec((tile_k, tile_n), lambda batch, i, j, k, strides: (batch * strides[1] + k, j))
    out_spec = pl.BlockSpec((tile_m, tile_n), lambda batch, i, j, k, strides: (batch * strides[2] + i, j))
    workspace = [pltpu.VMEM((tile_k, tile_m), jnp.float32)] if product is products.vpu else []
    return target.launch(
        body,
        grid,
        sequential=1,
        in_specs=[a_spec, b_spec, (SCALARS, out_spec) if blend else None],
        out_specs=out_spec,
        out_shape=jax.ShapeDtypeStruct(out_shape, a.dtype),
        scratch_shapes=[pltpu.VMEM((tile_m, tile_n), jnp.float32), *workspace],
    )(strides, a, b, blend)


@staged("product")
def matmul_with(target: Target, a: Array, b: Array, *, product: products.Product) -> Array:
    batch, m, n, k = matmul_shape(a, b)
    largest = 256 if product is products.vpu else 2048 // a.dtype.itemsize
    tile_m, tile_n, tile_k = target.tile(m, largest), target.tile(n, largest), target.tile(k, min(largest, 512))
    count, steps_m, steps_n, steps_k = math.prod(batch), pl.cdiv(m, tile_m), pl.cdiv(n, tile_n), pl.cdiv(k, tile_k)
    columns = target.capacity(n, tile_n)

    def operand(x: Array, tile: int, columns: int) -> tuple[Array, int]:
        if math.prod(x.shape[:-2]) == 1:
            return target.stack(x, tile, columns), 0
        each = target.xp.broadcast_to(x, (*batch, *x.shape[-2:]))
        return target.stack(each, tile, columns), pl.cdiv(x.shape[-2], tile)

    a, a_stride = operand(a, tile_m, target.capacity(k, tile_k))
    b, b_stride = operand(b, tile_k, columns)
    out = multiply(
        target,
        (count, steps_m, steps_n, steps_k),
        target.xp.array([a_stride, b_stride, steps_m], jnp.int32),
        a,
        b,
        tiles=(tile_m, tile_n, tile_k),
        product=product,
        out_shape=(target.capacity(count * steps_m * tile_m, tile_m), columns),
    )
    return target.unstack(out, tile_m, (*batch, m, n))


def matmul(target: Target, a: Array, b: Array) -> Array:
    """a @ b with float32 sums. Float32 operands keep all their bits."""
    return matmul_with(target, a, b, product=products.vpu if a.dtype == jnp.float32 else products.mxu)


def matmul_in_passes(target: Target, preset: str, a: Array, b: Array) -> Array:
    """a @ b for float32 operands, in the 1, 3 or 6 bfloat16 passes that `preset` names."""
    return matmul_with(target, a, b, product=products.BFLOAT16_PASSES[preset])
