"""Kernels in the signatures that serving stacks use: declared, undeclared, and with planted faults."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import goldref
from goldref import UsageError, assert_conforms
from goldref.cli import main
from goldref.declare import declare
from goldref.judge.trial import judge
from goldref.kernels.cpu.matmul import matmul
from goldref.kernels.cpu.paged_attention import paged_attention
from goldref.kernels.cpu.scaled_matmul import scaled_matmul
from goldref.kernels.cpu.sdpa import sdpa
from goldref.registry import load_op

from .large.forcing import in_blocks
from .subjects.faults import signatures as faults
from .subjects.honest import signatures as honest
from .subjects.honest.signatures import ALWAYS, BFLOAT16_STATE, DECLARING, FIXED, IN_PLACE, OUT, WIDE
from .subjects.plain.signatures import FixedScaleAttention, InPlaceDeltaRule, WideMatmul

BY_NAME = {x.name: x for x in DECLARING}


def subject_of(kernel):
    pytest.importorskip(kernel.framework)
    return declare(kernel.op, kernel.function, **kernel.declarations)


def sample(subject, dtype, seed, count, pattern="*", most_work=np.inf):
    cases = [x for x in subject.op.cases() if dtype in x.dtypes and subject.takes_on(x) and x.matches([pattern])]
    cases = [x for x in cases if x.work <= most_work]
    return [cases[i] for i in np.random.default_rng(seed).permutation(len(cases))[:count]]


def verdicts(kernel, seeds, count, most_work=np.inf):
    subject, found = subject_of(kernel), {}
    for seed in seeds:
        dtype = kernel.dtypes[seed % len(kernel.dtypes)]
        for case in sample(subject, dtype, seed, count, kernel.cases, most_work):
            result = judge(subject, case, dtype, seed)
            found.setdefault(result.outcome, []).append((case.name, dtype, seed, result.message))
    return found


def inputs_of(op, case, dtype):
    call = load_op(op).case_named(case).build(dtype, 0)
    return tuple(call.arrays.values()), dict(call.options)


@pytest.mark.parametrize("kernel", DECLARING, ids=BY_NAME)
def test_no_false_alarm(kernel):
    found = verdicts(kernel, seeds=[1, 2], count=4, most_work=1e6)
    assert found.get("fail") is None
    assert found["pass"]


@pytest.mark.nightly
@pytest.mark.parametrize("kernel", DECLARING, ids=BY_NAME)
def test_no_false_alarm_over_20_seeds(kernel):
    found = verdicts(kernel, seeds=range(20), count=20)
    print(kernel.name, {outcome: len(x) for outcome, x in found.items()})
    assert found.get("fail") is None
    assert len(found["pass"]) > 100


@pytest.mark.parametrize(("fault", "conventions"), faults.DECLARING_FAULTS, ids=lambda x: getattr(x, "name", ""))
def test_a_planted_fault_is_caught(fault, conventions):
    subject = declare(fault.op, fault.build(), conventions=conventions)
    cases = sorted((x for x in subject.op.aimed() if fault.dtype in x.dtypes), key=lambda x: x.kind != fault.kind)
    assert any(judge(subject, case, fault.dtype, 0).outcome == "fail" for case in cases)


@pytest.mark.parametrize(
    ("op", "kernel", "conventions", "case", "claim"),
    [
        ("matmul", faults.AddsToOut(), OUT, "normal", "it reads `out` before it writes it"),
        ("matmul", faults.LeavesLastRowsOfOutUnwritten(), OUT, "normal", "it leaves part of `out` unwritten"),
        ("sdpa", faults.LseLacksItsMaximum(), {}, "lse-normal", "its LSE lacks the maximum"),
        ("sdpa", faults.LseIsNanOnEmptyRows(), {}, "lse-empty-rows", "lse_empty = unspecified"),
        ("sdpa", honest.AlwaysLse("a100"), ALWAYS, "lse-empty-rows", "lse_empty = +inf"),
        ("sdpa", honest.Base2Decoding("a100"), {"lse_layout": "BLH"}, "lse-normal", "lse_base = 2"),
    ],
)
def test_the_diagnosis_and_the_reproducer(op, kernel, conventions, case, claim):
    report = goldref.check(op, kernel, dtype="float16", conventions=conventions, cases=case)
    assert claim in str(report.diagnoses[0])
    exec(report.reproducer(), script := {"__name__": "script"})
    with pytest.raises(AssertionError):
        script["reproduce"](kernel)
    if conventions == OUT or not conventions:
        script["reproduce"](honest.matmul_into if conventions else sdpa)


def test_the_reproducer_of_a_state_in_place():
    conventions = IN_PLACE | BFLOAT16_STATE
    report = goldref.check(
        "delta_rule", faults.WritesBackOnlyTheFirstState(), conventions=conventions, cases="golden-packed-state"
    )
    exec(report.reproducer(), script := {"__name__": "script"})
    script["reproduce"](InPlaceDeltaRule())
    with pytest.raises(AssertionError):
        script["reproduce"](faults.WritesBackOnlyTheFirstState())


@pytest.mark.parametrize(
    ("name", "case", "named"),
    [
        ("wide-matmul", "normal", WIDE),
        ("always-lse", "normal", ALWAYS),
        ("fixed-scale", "normal", FIXED),
        ("state-in-place", "golden-packed-state", IN_PLACE),
        ("bfloat16-state", "golden-packed-state", BFLOAT16_STATE),
        ("experts-in-place", "normal", {"output": "in-place"}),
    ],
)
def test_an_undeclared_signature_fails_and_is_named(name, case, named):
    kernel = BY_NAME[name]
    report = goldref.check(kernel.op, kernel.function, dtype="float16", cases=case)
    assert not report.passed
    assert f"declare conventions={named}" in str(report.diagnoses[0])


def test_a_signature_and_a_layout_are_named_together():
    def rule(q, k, v, g, beta, *, scale, initial_state, cu_seqlens):
        return InPlaceDeltaRule()(q, k, v, g, beta, scale=scale, initial_state=initial_state.mT, cu_seqlens=cu_seqlens)

    (found,) = goldref.check("delta_rule", rule, cases="normal").diagnoses
    assert f"declare conventions={IN_PLACE | {'state': 'VK'}}" in str(found)


@pytest.mark.parametrize("name", ["matmul-into", "torch-silu-into", "torch-serving-attention"])
def test_a_kernel_that_cannot_be_called_is_told_what_makes_it_pass(name):
    kernel = BY_NAME[name]
    pytest.importorskip(kernel.framework)
    named = {x: y for x, y in kernel.conventions.items() if x != "output_dtype"}  # It makes no odds in float32.
    with pytest.raises(UsageError, match=r"cannot be called as .* it passes") as raised:
        declare(kernel.op, kernel.function, framework=kernel.framework)
    assert f"conventions={named}" in str(raised.value)


def test_a_wrong_kernel_is_not_told_that_it_would_pass():
    with pytest.raises(UsageError, match=r"--convention=output=out\), but does not then pass"):
        declare("matmul", faults.AddsToOut())


@pytest.mark.parametrize(
    ("name", "cases"), [("matmul-into", "views-*"), ("torch-decode-rule", "decode-*"), ("prescaled-rule", "golden-*")]
)
def test_flags_reach_a_child_process(name, cases):
    kernel = BY_NAME[name]
    pytest.importorskip(kernel.framework)
    flags = [f"--convention={x}={y}" for x, y in kernel.conventions.items()] + [f"--framework={kernel.framework}"]
    target = f"{kernel.function.__module__}:{kernel.function.__name__}"
    assert main(["check", target, "--op", kernel.op, "--dtype", "bfloat16", "--case", cases, *flags]) == 0


def test_a_kernel_object_has_its_own_name_for_the_buffer_and_a_number_for_its_scale():
    def attention(q, k, v, o):
        o[...] = sdpa(q, k, v, scale=0.3)

    kernel = goldref.Kernel("mine", "sdpa", attention, conventions=OUT | {"scale": "0.3"}, keywords={"o": "out"})
    assert goldref.check("sdpa", kernel, cases=["golden-normal", "scale", "large-products"]).counts == {"pass": 3}
    assert goldref.check("sdpa", kernel, conventions=OUT | FIXED, cases="normal", diagnose=False).failures


def test_paged_attention_and_scaled_matmul_take_them_too():
    def paged(q, k_cache, v_cache, table, lengths, offsets, *, out, causal=False):
        arrays = (q, k_cache, v_cache, table, lengths, offsets)
        out[...], lse = paged_attention(*arrays, scale=q.shape[-1] ** -0.5, causal=causal, return_lse=True)
        return lse

    def scaled(out, a, b, a_scale, b_scale, *, block):
        out[...] = scaled_matmul(a, b, a_scale, b_scale, block=block, out_dtype=out.dtype.name)

    for op, kernel, conventions in (
        ("paged_attention", paged, OUT | FIXED | ALWAYS),
        ("scaled_matmul", scaled, {"output": "out-first"}),
    ):
        report = goldref.check(op, kernel, dtype="bfloat16", conventions=conventions, cases="*golden*")
        assert report.passed, report


def test_what_it_returns_must_be_what_it_wrote():
    report = goldref.check("matmul", lambda a, b, out: matmul(a, b), conventions=OUT, cases="normal", diagnose=False)
    assert "the c that it returned is not what it left in out" in report.failures[0].message


def test_gradients_take_a_fixed_scale_and_an_lse():
    torch = pytest.importorskip("torch")

    def attention(q, k, v):
        scores = q @ k.mT * q.shape[-1] ** -0.5
        return torch.softmax(scores, -1) @ v, scores.logsumexp(-1)

    declared = {"framework": "torch", "gradients": True, "cases": "gradients-scale"}
    assert goldref.check("sdpa", attention, conventions=FIXED | ALWAYS, **declared).passed
    with pytest.raises(UsageError, match="gradients are not supported with output_dtype=float32"):
        goldref.check("sdpa", attention, conventions=FIXED | WIDE, **declared)


@pytest.mark.parametrize(
    ("op", "kernel", "declarations", "words"),
    [
        ("matmul", lambda a, b: a, {"conventions": OUT}, "does not take a keyword `out`"),
        ("matmul", matmul, {"conventions": IN_PLACE}, "unknown matmul convention 'state_update'"),
        ("sdpa", sdpa, {"conventions": {"scale": "-1"}}, "unknown scale '-1'"),
        ("matmul", honest.matmul_into, {"conventions": OUT, "framework": "jax"}, "jax arrays cannot be written to"),
    ],
)
def test_what_is_unsupported_says_so(op, kernel, declarations, words):
    pytest.importorskip(declarations.get("framework", "numpy"))
    with pytest.raises(UsageError, match=words):
        declare(op, kernel, **declarations)


def test_an_export_takes_the_dtypes_but_no_buffer(tmp_path, capsys):
    flags = ["--op", "delta_rule", "--case", "split-at-1"]
    assert main(["export", str(tmp_path / "a"), *flags, "--convention", "state_dtype=bfloat16"]) == 0
    assert '"bfloat16"' in (tmp_path / "a" / "manifest.json").read_text().partition('"calls"')[2]
    assert main(["export", str(tmp_path / "b"), *flags, "--convention", "state_update=in-place"]) == 2
    assert "is for a Python function" in capsys.readouterr().err


class TestOwnTensors:
    def test_a_float32_output_is_held_to_float32(self):
        arrays, _ = inputs_of("matmul", "normal", "bfloat16")
        wide = WideMatmul()(*arrays)
        assert_conforms("matmul", arrays, wide, conventions=WIDE)
        with pytest.raises(AssertionError, match="over its budget"):
            assert_conforms("matmul", arrays, wide.astype(bfloat16).astype(np.float32), conventions=WIDE)
        with pytest.raises(AssertionError, match=r"diagnosis: .*declare conventions=\{.output_dtype"):
            assert_conforms("matmul", arrays, wide)

    def test_a_state_in_place_needs_a_copy_from_before(self):
        arrays, options = inputs_of("delta_rule", "golden-packed-state", "float16")
        before = options.pop("initial_state").astype(bfloat16)
        outputs = InPlaceDeltaRule()(*arrays, initial_state=(pool := before.copy()), **options), pool
        options["conventions"] = IN_PLACE | BFLOAT16_STATE
        assert_conforms("delta_rule", arrays, outputs, initial_state=before, **options)
        with pytest.raises(UsageError, match="initial_state is the same memory as an output"):
            assert_conforms("delta_rule", arrays, outputs, initial_state=pool, **options)

    def test_built_in_options_are_left_out(self):
        arrays, options = inputs_of("sdpa", "normal", "float16")
        assert_conforms("sdpa", arrays, FixedScaleAttention()(*arrays), conventions=FIXED)
        assert_conforms("sdpa", arrays, sdpa(*arrays, **options, return_lse=True), conventions=FIXED | ALWAYS)
        with pytest.raises(UsageError, match="declare the convention scale=fixed"):
            assert_conforms("sdpa", arrays, FixedScaleAttention()(*arrays))

    @pytest.mark.parametrize("held", [2**13, 2**40], ids=["in-blocks", "whole"])
    @pytest.mark.parametrize("wrong", [np.inf, np.nan, 0.0])
    def test_an_empty_rows_lse_is_minus_infinity_alone(self, held, wrong):
        arrays, options = inputs_of("sdpa", "lse-empty-rows", "bfloat16")
        out, lse = sdpa(*arrays, **options)
        with in_blocks(held):
            assert_conforms("sdpa", arrays, (out, lse), **options)
            lse[0, 1, 18] = wrong
            with pytest.raises(AssertionError, match=r"lse lacks the infinity .* lse\[0, 1, 18\]"):
                assert_conforms("sdpa", arrays, (out, lse), diagnose=False, **options)

    def test_one_wrong_lse_and_one_wrong_bias_are_found_in_blocks(self):
        for op, kernel, case in (("sdpa", sdpa, "lse-normal-prefill"), ("matmul", matmul, "bias-many-tiles")):
            arrays, options = inputs_of(op, case, "float32")
            outputs = kernel(*arrays, **options)
            with in_blocks(2**15):
                assert_conforms(op, arrays, outputs, **options)
                (outputs[1] if op == "sdpa" else outputs).flat[200] += 1e-3
                with pytest.raises(AssertionError, match="over its budget"):
                    assert_conforms(op, arrays, outputs, diagnose=False, **options)

    def test_a_narrow_state_is_judged_in_blocks(self):
        arrays, options = inputs_of("delta_rule", "normal", "float32")
        out, state = honest.Bfloat16State()(*arrays, **options)
        with in_blocks(2**15):
            assert_conforms("delta_rule", arrays, (out, state), conventions=BFLOAT16_STATE, **options)
            state[0, 0] *= bfloat16(1.05)
            with pytest.raises(AssertionError, match=r"final_state is .* over its budget"):
                assert_conforms("delta_rule", arrays, (out, state), conventions=BFLOAT16_STATE, **options)

    def test_a_bias_of_another_shape_is_refused(self):
        arrays, _ = inputs_of("matmul", "normal", "float32")
        with pytest.raises(UsageError, match=r"only \[N\] = \[40\] is supported"):
            assert_conforms("matmul", arrays, matmul(*arrays), bias=np.zeros((33, 40), np.float32))
