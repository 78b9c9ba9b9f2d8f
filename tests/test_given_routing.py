"""A mixture that is given its routing, or its gate and up weights in one array, is checked as it is written."""

import numpy as np
import pytest

import goldref
from goldref import UsageError, Verdict
from goldref.declare import declare
from goldref.kernels.cpu import moe as cpu
from goldref.reference.arithmetic import Arithmetic
from goldref.registry import load_op

from .large.forcing import in_blocks
from .subjects.faults.scaled_experts import SortsIdsButNotWeights
from .subjects.plain.scaled_experts import GivenExperts
from .subjects.reported.serving.moe import Routed, SumsUnwrittenSlots

OP, GIVEN = load_op("moe"), GivenExperts()
CASES = ["normal", "ties", "top-2-unnormalised", "token-order", "views-mixed", "given-routing", "given-weights-*"]
VLLM = {"w1": "w_gate_up", "w1_scale": "w_gate_up_scale", "w2_scale": "w_down_scale"}


def in_place_of_the_logits(x, topk_ids, topk_weights, w_gate, w_up, w_down):
    return GIVEN(x, w_gate, w_up, w_down, topk_weights, topk_ids)


def by_keyword(x, w_gate, w_up, w_down, *, topk_ids=None, topk_weights=None, top_k):
    assert topk_ids.shape[1] == top_k
    return GIVEN(x, w_gate, w_up, w_down, topk_weights, topk_ids)


def own_names(out, x, w1, w3, w2, ids, weights):
    assert ids.dtype == np.int64
    out[:] = GIVEN(x, w1, w3, w2, weights, ids)


def fused_experts(hidden_states, w1, w2, topk_weights, topk_ids, w1_scale=None, w2_scale=None):
    gate_scale, up_scale = (None, None) if w1_scale is None else np.split(w1_scale, 2, axis=1)
    options = {"w_gate_scale": gate_scale, "w_up_scale": up_scale, "w_down_scale": w2_scale}
    options |= {"top_k": topk_ids.shape[1], "topk_ids": topk_ids, "topk_weights": topk_weights}
    return cpu.moe(hidden_states, np.zeros((len(topk_ids), len(w1))), *np.split(w1, 2, axis=1), w2, **options)


@pytest.mark.parametrize(
    ("kernel", "declarations"),
    [
        (GIVEN, {}),
        (in_place_of_the_logits, {}),
        (by_keyword, {}),
        (fused_experts, {"keywords": VLLM}),
        (
            own_names,
            {
                "keywords": {"ids": "topk_ids", "weights": "topk_weights"},
                "conventions": {"ids": "int64", "output": "out-first"},
            },
        ),
    ],
)
def test_each_signature_passes_with_no_wrapper(kernel, declarations):
    report = goldref.check("moe", kernel, dtype="bfloat16", cases=CASES, **declarations)
    assert report.counts == {Verdict.PASS: 9}, report


def test_in_a_process_of_its_own(tmp_path):
    (path := tmp_path / "given.py").write_text(
        "from goldref.kernels.cpu.moe import moe\n"
        "def experts(x, ids, topk_weights, *w):\n"
        "    return moe(x, w[0][:, 0, 0].repeat(len(x)).reshape(len(x), -1), *w, top_k=1, topk_ids=ids, "
        "topk_weights=topk_weights)\n"
    )
    assert goldref.check("moe", f"{path}:experts", keywords={"ids": "topk_ids"}, cases="normal", isolate=True).passed


def test_joined_scales_need_whole_blocks():
    cases = ["deepseek-experts-decode", "mxfp4-experts-given-routing", "deepseek-experts-ragged-blocks"]
    report = goldref.check("moe", fused_experts, keywords=VLLM, cases=cases)
    assert report.counts == {Verdict.PASS: 2, Verdict.UNSUPPORTED: 1}, report


def test_a_kernel_with_a_router_keeps_its_logits():
    def both(x, gating_output, w1, w3, w2, *, top_k, topk_ids=None, topk_weights=None):
        return cpu.moe(x, gating_output, w1, w3, w2, top_k=top_k, topk_ids=topk_ids, topk_weights=topk_weights)

    def ignoring(x, logits, w1, w3, w2, *, top_k, topk_ids=None, topk_weights=None):
        return cpu.moe(x, logits, w1, w3, w2, top_k=top_k)

    assert not declare("moe", both).executor.interface.stand_ins
    assert goldref.check("moe", both, cases=["normal", "given-routing"]).counts == {Verdict.PASS: 2}
    (failure,) = goldref.check("moe", ignoring, cases=["normal", "given-routing"], diagnose=False).failures
    assert failure.case_id == "moe/given-routing"


def test_a_fault_is_diagnosed_and_its_reproducer_calls_the_kernel_as_it_is_written():
    report = goldref.check("moe", SortsIdsButNotWeights(), cases="given-routing")
    assert "it sorts each token's experts, but not their weights" in str(report)
    exec(report.reproducer(), script := {"__name__": "reproducer"})
    script["reproduce"](GIVEN)
    with pytest.raises(AssertionError):
        script["reproduce"](SortsIdsButNotWeights())


def test_unknown_names_and_gradients_are_refused_plainly():
    with pytest.raises(UsageError, match=r"topk_ids, topk_weights, .* declare that in `keywords`"):
        goldref.check("moe", lambda x, ids, weights, w1, w3, w2: x)
    pytest.importorskip("torch")
    with pytest.raises(UsageError, match="gradients are not checked for a kernel that takes topk_ids"):
        goldref.check("moe", GIVEN, framework="torch", gradients=True)


def own_inputs():
    call = OP.case_named("given-routing").resized(T=90).build("bfloat16", 0)
    ids = call["topk_ids"].astype(np.int64)
    ids[0], ids[1, 1] = 2, -1
    joined = np.concatenate([call["w_gate"], call["w_up"]], axis=1)
    inputs = {"x": call["x"], "w_gate_up": joined, "w_down": call["w_down"]}
    return inputs | {"topk_weights": call["topk_weights"], "topk_ids": ids}


def test_own_tensors_need_no_logits_and_may_repeat_or_skip_an_expert():
    x, w_gate_up, w_down, weights, ids = (inputs := own_inputs()).values()
    out = GIVEN(x, *np.split(w_gate_up, 2, axis=1), w_down, weights * (ids >= 0), np.maximum(ids, 0))
    goldref.assert_conforms("moe", inputs, out)
    goldref.assert_conforms("moe", inputs, fused_experts(*inputs.values()))
    with in_blocks():
        goldref.assert_conforms("moe", inputs, out)
    with pytest.raises(AssertionError, match="1 of 90 rows are over"):
        goldref.assert_conforms("moe", inputs | {"topk_ids": np.maximum(ids, 0)}, out, diagnose=False)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: {"topk_weights": None}, "must both be given"),
        (lambda x: {"topk_weights": x["topk_weights"][:, :1]}, r"of shape \[T, top_k\] = \(90, 3\)"),
        (lambda x: {"topk_ids": x["topk_ids"] + 6}, "from 0 to 5, or -1"),
        (lambda x: {"topk_ids": x["topk_weights"]}, "must be int32 or int64"),
        (lambda x: {"w_gate_up": x["w_gate_up"][:, 1:]}, "it replaces w_gate and w_up"),
    ],
)
def test_a_routing_that_does_not_fit_is_named(change, words):
    with pytest.raises(UsageError, match=words):
        goldref.assert_conforms("moe", (inputs := own_inputs()) | change(inputs), inputs["x"])


@pytest.mark.nightly
def test_the_reference_is_transformers_experts():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    call = OP.case_named("given-weights-of-both-signs").build("float32", 0)
    config = transformers.Qwen3MoeConfig(hidden_size=16, moe_intermediate_size=12, num_experts=6)
    config._experts_implementation = "eager"
    experts = transformers.models.qwen3_moe.modeling_qwen3_moe.Qwen3MoeExperts(config).requires_grad_(False)
    given = {name: torch.from_numpy(x) for name, x in call.tensors.items()}
    experts.load_state_dict(
        {"gate_up_proj": torch.cat([given["w_gate"], given["w_up"]], 1), "down_proj": given["w_down"]}
    )
    theirs = experts(given["x"], given["topk_ids"].long(), given["topk_weights"])
    np.testing.assert_allclose(theirs.numpy(), OP.reference(Arithmetic(), call)[0], atol=1e-5)


@pytest.mark.parametrize(("kernel", "passes"), [(Routed, True), (SumsUnwrittenSlots, False)])
def test_ids_of_minus_one_come_only_if_declared(kernel, passes):
    check = {"cases": ["given-routing", "given-routing-decode"], "diagnose": False}
    assert goldref.check("moe", kernel(), **check).passed
    assert goldref.check("moe", kernel(), conventions={"remote_experts": "minus-one"}, **check).passed == passes
