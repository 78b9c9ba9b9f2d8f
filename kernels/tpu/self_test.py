"""One small kernel that uses each primitive that the others rely on, with answers that are exact."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from goldref.kernels.backend import SelfTestError
from goldref.kernels.tpu.products import dot
from goldref.kernels.tpu.target import LANES, Array, Grid, Ref, Target, program, staged

#: Past 65,535, where a loop counter of 16 bits would stop.
ITERATIONS = 70_000
STEPS = 3
#: Halfway between two bfloat16 numbers, of which the upper is the even one.
TIE = 1 + 3 * 2.0**-8
EXPECTED = {
    "rounding to bfloat16": 1 + 2.0**-6,
    "a sum of rounded terms": LANES * (1 + 2.0**-6) ** 2,
    "a bfloat16 product with float32 sums": LANES * (1 + 2.0**-7) ** 2,
    "a float32 product": TIE + 2.0**-23,
    "a long loop": ITERATIONS,
    "scratch memory kept between grid steps": STEPS,
}


def _probe_tile(iterations: Ref, ties: Ref, halves: Ref, out: Ref, visits: Ref) -> None:
    visits[...] = jnp.where(pl.program_id(0) == 0, 0.0, visits[...]) + 1
    first_row = lax.broadcasted_iota(jnp.int32, ties.shape, 0) == 0
    results = [
        ties[...].astype(jnp.bfloat16).astype(jnp.float32),
        jnp.sum(jnp.square((-ties[...]).astype(jnp.bfloat16).astype(jnp.float32)), axis=0, keepdims=True),
        dot(halves[...], halves[...]),
        dot(ties[...] + 2.0**-23, jnp.where(first_row, 1.0, 0.0)),
        lax.fori_loop(0, iterations[0], lambda _, count: count + 1, jnp.zeros((1, LANES), jnp.float32)),
        visits[...],
    ]
    for row, result in enumerate(results):
        out[row : row + 1, :] = result[:1]


@program
def _launch(target: Target, grid: Grid, *arrays: Array) -> Array:
    return target.launch(
        _probe_tile,
        grid,
        sequential=1,
        out_shape=jax.ShapeDtypeStruct((len(EXPECTED), LANES), jnp.float32),
        scratch_shapes=[pltpu.VMEM((1, LANES), jnp.float32)],
    )(*arrays)


@staged()
def probe(target: Target) -> Array:
    """A row for each entry of EXPECTED."""
    xp, square = target.xp, (LANES, LANES)
    ties, halves = xp.full(square, TIE, jnp.float32), xp.full(square, 1 + 2.0**-7, jnp.bfloat16)
    return _launch(target, (STEPS,), xp.array([ITERATIONS], jnp.int32), ties, halves)


def check_primitives(target: Target) -> None:
    wrong = [
        f"{name} gave {row[row != expected][0]}, not {expected}"
        for (name, expected), row in zip(EXPECTED.items(), np.asarray(probe(target)), strict=True)
        if (row != expected).any()
    ]
    if wrong:
        where = "Pallas's interpreter" if target.interpret else "The TPU"
        raise SelfTestError(f"{where} failed its self-test with JAX {jax.__version__}: {'; '.join(wrong)}.")
