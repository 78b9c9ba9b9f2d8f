"""gdn_layer's cases pass honest layers and catch planted faults."""

import numpy as np
import pytest

import goldref
from goldref.conformance.gdn_layer.op import OP
from goldref.declare import declare
from goldref.judge.trial import judge
from goldref.kernels.cpu.gdn_layer import fused
from goldref.ops.case import KINDS
from tests.subjects.faults.gdn_layer import FAULTS
from tests.subjects.honest.gdn_layer import SUBJECTS


def test_every_kind_that_can_occur_is_hunted_and_planted():
    possible = set(KINDS) - {"routing", "schedule"}
    assert {case.kind for case in OP.cases()} == possible
    assert {fault.kind for fault in FAULTS} == possible - {"ordinary"}


@pytest.mark.parametrize(("seed", "dtype"), [(1, "float32"), (2, "float16"), (3, "bfloat16")])
def test_honest_layers_pass(seed, dtype):
    subjects = [declare("gdn_layer", x.function) for x in SUBJECTS[:3]]
    cases = [case for case in OP.cases()[seed % 2 :: 2] if dtype in case.dtypes]
    # Layers vary fastest, so that they share each case's draws.
    results = [judge(x, case, dtype, seed) for case in cases for x in subjects]
    assert [result for result in results if result.verdict != "pass"] == []


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_is_caught_by_a_case_of_its_kind(fault):
    subject = declare("gdn_layer", fault.build())
    cases = [case for case in OP.cases() if case.kind == fault.kind and fault.dtype in case.dtypes]
    result = next(x for x in (judge(subject, case, fault.dtype, 0) for case in cases) if x.verdict == "fail")
    assert result.check != "exception"


def test_a_layer_with_one_arrangement_declares_it():
    def served(*arrays, key_heads, eps, conv_state=None, recurrent_state=None):
        given = {"conv_state": conv_state, "recurrent_state": recurrent_state}
        states = {name: x.mT for name, x in given.items() if x is not None}
        out, *states = fused(*arrays, key_heads=key_heads, eps=eps, flat=True, transposed=True, **states)
        return out, *(x.mT for x in states)

    conventions = {"checkpoint": "flat", "weights": "in-out", "conv_state": "CW", "state": "VK"}
    cases = [case for case in OP.cases() if case.name in ("decode", "tensor-parallel-decode")]

    def verdicts(conventions):
        return {judge(declare("gdn_layer", served, conventions=conventions), x, "float32", 0).verdict for x in cases}

    assert verdicts(conventions) == {"pass"}
    for left_out in conventions:
        assert verdicts({name: x for name, x in conventions.items() if name != left_out}) == {"fail"}


def test_a_layer_with_no_state_is_judged_on_the_ragged_prefill_alone():
    def stateless(*arrays, key_heads, eps, cu_seqlens=None):
        return fused(*arrays, key_heads=key_heads, eps=eps, cu_seqlens=cu_seqlens)

    decode, ragged = goldref.check("gdn_layer", stateless, cases=["decode", "ragged-prefill"]).results
    assert (decode.verdict, ragged.verdict) == ("unsupported", "pass")
    assert "no decode step" in ragged.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key_heads": 3}, "key_heads = 3 must divide"),
        ({"transposed": True}, r"w_qkvz has shape \(80, 20\); expected \(20, 80\)"),
        ({"conv_state": np.zeros((2, 56, 3), np.float32)}, r"conv_state has shape .* expected \(2, 3, 56\)"),
        ({"w_conv": np.zeros((55, 4), np.float32)}, "w_conv has shape"),
        ({"cu_seqlens": np.array([0, 11])}, "B = 1"),
    ],
)
def test_a_shipped_layer_names_a_wrong_argument(change, message):
    call = next(case for case in OP.cases() if case.name == "normal").build("float32", 0).with_(**change)
    with pytest.raises(ValueError, match=message):
        fused(*call.arrays.values(), **call.options)
