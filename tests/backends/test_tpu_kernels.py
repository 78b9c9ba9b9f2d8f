"""Every Pallas kernel, lowered to Mosaic, and run with its memory accesses checked.

Both go through the host code that a TPU uses, which the suite's emulated runs do not.
"""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

jax = pytest.importorskip("jax")

# ruff: noqa: E402

import jax.numpy as jnp
from jax._src.pallas.mosaic.interpret import interpret_pallas_call  # Holds the only record of a race.
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.extend.core import jaxprs_in_params

from goldref.kernels.tpu import elementary
from goldref.kernels.tpu.backend import TpuBackend
from goldref.kernels.tpu.catalog import kernels_for
from goldref.kernels.tpu.target import EMULATOR, LANES, TPU, Target
from tests.backends.tpu_examples import EXTREME, RAGGED, pairings

#: Two cores share out the parallel axes, in a shuffled order, over memory that starts as NaN.
CHECKS = pltpu.InterpretParams(detect_races=True, out_of_bounds_reads="raise", num_cores_or_threads=2, random_seed=1)
CHECKED = Target(interpret=CHECKS, largest_tile=LANES)
LOWERED = pairings(kernels_for(TPU), RAGGED + EXTREME)
RUN = pairings(kernels_for(CHECKED), RAGGED)


@pytest.fixture(autouse=True)
def _on_the_cpu():
    TpuBackend().open(emulate=True)


@pytest.fixture
def races(monkeypatch):
    """The race detector of each launch. The interpreter itself keeps only the last."""
    detectors, create = [], interpret_pallas_call.RaceDetectionState

    def record(*arguments, **keywords):
        detectors.append(create(*arguments, **keywords))
        return detectors[-1]

    monkeypatch.setattr(interpret_pallas_call, "RaceDetectionState", record)
    yield detectors
    pltpu.reset_tpu_interpret_mode_state()


def lower(function, *specs):
    return jax.export.export(function, platforms=["tpu"])(*specs).mlir_module()


def copy_tiles(target, read, write, tile=(8, LANES)):
    def body(_table, x, out):
        out[...] = x[...]

    x = jnp.ones((16, 2 * LANES))
    specs = {"in_specs": [pl.BlockSpec(tile, read)], "out_specs": pl.BlockSpec(tile, write)}
    return target.launch(body, (2,), sequential=0, out_shape=x, **specs)(jnp.zeros(1, jnp.int32), x)


def own_tile(i, _table):
    return i, 0


@pytest.mark.parametrize("name", LOWERED)
def test_lowers_to_mosaic(name):
    kernel, dtype, example = LOWERED[name]
    assert "tpu_custom_call" in lower(example.jitted(kernel.function), example.specs(dtype))


def dots(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from dots(inner)


def test_every_float32_dot_asks_for_full_precision():
    """The emulator rounds the operands of a direct `lax.dot_general` as a TPU does, but not those of `@`."""
    calls = pairings(kernels_for(TPU), RAGGED).values()
    traced = (example.jitted(kernel.function).trace(example.specs(dtype)) for kernel, dtype, example in calls)
    found = [dot for call in traced for dot in dots(call.jaxpr.jaxpr) if dot.invars[0].aval.dtype == jnp.float32]
    assert {dot.params["precision"] for dot in found} == {(jax.lax.Precision.HIGHEST,) * 2}


def test_lowering_rejects_a_bad_tile():
    with pytest.raises(ValueError, match="divisible by 8 and 128"):
        lower(jax.jit(lambda: copy_tiles(TPU, own_tile, own_tile, tile=(8, 64))))


# Addresses and the order of the grid hardly depend on the dtype, and most of the layer's launches are other ops'.
NIGHTLY = [name for name in RUN if "bfloat16" in name or "gdn_layer" in name]


@pytest.mark.parametrize("name", [pytest.param(x, marks=pytest.mark.nightly) if x in NIGHTLY else x for x in RUN])
def test_stays_in_bounds_without_races_and_matches_the_emulator(name, races):
    kernel, dtype, example = RUN[name]
    arrays = example.arrays(dtype)
    checked = jax.block_until_ready(example.call(kernel.function, arrays))
    assert races
    assert not any(detector.races_found for detector in races)

    emulated = example.call(pairings(kernels_for(EMULATOR), RAGGED)[name][0].function, arrays)
    for got, expected in zip(jax.tree.leaves(checked), jax.tree.leaves(emulated), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        # The same steps, but XLA fuses them differently: a few roundings apart, where a wrong tile is wholly wrong.
        got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
        assert np.linalg.norm(got - expected) <= 4 * float(jnp.finfo(dtype).eps) * np.linalg.norm(expected)


def test_two_cores_writing_one_tile_is_a_race(races):
    raises = jax.__version_info__ >= (0, 12)
    with pytest.raises(jax.errors.JaxRuntimeError, match="RACE DETECTED") if raises else nullcontext():
        copy_tiles(CHECKED, own_tile, lambda i, _: (0, 0)).block_until_ready()
    assert raises or any(detector.races_found for detector in races)


def test_reading_past_the_end_is_caught(races):
    one_core = replace(CHECKED, interpret=replace(CHECKS, num_cores_or_threads=1))
    with pytest.raises(Exception, match="Out-of-bounds"):
        copy_tiles(one_core, lambda i, _: (i + 1, 0), own_tile).block_until_ready()


@pytest.mark.parametrize(
    ("function", "exact", "signs"),
    [
        (elementary.exp, np.exp, [-1]),
        (elementary.tanh, np.tanh, [-1, 1]),
        (elementary.silu, lambda x: x / (1 + np.exp(-x)), [-1, 1]),
    ],
)
def test_elementary_functions_are_accurate(function, exact, signs):
    x = np.outer(signs, np.concatenate([np.geomspace(1e-30, 1, 5000), np.linspace(0, 87, 5000)])).astype(np.float32)
    np.testing.assert_allclose(jax.jit(function)(x), exact(x.astype(np.float64)), rtol=2 * np.finfo(np.float32).eps)


def test_exp_at_its_ends():
    x = np.array([0, -1e5, -np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(jax.jit(elementary.exp)(x), [1, 0, 0, np.nan])
