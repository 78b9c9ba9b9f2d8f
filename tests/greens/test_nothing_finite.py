"""Where the reference has nothing finite, nothing has been compared."""

import numpy as np
import pytest

import goldref
from goldref.kernels.cpu.moe import moe
from goldref.kernels.cpu.sdpa import sdpa


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("junk", [np.nan, np.inf])
@pytest.mark.parametrize("spoiled", ["k", "v"])
@pytest.mark.parametrize("mask", [np.arange(6) < 5, np.float32([0, 0, 0, 0, 0, -np.inf])], ids=["boolean", "additive"])
def test_junk_in_a_masked_key_is_not_in_the_answer(mask, spoiled, junk):
    inputs = dict(zip("qkv", normal((1, 2, 4, 8), (1, 2, 6, 8), (1, 2, 6, 8)), strict=True), mask=mask, scale=0.3)
    answer = sdpa(**inputs)
    inputs[spoiled][:, :, 5] = junk
    assert goldref.assert_conforms("sdpa", inputs, answer).verdict == "pass"
    with pytest.raises(AssertionError, match="not finite"):
        goldref.assert_conforms("sdpa", inputs, np.full_like(answer, np.nan), diagnose=False)


@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_a_product_with_nothing_finite_is_no_pass(junk):
    a, b = normal((4, 8), (8, 5))
    a[:, 0], b[0] = junk, 1
    with pytest.raises(AssertionError, match="inconclusive"):
        goldref.assert_conforms("matmul", (a, b), np.full((4, 5), junk, np.float32))


def test_a_product_that_overflows_everywhere_is_no_pass():
    a = np.full((4, 4), 1000, np.float16)
    with pytest.raises(AssertionError, match="inconclusive"):
        goldref.assert_conforms("matmul", (a, a), np.full_like(a, np.inf))


def test_the_rows_that_are_finite_are_still_judged():
    a, b = normal((4, 8), (8, 5))
    a[0, 0] = np.nan
    assert goldref.assert_conforms("matmul", (a, b), a @ b).verdict == "pass"
    with pytest.raises(AssertionError, match="budget"):
        goldref.assert_conforms("matmul", (a, b), 2 * (a @ b), diagnose=False)


@pytest.mark.parametrize("shift", [-200, -2000])
def test_a_right_moe_does_not_fail_where_every_sigmoid_underflows(shift):
    x, logits, *weights = normal((3, 8), (3, 4), (4, 6, 8), (4, 6, 8), (4, 8, 6))
    # Far enough below zero a sigmoid is an exponential, so the renormalised weights are those of a softmax.
    answer = moe(x, logits + shift, *weights, top_k=2)
    with pytest.raises(AssertionError, match="inconclusive"):
        goldref.assert_conforms("moe", (x, logits + shift, *weights), answer, top_k=2, scoring="sigmoid")


def test_a_search_does_not_fail_a_right_moe_for_that(keep_cases):
    keep_cases("moe", "golden-normal", "logits-below-minus-5e4", "deepseek-golden")
    search = goldref.fuzz("moe", moe, seed=0, cases=30, seconds=3600)
    assert search.passed
    assert any("is finite" in x.message for _, sheet in search.source.sheets() for x in sheet.results)
