"""In blocks, honest kernels pass, and one wrong element fails wherever it lies."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest

import goldref
from goldref.conformance.delta_rule.blocks import HeadsAndTokens
from goldref.conformance.recurrence import Recurrence
from goldref.declare import declare
from goldref.judge.constants import FIRST_DRAWS
from goldref.judge.tiling import Tiling
from goldref.judge.trial import examine_call, judge
from goldref.judge.verdict import Verdict
from goldref.kernels.cpu.matmul import matmul
from goldref.reference.formats import DTYPES

from ..subjects.honest import HONEST, scaled_experts
from .forcing import in_blocks

SIZES = {
    "matmul": {"M": 70, "N": 200, "K": 96, "a_batch": (2,)},
    "sdpa": {"B": 2, "Hq": 4, "Hkv": 2, "Lq": 50, "Lk": 60, "D": 16},
    "delta_rule": {"B": 2, "T": 70, "Hk": 1, "Hv": 2, "K": 8, "V": 8},
    "kda": {"B": 2, "T": 70, "Hk": 1, "Hv": 2, "K": 8, "V": 8},
    "moe": {"T": 90},
    "scaled_matmul": {"M": 70, "N": 200, "K": 160},
    "polar_express": {"M": 8, "N": 150, "batch": (2, 3)},
    "gdn_layer": {"B": 3, "T": 30},
}
NEWTON = {"coefficients": [[1.5, -0.5, 0]], "norm_scale": 1.0, "eps": 0.0}
IN_NUMPY = [x for x in HONEST if x.framework == "numpy" and x.op in SIZES and x not in scaled_experts.SUBJECTS]


def declared(honest):
    return declare(honest.op, honest.function, precision=list(honest.precision))


def usual_call(op, dtype):
    return op.case_named("x-causal" if op.name == "sdpa" else "x-plain").resized(**SIZES[op.name]).build(dtype, 0)


def in_several_blocks(subject, call, outputs=None):
    with in_blocks(held=Tiling(subject.op, call, {}).cost.held / 5):
        assert len(Tiling(subject.op, call, {}).blocks()) > 2
        return examine_call(subject, call, outputs).result()


def answered(name, dtype):
    subject = declared(next(x for x in IN_NUMPY if x.op == name))
    call = usual_call(subject.op, dtype)
    return subject, call, subject.run(call)


@pytest.mark.parametrize("honest", IN_NUMPY, ids=lambda x: x.name)
def test_an_honest_kernel_passes(honest):
    subject = declared(honest)
    for dtype in honest.dtypes:
        result = in_several_blocks(subject, usual_call(subject.op, dtype))
        assert result.verdict is Verdict.PASS, f"{dtype}: {result.message}"


@pytest.mark.nightly
@pytest.mark.parametrize("name", SIZES)
def test_blocks_fail_no_honest_kernel_on_unusual_inputs(name):
    kernels, passes = [x for x in IN_NUMPY if x.op == name and not x.precision and "gpu" not in x.name], 0
    subjects = list(map(declared, kernels))
    cases = [x for x in subjects[0].op.aimed_cases if x.tier != "full" and not x.is_shape_variant]
    for index, case in enumerate(x for x in cases if x.work < 1e6 and x.repeats == 1):
        honest, subject = kernels[index % len(kernels)], subjects[index % len(kernels)]
        dtypes = [x for x in case.dtypes if x in honest.dtypes]
        for dtype in dtypes[index % max(len(dtypes), 1) :][:1]:
            with in_blocks(held=Tiling(subject.op, case.build(dtype, 0), {}).cost.held / 3):
                result = judge(subject, case, dtype, 0)
            assert result.verdict is not Verdict.FAIL or result.advisory, (honest.name, case.id, dtype, result.message)
            passes += result.verdict is Verdict.PASS
    assert passes > 20


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", SIZES)
def test_one_wrong_element_is_found_and_named_anywhere(name, dtype):
    subject, call, outputs = answered(name, dtype)
    random = np.random.default_rng(0)
    for index, (spec, x) in enumerate(zip(subject.op.outputs(call), outputs, strict=True)):
        for place in (0, random.integers(x.size), x.size - 1):
            element, wrong = np.unravel_index(place, x.shape), x.copy()
            wrong[element] += np.abs(x).max() * (0.001 if dtype == "float32" else 0.5)
            result = in_several_blocks(subject, call, (*outputs[:index], wrong, *outputs[index + 1 :]))
            assert result.verdict is Verdict.FAIL
            assert f"{spec.name}[{', '.join(map(str, element))}] = " in result.message


def test_every_row_is_looked_at():
    subject, call, (out,) = answered("moe", "float16")
    for token in range(len(out)):
        wrong = out.copy()
        wrong[token] = out[token - 1]
        assert f"all within out[{token}, :]" in in_several_blocks(subject, call, (wrong,)).message


@pytest.mark.parametrize("name", SIZES)
def test_one_nan_is_found(name):
    subject, call, (out, *states) = answered(name, "float16")
    out.flat[out.size // 2] = np.nan
    result = in_several_blocks(subject, call, (out, *states))
    assert (result.check, f"1 of {out.size} elements" in result.message) == ("finite", True)


def test_a_bias_that_no_row_shows_is_found():
    subject, call, (out,) = answered("matmul", "bfloat16")
    assert in_several_blocks(subject, call, (out * 1.003,)).check == "bias"


def test_a_recurrences_bias_is_confirmed_on_its_first_tokens(monkeypatch):
    subject = declared(next(x for x in IN_NUMPY if x.op == "delta_rule"))
    call = subject.op.case_named("x-plain").resized(T=1100, Hk=1, Hv=1, K=8, V=8).build("float16", 0)
    (out, state), ends, reference = subject.run(call), [], HeadsAndTokens.reference

    def noted(self, ar, box, *others):
        ends.append(box[-1].stop)
        return reference(self, ar, box, *others)

    monkeypatch.setattr(HeadsAndTokens, "reference", noted)
    with in_blocks(held=Tiling(subject.op, call, {}).cost.held / 5, work=1):
        assert examine_call(subject, call, (out * 1.003, state)).result().check == "bias"
    assert max(ends) <= 256


def long_recurrence(name, dtype, **sizes):
    subject = declared(next(x for x in IN_NUMPY if x.op == name))
    return subject, subject.op.case_named("x-plain").resized(B=1, T=1300, **sizes).build(dtype, 0)


@pytest.mark.parametrize("name", ["delta_rule", "kda", "gdn_layer"])
def test_a_gross_error_in_a_late_token_is_confirmed_on_recent_ones(name, monkeypatch):
    subject, call = long_recurrence(name, "float32", Hk=1, Hv=1, K=4, V=4)
    (out, *states), forms, reference = subject.run(call), set(), Recurrence.reference

    def noted(self, ar, box, call, form=None):
        forms.add(form)
        return reference(self, ar, box, call, form)

    monkeypatch.setattr(Recurrence, "reference", noted)
    out[0, 1201].flat[1] += np.abs(out).max()
    result = in_several_blocks(subject, call, (out, *states))
    assert (result.verdict, "[0, 1201, " in result.message) == (Verdict.FAIL, True)
    assert forms == {None, *subject.op.forms[:FIRST_DRAWS]}


def test_rounding_that_outlasts_an_overwritten_value_fails_no_late_token():
    """The huge value is gone by the next token, but its rounding lies where only one late query looks."""
    subject, call = long_recurrence("delta_rule", "float32", Hk=1, Hv=1, K=8, V=8)
    q, k, v = map(call.wide, "qkv")
    q[..., 4:] = k[..., 4:] = 0
    k[0, 10:14, 0], v[0, 10], v[0, 11:14] = [0, 0, 0, 0, 0.6, 0.8, 0, 0], 1e6 * v[0, 10], 0
    q[0, 1201, 0, 4], beta = 1, np.ones(call["beta"].shape)
    call = call.with_(q=q, k=k, v=v, g=0 * beta, beta=beta)
    assert in_several_blocks(subject, call).verdict is Verdict.PASS


def test_a_row_that_is_unlike_the_sample_gets_a_budget_of_its_own():
    """Its terms cancel, so that its honest error is a thousand times a typical row's share."""
    random = np.random.default_rng(0)
    a, b = random.normal(size=(500, 64)).astype(np.float32), random.normal(size=(64, 64)).astype(np.float32)
    b[1] = b[0]
    a[337, :2] = 1e4, -1e4
    out = np.add.accumulate(a[:, ::-1, None] * b[::-1], axis=1)[:, -1]
    with in_blocks():
        assert goldref.assert_conforms("matmul", (a, b), out).ratio <= 1
        out[336] += out[337] - (a[337].astype(float) @ b)
        with pytest.raises(AssertionError, match=r"c\[336, "):
            goldref.assert_conforms("matmul", (a, b), out)


def test_ten_times_the_work_takes_no_more_memory():
    random, peaks = np.random.default_rng(0), []
    for heads in (2, 20):
        q, k, v = random.normal(size=(3, 1, heads, 256, 32)).astype(np.float32)
        weights = np.exp(q @ k.mT / 8)
        out = weights @ v / weights.sum(axis=-1, keepdims=True)
        with in_blocks(held=2**20), patch("goldref.ops.call._RUN", 2**12):
            tracemalloc.start()
            goldref.assert_conforms("sdpa", (q, k, v), out, scale=0.125)
            peaks.append(tracemalloc.get_traced_memory()[1] - out.nbytes * 2)
            tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def blank(*shape):
    """Takes no memory."""
    return np.broadcast_to(np.ones((), DTYPES["bfloat16"]), shape)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "advice"),
    [
        ("matmul", [blank(2**16, 2**16)] * 2, blank(2**16, 2**16), "slice the batch, M or N"),
        ("sdpa", {**dict.fromkeys("qkv", blank(1, 64, 2**17, 128)), "scale": 1.0}, blank(1), "or the heads"),
        ("polar_express", {"x": blank(2**14, 2**14), **NEWTON}, blank(1), "a smaller one"),
    ],
)
def test_a_call_past_the_limit_is_refused_with_what_to_slice(op, inputs, output, advice):
    with pytest.raises(goldref.UsageError, match=f"too large to judge.* the limit is .*{advice}"):
        goldref.assert_conforms(op, inputs, output)


def test_a_terminal_shows_progress(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    in_several_blocks(*answered("matmul", "float32"))
    assert "matmul in blocks" in capsys.readouterr().err


def test_a_large_failure_is_reported_without_a_budget_of_the_whole_call():
    def last_row_lost(a, b):
        c = matmul(a, b)
        c[..., -1, :] = 0
        return c

    with in_blocks(), patch("goldref.judge.expectation.Expectation.__init__", side_effect=MemoryError):
        report = goldref.check("matmul", last_row_lost, cases=["x-plain"])
        assert report.diagnoses
    assert [x.verdict for x in report.results] == [Verdict.FAIL]
