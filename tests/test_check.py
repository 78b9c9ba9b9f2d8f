"""`goldref.check`: verdicts, messages and bad arguments."""

import re

import numpy as np
import pytest

import goldref
from goldref import Precision, UsageError, Verdict
from goldref.cli import main
from goldref.kernels.cpu.matmul import matmul
from goldref.kernels.cpu.moe import moe
from goldref.kernels.cpu.polar_express import polar_express
from goldref.kernels.cpu.sdpa import sdpa
from goldref.ops.registry import CALIBRATED_OPS, load_op
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import DTYPES, cast
from goldref.run.afford import turn

from .subjects import products
from .subjects.honest import HONEST
from .subjects.plain.matmul import Matmul

JUNK = {
    "zeros": np.zeros_like,
    "nan": lambda x: np.full_like(x, np.nan),
    "noise": lambda x: np.random.default_rng(0).normal(size=x.shape).astype(x.dtype),
}


def check(op, kernel, cases="normal", **keywords):
    return goldref.check(op, kernel, cases=cases, diagnose=False, **keywords)


@pytest.mark.parametrize(("junk", "dtype"), list(zip(JUNK, ("bfloat16", "float16", "bfloat16"), strict=True)))
@pytest.mark.parametrize(
    "op",
    [
        pytest.param(x, marks=[pytest.mark.nightly] * (x in ("kda", "scaled_matmul")))
        for x in (*CALIBRATED_OPS, "cross_entropy")
    ],
)
def test_junk_passes_no_case_unless_it_is_the_right_answer(op, junk, dtype):
    honest = next(x.function for x in HONEST if x.op == op)

    def kernel(*arrays, **options):
        result = honest(*arrays, **options)
        return tuple(map(JUNK[junk], result)) if isinstance(result, tuple) else JUNK[junk](result)

    affordable = [case for case in load_op(op).cases() if dtype in case.dtypes and case.work < 1e5]
    cheap = {case.id: case for case in affordable if not case.is_generated or turn(case, 0, 16) == 0}
    for result in check(op, kernel, [*cheap], dtype=dtype).results:
        if result.verdict is Verdict.PASS:
            assert junk == "zeros", result.case_id
            exact = load_op(op).reference(Arithmetic(), cheap[result.case_id].build(dtype, 0))[0]
            assert not cast(exact, dtype).any(), result.case_id


def test_a_failure_shows_the_error_the_place_and_a_rerun_that_works():
    def kernel(a, b):
        c = matmul(a, b)
        c[..., 3, 5] += 0.01
        return c

    report = check("matmul", kernel, seed=4)
    (failure,) = report.failures
    assert not report
    assert failure.case_id == "matmul/normal"
    assert re.search(r"times over its budget.*NMSE.*cosine.*bias.*worst at c\[3, 5\]", failure.message, re.DOTALL)
    again = eval(failure.message.partition("rerun: ")[2], {"goldref": goldref, "kernel": kernel})
    assert [x.message for x in again.failures] == [failure.message]
    assert failure.message in str(report)


def test_a_bias_smaller_than_rounding_noise_fails():
    def truncating(a, b):
        exact = a.astype(np.float32) @ b.astype(np.float32)
        return (exact.view(np.uint32) & 0xFFFF0000).view(np.float32).astype(a.dtype)

    assert check("matmul", truncating, "normal-square-128", dtype="bfloat16").failures[0].check == "bias"


@pytest.mark.parametrize(
    ("kernel", "failed", "words"),
    [
        (lambda a, b: (a @ b).T, "shape", "c has shape [40, 33]; return [33, 40]"),
        (lambda a, b: a.astype(float) @ b, "dtype", "c is float64; cast it to float32"),
        (lambda a, b: (a @ b).tolist(), "type", "return (c) as numpy arrays"),
        (lambda a, b: None, "type", "NoneType"),
        (lambda a, b: a @ b / 0, "finite", "c is not finite"),
        (lambda a, b: {}["tile"], "exception", "it raised KeyError: 'tile'"),
        (lambda a, b: np.multiply(a, 0, out=a) @ b, "side-effect", "it changed its input a"),
    ],
)
def test_a_wrong_result_is_a_failure_that_names_the_mend(kernel, failed, words):
    (failure,) = check("matmul", kernel).failures
    assert failure.check == failed
    assert words in failure.message


def test_a_missing_keyword_is_unsupported_and_never_passed():
    report = check("sdpa", lambda q, k, v, *, scale: sdpa(q, k, v, scale=scale), ["normal", "softcap", "causal"])
    assert report.passed
    assert report.counts == {Verdict.PASS: 1, Verdict.UNSUPPORTED: 2}


def test_a_run_in_which_nothing_passed_is_no_success():
    def refusing(a, b):
        raise NotImplementedError("later")

    report = check("matmul", refusing)
    assert not report.failures
    assert not report.passed
    assert "NOTHING PASSED" in str(report)


def test_a_budget_that_would_accept_zeros_is_inconclusive():
    assert check("polar_express", polar_express, "rank-1", dtype="bfloat16").counts == {Verdict.INCONCLUSIVE: 1}


def test_declaring_a_precision_widens_the_budget_by_that_much_and_no_more():
    tf32, one_pass = Matmul(products.tf32), Matmul(lambda a, b: products.multipass(a, b, count=1))
    assert not check("matmul", tf32).passed
    assert check("matmul", tf32, ["normal", "selection-*-bits"], precision="tf32").passed
    assert not check("matmul", one_pass, "selection-*-11-bits", precision="tf32").passed


def test_only_a_ceiling_excuses_an_overflow():
    def half_operands(a, b):
        return a.astype(np.float16).astype(np.float32) @ b

    assert check("matmul", half_operands, "scale-large-outputs", precision="f16-planes").failures
    ceiling = Precision(activations="float16", ceilings={"a": 65504})
    assert check("matmul", half_operands, "scale-large-outputs", precision=ceiling).counts == {Verdict.UNSUPPORTED: 1}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(3))
def test_any_tie_break_passes(dtype, seed):
    def shuffling(x, logits, *weights, top_k, renormalize=True):
        order = np.random.default_rng(seed).permutation(logits.shape[1])
        return moe(x, logits[:, order], *(w[order] for w in weights), top_k=top_k, renormalize=renormalize)

    report = check("moe", shuffling, "tie*", dtype=dtype)
    assert report.passed, report


@pytest.mark.parametrize(
    ("op", "kernel", "keywords", "words"),
    [
        ("spda", sdpa, {}, "unknown op 'spda'; choose from matmul, sdpa"),
        ("sdpa", sdpa, {"dtype": "bf16"}, "unknown dtype 'bf16'; choose from float32, float16, bfloat16"),
        ("sdpa", sdpa, {"framework": "pytorch"}, "Did you mean 'torch'?"),
        ("sdpa", sdpa, {"tier": "all"}, "unknown tier 'all'"),
        ("sdpa", sdpa, {"seed": 0.5}, "give an integer"),
        ("sdpa", sdpa, {"precision": "fp8"}, "unknown precision 'fp8'"),
        ("sdpa", sdpa, {"precision": {"sites": {"score": 11}}}, "Did you mean 'scores'?"),
        ("sdpa", sdpa, {"conventions": {"alignment": "left"}}, "choose from bottom-right, top-left"),
        ("sdpa", sdpa, {"form": "fast"}, "unknown sdpa form 'fast'"),
        ("sdpa", sdpa, {"cases": "nope"}, "`goldref cases sdpa` lists them"),
        ("sdpa", sdpa, {"gradients": True}, "numpy cannot differentiate"),
        ("sdpa", lambda q, k, v: q, {}, "cannot be called as sdpa(q, k, v, *, scale"),
        ("sdpa", None, {}, "the kernel must be a function"),
        ("sdpa", "attention", {}, "unknown cpu sdpa kernel 'attention'"),
    ],
)
def test_bad_arguments_are_named(op, kernel, keywords, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        goldref.check(op, kernel, **keywords)


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setattr("goldref.registry.find_spec", lambda name: None)
    assert main(["check", "wgsl", "--op", "matmul", "--backend", "vulkan", "--no-isolation"]) == 2
    assert 'pip install ".[vulkan]"' in capsys.readouterr().err
