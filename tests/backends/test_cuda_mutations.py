"""The suite fails broken Triton kernels, and passes the shipped ones on the same cases.

Triton places its own barriers. The nearest thing to dropping one is to use a value from before the update that it
had to wait for.
"""

import pytest

from tests.backends.edited_packages import assert_is_caught
from tests.backends.edited_shaders import Mutation

pytest.importorskip("torch")
pytest.importorskip("triton")

MUTATIONS = {
    "no tail mask on the keys": (
        "triton",
        Mutation("attention.py", "live_keys[None, :] & (distance", "(distance", "sdpa/normal"),
    ),
    "a tail mask one short": (
        "triton-half",
        Mutation("matmul.py", "terms < k - start", "terms < k - start - 1", "matmul/edge-K257-integers", "float16"),
    ),
    "an accumulator in the input dtype": (
        "triton-half",
        Mutation(
            "matmul.py",
            "dot(left, right, total, TF32)",
            "dot(left, right, total, TF32).to(left.dtype).to(tl.float32)",
            "matmul/integers-long-signed",
            "bfloat16",
        ),
    ),
    "a state in the input dtype": (
        "triton-recurrent",
        Mutation(
            "delta_recurrent.py",
            "tl.fma(key, update, state)",
            "tl.fma(key, update, state).to(v.dtype.element_ty).to(tl.float32)",
            "delta_rule/idle-state-T1",
            "bfloat16",
        ),
    ),
    "a dot at the default precision": (
        "triton",
        Mutation("primitives.py", ', input_precision="ieee"', "", "sdpa/one-key-D64-batch2"),
    ),
    "a peak from before its update": (
        "triton-half",
        Mutation("attention.py", "origin_of(new_peak)", "origin_of(peak)", "sdpa/rising-scores", "bfloat16"),
    ),
    "a state from before the last chunk": (
        "triton-chunked",
        Mutation(
            "delta_chunked.py",
            "dot(key, state, None, TF32)",
            "dot(key, tl.load(initial + state_at, live_state, other=0.0), None, TF32)",
            "delta_rule/state-across-chunks",
        ),
    ),
    "one gate for every channel": (
        "triton-recurrent",
        Mutation("delta_recurrent.py", "gate_at * KEY_DIM + dims", "gate_at * KEY_DIM + 0 * dims", "kda/normal-decode"),
    ),
    "keys that are written without their decay": (
        "triton-chunked-half",
        Mutation("delta_chunked.py", "tl.trans(written_key)", "tl.trans(key)", "kda/graded-channels", "bfloat16"),
    ),
    "FP8 sums that are never promoted": (
        "triton-fp8",
        Mutation(
            "scaled_matmul.py", "most=PROMOTION)", "most=4096)", "scaled_matmul/row-e4m3-positive-long", "bfloat16"
        ),
    ),
    "scales from the first block of K": (
        "triton-fp8",
        Mutation("scaled_matmul.py", "start // block[1]", "0", "scaled_matmul/normal", "bfloat16"),
    ),
    "one scale for all columns of a tile": (
        "triton-fp8",
        Mutation(
            "scaled_matmul.py", "columns // block[2]", "columns // COLUMNS", "scaled_matmul/row-e5m2-normal", "float16"
        ),
    ),
    "a product of scales in the output's dtype": (
        "triton-fp8",
        Mutation(
            "scaled_matmul.py",
            "row_scales * column_scales",
            "(row_scales * column_scales).to(out.dtype.element_ty).to(tl.float32)",
            "scaled_matmul/small-outputs",
            "float16",
        ),
    ),
    "a last page loaded whole": (
        "triton-split",
        Mutation("paged_attention.py", "loaded & live_value_dims", "live_value_dims", "paged_attention/normal"),
    ),
    "a page number in 16 bits": (
        "triton-split-half",
        Mutation(
            "paged_attention.py",
            "other=0).to(tl.int64)",
            "other=0).to(tl.uint16).to(tl.int64)",
            "paged_attention/pages-65579-decode",
            "float16",
        ),
    ),
    "splits merged at their own peaks": (
        "triton-split-half",
        Mutation(
            "paged_attention.py",
            "total = total * shrink + weight *",
            "total = total + weight *",
            "paged_attention/rising-scores-decode",
            "bfloat16",
        ),
    ),
    "an LSE in base 2": (
        "triton-split",
        Mutation("paged_attention.py", "tl.log(mass)", "tl.log2(mass)", "paged_attention/lse"),
    ),
    "an e4m3 that lacks its lowest bit": (
        "triton-split",
        Mutation("paged_attention.py", "(bits & 0x7F) << 7", "(bits & 0x7E) << 7", "paged_attention/fp8"),
    ),
    "activations in float16": (
        "triton-half",
        Mutation(
            "moe.py",
            "total *= _activated(gate, GATE_FUNCTION)",
            "total = (total * _activated(gate, GATE_FUNCTION)).to(tl.float16).to(tl.float32)",
            "moe/scale-1000",
            "bfloat16",
        ),
    ),
    "squares in the input dtype": (
        "triton-half",
        Mutation(
            "polar_express.py",
            "total += values * values",
            "total += (values * values).to(tl.float32).to(x.dtype.element_ty).to(tl.float32)",
            "polar_express/scale-300",
            "float16",
        ),
    ),
}


@pytest.mark.parametrize(("kernel", "mutation"), MUTATIONS.values(), ids=MUTATIONS)
def test_the_suite_fails_a_broken_kernel(tmp_path, kernel, mutation):
    assert_is_caught("cuda", kernel, mutation, tmp_path)
