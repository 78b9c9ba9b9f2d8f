"""Faults that live on one of a kernel's paths, or in one argument's strides, are caught and named."""

import numpy as np
import pytest

import goldref
from goldref.kernels.cpu.matmul import matmul
from goldref.kernels.cpu.moe import moe
from goldref.kernels.cpu.polar_express import polar_express
from goldref.kernels.cpu.sdpa import sdpa
from goldref.ops.registry import load_op
from goldref.reference.arithmetic import Arithmetic


def first_kind(op, kernel, cases, **keywords):
    return goldref.check(op, kernel, cases=cases, **keywords).diagnoses[0].kind


def test_an_overflow_in_decode_only():
    def kernel(a, b):
        return matmul(a.astype(np.float16).astype(a.dtype) if a.shape[-2] == 1 else a, b)

    assert goldref.check("matmul", kernel, dtype="bfloat16", cases="scale-largest-a").passed
    assert goldref.check("matmul", kernel, dtype="bfloat16", cases="scale-largest-a-on-*", diagnose=False).failures


@pytest.mark.parametrize("name", ["sdpa", "delta_rule", "kda", "gdn_layer", "moe", "paged_attention", "scaled_matmul"])
def test_every_case_on_one_token_is_valid_and_has_an_answer(name):
    op = load_op(name)
    cases = [x for x in op.aimed_cases if x.name.endswith("-on-one-token")]
    assert len(cases) > 8
    for call in (x.build(x.dtypes[0], 0) for x in cases):
        op.validate(call)
        assert np.isfinite(op.reference(Arithmetic(), call)[0]).all()


def test_a_mask_that_the_square_causal_path_forgets():
    def kernel(q, k, v, *, scale, causal=False, mask=None):
        return sdpa(q, k, v, scale=scale, causal=causal, mask=None if causal and q.shape[2] == k.shape[2] else mask)

    assert first_kind("sdpa", kernel, "*causal*mask") == "ignored-option"


def test_an_option_that_batches_forget():
    def kernel(x, *, coefficients, norm_scale, eps):
        return polar_express(x, coefficients=coefficients, norm_scale=norm_scale, eps=1e-7 if x.ndim > 2 else eps)

    assert first_kind("polar_express", kernel, "eps*") == "ignored-option"


def test_one_arrays_strides_taken_for_anothers():
    def kernel(x, logits, w_gate, w_up, w_down, *, top_k):
        if w_gate.flags.c_contiguous:
            w_up = np.lib.stride_tricks.as_strided(w_up, strides=w_gate.strides)
        return moe(x, logits, w_gate, w_up, w_down, top_k=top_k)

    assert first_kind("moe", kernel, "views-one-at-a-time") == "layout"


def test_an_option_that_is_kept_by_shape():
    windows = {}

    def kernel(q, k, v, *, scale, window=None):
        return sdpa(q, k, v, scale=scale, window=windows.setdefault((q.shape, k.shape), window))

    assert goldref.check("sdpa", kernel, cases="another-window", diagnose=False).failures


def test_weights_that_are_kept_by_shape():
    weights = {}
    assert first_kind("matmul", lambda a, b: matmul(a, weights.setdefault(b.shape, b)), "views-*") == "state"
