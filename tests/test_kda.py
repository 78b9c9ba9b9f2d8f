"""A gate for each channel: the reference's forms, and the ways in which a user comes to it."""

import numpy as np
import pytest

import goldref
from goldref.kernels.adapters.place import Place
from goldref.kernels.cpu import delta_rule, kda
from goldref.reference.arithmetic import Arithmetic
from goldref.registry import load_op

from .adapters.installed import require
from .large.forcing import in_blocks
from .subjects.faults.kda import FactorsTheDiagonalBlocks, FirstChannelsGateForAll
from .subjects.plain.kda import Kda

OP = load_op("kda")


def built(name, dtype="float32"):
    return OP.case_named(name).build(dtype, 0)


def assert_close(found, expected, tolerance):
    for x, y in zip(found, expected, strict=True):
        assert np.linalg.norm(np.asarray(x) - y) <= tolerance * np.linalg.norm(y)


@pytest.mark.parametrize("form", [*OP.forms, "chunked-1", "chunked-24"])
@pytest.mark.parametrize("name", ["graded-channels-packed", "graded-channels-grouped", "gate-spikes"])
def test_every_form_is_the_recurrence(name, form):
    call = built(name)
    assert_close(OP.reference(Arithmetic(), call, form=form), OP.reference(Arithmetic(), call), 1e-11)


def test_equal_gates_give_the_delta_rule():
    by_head = load_op("delta_rule").case_named("scale-state-l2norm-packed-grouped").build("float32", 0)
    by_channel = by_head.with_(g=by_head["g"][..., None].repeat(16, axis=-1))
    assert_close(OP.reference(Arithmetic(), by_channel), OP.reference(Arithmetic(), by_head), 1e-14)


def test_the_reference_agrees_with_fla():
    torch = pytest.importorskip("torch")
    (fla,) = (x for x in require("fla").kernels(Place()) if (x.op, x.name) == ("kda", "fla-naive-recurrent"))
    call = built("golden-graded-channels")
    tensors = {name: torch.from_numpy(x) for name, x in call.tensors.items()}
    theirs = fla.function(**tensors, scale=call["scale"])
    assert_close([x.numpy() for x in theirs], OP.reference(Arithmetic(), call), 1e-6)


@pytest.mark.parametrize("op", ["kda", "delta_rule"])
def test_own_tensors_go_by_either_name_whole_or_in_blocks(op):
    call = built("graded-channels-packed", "bfloat16")
    inputs, right = {**call.arrays, **call.options}, kda.chunked(*call.arrays.values(), **call.options)
    wrong = FirstChannelsGateForAll()(*call.arrays.values(), **call.options)
    goldref.assert_conforms(op, inputs, right)
    with pytest.raises(AssertionError, match="every channel decays by the first channel's gate"):
        goldref.assert_conforms(op, inputs, wrong)
    with in_blocks():
        goldref.assert_conforms(op, inputs, right)
        with pytest.raises(AssertionError, match="over its budget"):
            goldref.assert_conforms(op, inputs, wrong, diagnose=False)


def test_a_gate_of_another_width_is_named():
    call = built("normal")
    with pytest.raises(goldref.UsageError, match=r"g has shape \(1, 37, 2, 3\); expected \[B, T, Hv, K\]"):
        goldref.assert_conforms(
            "delta_rule", {**call.arrays, **call.options, "g": call["g"][..., :3]}, (call["v"],) * 2
        )


@pytest.mark.parametrize(
    ("op", "kernel", "meant"), [("delta_rule", kda.chunked, "kda"), ("kda", delta_rule.chunked, "delta_rule")]
)
def test_a_kernel_of_the_other_op_is_told_so(op, kernel, meant):
    (diagnosis,) = goldref.check(op, kernel, cases=["normal", "normal-decode"]).diagnoses
    assert f"check it as {meant}" in str(diagnosis)


def test_a_kernel_for_bounded_gates_declares_a_ceiling():
    cases = ["gates-at-minus-5*", "one-fast-channel"]
    assert goldref.check("kda", FactorsTheDiagonalBlocks(), cases=cases, diagnose=False).failures
    report = goldref.check("kda", FactorsTheDiagonalBlocks(), cases=cases, precision="ceilings.gate=5")
    assert report.counts == {goldref.Verdict.PASS: 4, goldref.Verdict.UNSUPPORTED: 1}


def test_an_exp_that_leans_by_half_a_unit_is_honest():
    class Leaning(Kda):
        def decay(self, g):
            exact = np.exp(g.astype(np.float64))
            return np.where(g == 0, 1, exact - 2.0**-25).astype(np.float32)

    assert all(goldref.check("kda", Leaning(), cases="creeping-decay", seed=seed).passed for seed in (0, 36))
