"""The suite fails broken WGSL on lavapipe, and passes the shipped shaders on the same cases."""

import pytest

from goldref.kernels.vulkan.source import SHADERS
from tests.backends.edited_shaders import Mutation
from tests.backends.vulkan_emulation import emulated

MUTATIONS = {
    "no barrier before a tile is read": Mutation(
        "tile.wgsl", "workgroupBarrier();  // The tiles are complete.", "", "matmul/normal"
    ),
    "no barrier before a tile is overwritten": Mutation(
        "tile.wgsl", "workgroupBarrier();  // The tiles may be overwritten.", "", "matmul/normal"
    ),
    "no barrier in the delta rule's sum": Mutation("delta_rule.wgsl", "workgroupBarrier();", "", "delta_rule/normal"),
    "no tail mask on the keys": Mutation("attention.wgsl", " & (keys < vec4u(params.keys))", "", "sdpa/golden-normal"),
    "no tail mask on the experts": Mutation(
        "moe_choose.wgsl", " & (rivals < vec4u(params.experts))", "", "moe/logits-shifted-down-by-8"
    ),
    "an accumulator in the input dtype": Mutation(
        "tile.wgsl",
        "sum[0] = add_weighted_rows(sum[0], left_tile[row][quad], block);",
        "sum[0] = decode(encode(add_weighted_rows(sum[0], left_tile[row][quad], block)));",
        "matmul/integers-long-signed",
        "bfloat16",
    ),
    "a float16 accumulator in float32": Mutation(
        "product.wgsl",
        "product.end_quad - quad));",
        "product.end_quad - quad));\ntotal[0] = decode_float16(encode_float16(total[0]));",
        "matmul/positive",
    ),
    "a state in the input dtype": Mutation(
        "delta_rule.wgsl",
        "state[0] += outer_product(key[0], correction);",
        "state[0] += outer_product(key[0], correction);\nstate[0][0] = decode(encode(state[0][0]));",
        "delta_rule/creeping-decay",
        "bfloat16",
    ),
    "a finite mask sentinel": Mutation(
        "attention.wgsl", "var peak = vec4f(LOWEST);", "var peak = vec4f(-5e4);", "sdpa/scores-below-minus-5e4"
    ),
    "a norm that skips a term": Mutation(
        "norm_level.wgsl", "term < level.terms;", "term + 1u < level.terms;", "polar_express/normalise-only"
    ),
}


@pytest.fixture(scope="module")
def shipped():
    return emulated()


@pytest.mark.parametrize("mutation", MUTATIONS.values(), ids=MUTATIONS)
def test_the_suite_fails_a_broken_shader(shipped, tmp_path, mutation):
    mutation.assert_is_caught(shipped=shipped, broken=emulated(mutation.applied(SHADERS, tmp_path / "shaders")))
