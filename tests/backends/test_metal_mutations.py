"""The suite fails broken MSL in the emulator, and passes the shipped shaders on the same cases."""

import pytest

from goldref.kernels.metal.backend import MetalBackend
from goldref.kernels.metal.shader import SHADERS
from tests.backends.edited_shaders import Mutation
from tests.backends.metal_sources import needs_emulator

pytestmark = needs_emulator

BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"

MUTATIONS = {
    "no barrier before a tile is read": Mutation(
        "product.h", f"{BARRIER}  // The tiles are written.", "", "matmul/normal"
    ),
    "no barrier before the values are overwritten": Mutation(
        "attention.metal", f"{BARRIER}  // The values are read.", "", "sdpa/normal"
    ),
    "no tail mask on a tile's columns": Mutation("tiles.h", " && column < source.columns", "", "matmul/golden-normal"),
    "no tail mask on the keys": Mutation("attention.metal", " && key < keys", "", "sdpa/normal"),
    "a half accumulator": Mutation(
        "tiles.h",
        "float2(result.thread_elements()[0], ",
        "float2(float(half(result.thread_elements()[0])), ",
        "matmul/positive-long",
        "float16",
    ),
    "a state in the input dtype": Mutation(
        "delta_rule.metal",
        "fma(key[s], correction, state[s]);",
        "float(T(fma(key[s], correction, state[s])));",
        "delta_rule/creeping-decay",
        "bfloat16",
    ),
    "half activations": Mutation(
        "moe_swiglu.metal",
        "silu * block.sums[i][j][1];",
        "float(half(silu * block.sums[i][j][1]));",
        "moe/scale-1000",
    ),
    "a norm that skips a term": Mutation(
        "polar_squares.metal", "(chunk + 1) * chunk_size);", "(chunk + 1) * chunk_size) - 1;", "polar_express/gentle"
    ),
}


def emulated(shaders=SHADERS):
    backend = MetalBackend(shaders)
    backend.open(emulate=True)
    return backend


@pytest.fixture(scope="module")
def shipped():
    return emulated()


@pytest.mark.parametrize("mutation", MUTATIONS.values(), ids=MUTATIONS)
def test_the_suite_fails_a_broken_shader(shipped, tmp_path, mutation):
    """The shipped shader is loaded first, so the broken one would pass if the two shared any code."""
    mutation.assert_is_caught(shipped=shipped, broken=emulated(mutation.applied(SHADERS, tmp_path / "shaders")))
