"""FP8 and FP4 experts: the reference, how tight the budget is, and the ways in which kernels take them."""

from functools import wraps

import numpy as np
import pytest

import goldref
from goldref import Verdict, tensor_cores
from goldref.conformance.moe.scaling import GLOBAL_SCALES, MOE_SCHEMES, SCALES, WEIGHTS
from goldref.declare import declare
from goldref.judge.expectation import expect
from goldref.kernels.cpu import moe as cpu
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.block_scaling import pack, unpack
from goldref.registry import load_op

from .large.forcing import in_blocks
from .subjects.faults.scaled_experts import SwapsNibbles
from .subjects.honest.scaled_experts import WeightOnly
from .subjects.plain.moe import Experts
from .subjects.plain.scaled_experts import ScaledExperts

OP = load_op("moe")


def built(name, dtype="bfloat16", **sizes):
    return OP.case_named(name).resized(**sizes).build(dtype, 0)


def answer(kernel, call):
    return kernel(*call.arrays.values(), **call.without("scheme").options)


def planned(kernel, **declarations):
    subject = declare("moe", kernel, **declarations)
    return {case.options.get("scheme") for case in OP.aimed() if subject.takes_on(case)}


@pytest.mark.parametrize("scheme", ["mxfp4", "nvfp4", "mxfp8"])
def test_the_reference_is_mlxs_on_the_same_bytes(scheme):
    mx = pytest.importorskip("mlx.core")
    call = built(f"{scheme}-experts-normal", "float32", H=64, I=64, E=3)

    def project(x, index):
        w, scales = call[WEIGHTS[index]], call[SCALES[index]]
        words = (w.view(np.uint8) if scheme == "mxfp8" else pack(w)).view(np.uint32)
        product = mx.gather_qmm(x, mx.array(words), mx.array(scales.view(np.uint8)), rhs_indices=ids, mode=scheme)
        return product * mx.array(call.options.get(GLOBAL_SCALES[index], np.ones(3, np.float32)))[ids][..., None, None]

    x, logits = mx.array(call["x"])[:, None, None], mx.array(call["router_logits"])
    ids = mx.argsort(-logits)[:, :2]
    gate, weights = project(x, 0), mx.softmax(mx.take_along_axis(logits, ids, -1), axis=-1)
    theirs = (project(gate * mx.sigmoid(gate) * project(x, 1), 2)[:, :, 0] * weights[..., None]).sum(1)
    (ours,) = OP.reference(Arithmetic(), call)
    assert np.linalg.norm(np.array(theirs) - ours) < 1e-5 * np.linalg.norm(ours)


@pytest.mark.parametrize("scheme", MOE_SCHEMES.every)
def test_on_the_grid_the_budget_is_a_few_percent_and_off_it_conclusive(scheme):
    def budget(name, **declarations):
        subject, call = declare("moe", cpu.moe, **declarations), built(f"{scheme}-experts-{name}")
        expectation = expect(subject, subject.interpret(call, subject.run(call))[0])
        return expectation.budgets(6, 0)[0].total / expectation.targets[0].length

    assert budget("on-grid") < 0.05
    assert 0.05 < budget("normal") < (0.8 if "fp4" in scheme else 0.2)
    assert budget("normal", precision="weight-only") < 0.05


def test_weight_only_is_a_promise():
    cases, declared = [f"{x}-experts-normal" for x in MOE_SCHEMES.core], {"precision": "weight-only"}
    assert goldref.check("moe", WeightOnly(narrow=True), cases=cases, dtype="bfloat16", **declared).passed
    assert len(goldref.check("moe", ScaledExperts(), cases=cases, diagnose=False, **declared).failures) == 3


def test_hoppers_fp8_sums_pass_when_promoted_after_each_block(monkeypatch):
    def on_hopper(a, b, a_scale, b_scale, *, block, **_):
        def block_sum(n):
            left, right = (x[:, 128 * n : 128 * n + 128].astype(np.float32) for x in (a, b.T))
            zeros = np.zeros((len(left), len(right)), np.float32)
            sums = tensor_cores.dot(*np.broadcast_arrays(left[:, None], right), zeros, gpu="h100", dtype=a.dtype.name)
            return sums * a_scale[:, n, None] * b_scale[n].repeat(128)

        return sum(map(block_sum, range(len(b_scale))))

    monkeypatch.setattr("goldref.kernels.cpu.scaled_experts.scaled_matmul", on_hopper)
    assert goldref.check("moe", cpu.moe, cases=["deepseek-experts-square", "deepseek-experts-decode"]).passed


def test_a_kernel_gets_the_schemes_that_its_signature_and_its_limits_allow():
    def no_global_scales(x, logits, w_gate, w_up, w_down, *, top_k, w_gate_scale, w_up_scale, w_down_scale): ...

    assert planned(Experts()) == planned(lambda *arrays, **options: None) == {None}
    assert planned(cpu.moe) == {None, *MOE_SCHEMES.every}
    assert planned(ScaledExperts()) == set(MOE_SCHEMES.every)
    assert planned(no_global_scales) == set(MOE_SCHEMES.every) - {"nvfp4"}
    assert planned(no_global_scales, limits={"scheme": ["deepseek"]}) == {"deepseek"}


def test_packed_weights_and_reciprocal_scales_are_diagnosed_and_then_declared():
    @wraps(ScaledExperts())
    def kernel(x, logits, *weights, **options):
        inverted = {name: 1 / x for name, x in options.items() if name.endswith("global_scale")}
        return ScaledExperts()(x, logits, *map(unpack, weights), **options | inverted)

    keywords = {"cases": ["nvfp4-experts-decode", "nvfp4-experts-square"], "dtype": "bfloat16"}
    assert "packing = low-first and global_scales = reciprocal" in str(goldref.check("moe", kernel, **keywords))
    conventions = {"packing": "low-first", "global_scales": "reciprocal"}
    assert goldref.check("moe", kernel, conventions=conventions, **keywords).counts == {Verdict.PASS: 2}


EVERY_CONVENTION = {name: choices[-1] for name, choices in OP.conventions.items()}


@pytest.mark.parametrize("conventions", [{}, {"weights": "in-out", "packing": "low-first"}, EVERY_CONVENTION], ids=len)
@pytest.mark.parametrize("scheme", MOE_SCHEMES.every)
def test_own_tensors_name_their_scheme_in_any_convention(scheme, conventions):
    call = built(f"{scheme}-experts-normal", H=256)
    given = OP.to_kernel(call, conventions).without("scheme")
    assert OP.from_kernel_call(given, conventions)["scheme"] == scheme
    inputs, out = {**given.arrays, **given.options}, answer(cpu.moe, call)
    goldref.assert_conforms("moe", inputs, out, conventions=conventions)


def test_a_large_call_is_judged_in_blocks():
    call = built("nvfp4-experts-normal", T=96)
    inputs = {**call.arrays, **call.options}
    with in_blocks():
        goldref.assert_conforms("moe", inputs, answer(ScaledExperts(), call))
        with pytest.raises(AssertionError, match="over its budget"):
            goldref.assert_conforms("moe", inputs, answer(SwapsNibbles(), call), diagnose=False)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: {"w_up_scale": None}, "need w_up_scale too"),
        (lambda x: dict.fromkeys((*SCALES, *GLOBAL_SCALES, "x_global_scale", "hidden_global_scale")), "give w_gate_s"),
        (lambda x: {"w_up_scale": x["w_up_scale"][..., :1]}, "are not in the scheme deepseek or mxfp4"),
        (lambda x: {"w_up": pack(x["w_up"])}, "uint8 needs the convention `packing`"),
        (lambda x: {"scheme": "mxfp4"}, "are not in the scheme mxfp4"),
        (lambda x: {"w_up_global_scale": np.ones(7, np.float32)}, "or one for each of E = 2"),
    ],
)
def test_scales_that_do_not_fit_are_named(change, words):
    call = built("nvfp4-experts-normal").without("scheme")
    with pytest.raises(goldref.UsageError, match=words):
        goldref.assert_conforms("moe", {**call.arrays, **call.options, **change(call)}, call["x"])
