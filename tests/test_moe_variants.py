"""The shared expert, DeepSeek-V3 routing and gpt-oss experts: the reference against transformers, then the cases."""

from functools import wraps

import numpy as np
import pytest

import goldref
from goldref.declare import declare
from goldref.kernels.cpu import moe as cpu
from goldref.kernels.cpu import routing
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.moe import FORMS, moe
from goldref.registry import load_op

from .one_case import fails
from .subjects.formats import as_bf16, rounded

T, E, H, WIDTH = 40, 12, 16, 10
VARIANT_CASES = [
    case.name
    for case in load_op("moe").cases()
    if set(case.options) & set(load_op("moe").extensions) and not case.options.keys() & {"quantization", "scheme"}
]


@pytest.fixture
def torch():
    pytest.importorskip("transformers")
    return pytest.importorskip("torch")


def randomised(torch, block):
    """The block in float64, its parameters as NumPy arrays, tokens, and its output for them."""
    random = np.random.default_rng(0)
    block = block.double()
    parameters = {name: random.normal(size=x.shape) / 2 for name, x in block.state_dict().items()}
    block.load_state_dict({name: torch.from_numpy(x) for name, x in parameters.items()})
    x = 2 * random.normal(size=(T, H))
    with torch.no_grad():
        out = block(torch.from_numpy(x)[None])
    return parameters, x, (out[0] if isinstance(out, tuple) else out)[0].numpy()


def in_float64(torch, monkeypatch):
    """transformers routes in float32 whatever the dtype; under these names it keeps float64."""
    for name in ("float", "float32"):
        monkeypatch.setattr(torch, name, torch.float64)


def assert_reference_gives(expected, *arrays, **options):
    for form in FORMS:
        out = moe(Arithmetic(), *arrays, **options, form=form)
        assert np.linalg.norm(out - expected) < 1e-13 * np.linalg.norm(expected)


def routed(p):
    return (*np.split(p["experts.gate_up_proj"], 2, axis=1), p["experts.down_proj"])


def shared(p, module):
    return {f"shared_{name}": p[f"{module}.{name}_proj.weight"] for name in ("gate", "up", "down")}


@pytest.mark.parametrize("renormalize", [True, False])
def test_the_reference_is_qwen3_nexts_block(torch, monkeypatch, renormalize):
    from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextConfig, Qwen3NextSparseMoeBlock

    sizes = {"hidden_size": H, "moe_intermediate_size": WIDTH, "shared_expert_intermediate_size": 7, "num_experts": E}
    block = Qwen3NextSparseMoeBlock(Qwen3NextConfig(**sizes, num_experts_per_tok=3, norm_topk_prob=renormalize))
    in_float64(torch, monkeypatch)
    p, x, expected = randomised(torch, block)
    options = shared(p, "shared_expert") | {"shared_router": p["shared_expert_gate.weight"][0]}
    assert_reference_gives(expected, x, x @ p["gate.weight"].T, *routed(p), top_k=3, renormalize=renormalize, **options)


@pytest.mark.parametrize("renormalize", [True, False])
def test_the_reference_is_deepseek_v3s_block(torch, monkeypatch, renormalize):
    from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3Config, DeepseekV3MoE

    sizes = {"hidden_size": H, "moe_intermediate_size": WIDTH, "n_routed_experts": E, "n_group": 4, "topk_group": 2}
    block = DeepseekV3MoE(DeepseekV3Config(**sizes, num_experts_per_tok=3, norm_topk_prob=renormalize))
    in_float64(torch, monkeypatch)
    p, x, expected = randomised(torch, block)
    options = {"scoring": "sigmoid", "selection_bias": p["gate.e_score_correction_bias"], "groups": (4, 2)}
    options |= {"routed_scale": 2.5, "top_k": 3, "renormalize": renormalize, **shared(p, "shared_experts")}
    assert_reference_gives(expected, x, x @ p["gate.weight"].T, *routed(p), **options)


def test_the_reference_is_gpt_oss_block(torch):
    from transformers.models.gpt_oss.modeling_gpt_oss import GptOssConfig, GptOssMLP

    config = GptOssConfig(hidden_size=H, intermediate_size=WIDTH, num_local_experts=E, num_experts_per_tok=3)
    p, x, expected = randomised(torch, GptOssMLP(config))
    w, b = p["experts.gate_up_proj"].mT, p["experts.gate_up_proj_bias"]
    assert np.abs(x @ w.mT).max() > 7
    arrays = (x, x @ p["router.weight"].T + p["router.bias"], w[:, ::2], w[:, 1::2], p["experts.down_proj"].mT)
    biases = {"b_gate": b[:, ::2], "b_up": b[:, 1::2], "b_down": p["experts.down_proj_bias"]}
    assert_reference_gives(expected, *arrays, top_k=3, activation="gpt-oss", **biases)


def changing(change):
    """The cpu kernel, given the options that `change` returns in place of its own."""

    @wraps(cpu.moe)
    def kernel(*arrays, **options):
        return cpu.moe(*arrays, **options | change(options))

    return kernel


def check(kernel, dtype="bfloat16", cases=VARIANT_CASES, **declarations):
    return goldref.check("moe", kernel, dtype=dtype, cases=cases, **declarations)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_kernel_that_breaks_ties_the_other_way_and_rounds_every_step_passes(monkeypatch, dtype):
    def narrow(function):
        return lambda *arguments: rounded(function(*arguments), dtype)

    monkeypatch.setattr(routing, "_best", lambda x, count: np.argsort(x, axis=-1, kind="stable")[:, ::-1][:, :count])
    for name in ("accumulate", "sigmoid", "_project", "_expert"):
        monkeypatch.setattr(cpu, name, narrow(getattr(cpu, name)))
    monkeypatch.setattr(cpu, "ACTIVATIONS", {name: narrow(x) for name, x in cpu.ACTIVATIONS.items()})
    report = check(cpu.moe, dtype)
    assert report.passed, report
    assert report.counts[goldref.Verdict.PASS] == len(VARIANT_CASES)


def test_conventions_reach_the_new_arguments():
    @wraps(cpu.moe)
    def kernel(x, logits, w_up, w_gate, w_down, **options):
        turned = {
            name: options[name].mT for name in ("shared_gate", "shared_up", "shared_down") if options[name] is not None
        }
        options |= turned
        for kind in ("b", "shared"):
            options[f"{kind}_gate"], options[f"{kind}_up"] = options[f"{kind}_up"], options[f"{kind}_gate"]
        if kinds := options["quantization"]:
            return cpu.moe(
                x, logits, w_gate, w_up, w_down, **options | {"quantization": (kinds[1], kinds[0], kinds[2])}
            )
        return cpu.moe(x, logits, w_gate.mT, w_up.mT, w_down.mT, **options)

    cases = ["shared-gated-with-gpt-oss", "bias-gate", "mixed-types-golden", "q8_0-with-shared-gated"]
    assert check(kernel, cases=cases, conventions={"activated": "up", "weights": "in-out"}).passed


@pytest.mark.parametrize(
    ("option", "case"),
    [
        ("shared_router", "shared-gated"),
        ("scoring", "sigmoid"),
        ("selection_bias", "selection-bias"),
        ("groups", "groups"),
        ("routed_scale", "routed-scale"),
        ("activation", "gpt-oss-activation"),
        *((f"b_{name}", f"bias-{name}") for name in ("gate", "up", "down")),
    ],
)
def test_an_ignored_option_fails(option, case):
    assert fails("moe", changing(lambda _: {option: load_op("moe").features[option]}), case, "bfloat16")


def test_a_selection_bias_in_bfloat16_fails():
    kernel = changing(lambda options: {"selection_bias": as_bf16(options["selection_bias"])})
    assert fails("moe", kernel, "selection-bias-close", "bfloat16")


def groups_by(score, fill):
    def keep(preferences, top_k, count, kept):
        grouped = preferences.reshape(len(preferences), count, -1)
        np.put_along_axis(grouped, routing._best(score(grouped), count)[:, kept:, None], fill, axis=1)
        return grouped.reshape(preferences.shape)

    return keep


def two_best(grouped):
    return np.sort(grouped)[..., -2:].sum(-1)


def bias_in_the_weights(logits, top_k, renormalize, scoring, bias, groups):
    chosen, _ = routing.route(logits, top_k, renormalize, scoring, bias, groups)
    weights = np.take_along_axis(routing.sigmoid(logits) + bias, chosen, -1)
    return chosen, weights / weights.sum(-1, keepdims=True)


def gpt_oss(gate_floor=-np.inf, slope=1.702, minimum=np.minimum):
    def activation(gate, up):
        gate = np.maximum(minimum(gate, 7), gate_floor)
        return gate * routing.sigmoid(slope * gate) * (np.maximum(minimum(up, 7), -7) + 1)

    return {("gpt-oss", "silu"): activation}


@pytest.mark.parametrize(
    ("module", "name", "slip", "case"),
    [
        (routing, "_keep_best_groups", groups_by(lambda x: x.max(-1), -np.inf), "deepseek-v3-router"),
        (routing, "_keep_best_groups", groups_by(two_best, 0), "deepseek-negative-preferences"),
        (cpu, "route", bias_in_the_weights, "deepseek"),
        (cpu, "ACTIVATIONS", gpt_oss(gate_floor=-7), "gpt-oss-gates-below-the-limit"),
        (cpu, "ACTIVATIONS", gpt_oss(slope=1), "gpt-oss-gates-small"),
        (cpu, "ACTIVATIONS", gpt_oss(minimum=np.fmin), "gpt-oss-nan-survives-the-clamp"),
    ],
)
def test_a_slip_fails(monkeypatch, module, name, slip, case):
    monkeypatch.setattr(module, name, slip)
    assert fails("moe", cpu.moe, case, "bfloat16")


def test_the_diagnosis_names_an_ignored_extension():
    (diagnosis,) = check(changing(lambda _: {"routed_scale": 1.0}), cases="routed-scale").diagnoses
    assert diagnosis.kind == "ignored-option"
    assert "routed_scale" in diagnosis.text


def test_the_diagnosis_survives_tied_groups(monkeypatch):
    monkeypatch.setattr(routing, "_best", lambda x, n: (x[:, None] == -np.sort(-x)[:, :n, None]).argmax(-1))
    assert check(cpu.moe, cases="deepseek-tied-groups").diagnoses


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"scoring": "tanh"}, "softmax, sigmoid"),
        ({"activation": "gelu"}, "use one of .*swiglu.*gpt-oss"),
        ({"groups": (4, 1)}, "split the 6 experts evenly"),
        ({"groups": (6, 1)}, "keep 2 or more"),
        ({"shared_up": np.zeros((4, 32), np.float32)}, "needs all of"),
    ],
)
def test_the_cpu_kernel_names_a_bad_option(options, complaint):
    (case,) = (case for case in load_op("moe").cases() if case.name == "normal")
    with pytest.raises(ValueError, match=complaint):
        cpu.moe(*case.build("float32", 0).arrays.values(), top_k=2, **options)


@pytest.mark.parametrize("kernel", [lambda a, b: a @ b, lambda a, b, **options: a @ b])
def test_a_kernel_that_names_no_extension_meets_their_cases_only_on_request(kernel):
    cases = load_op("matmul").cases()
    subject = declare("matmul", kernel)
    assert all(subject.takes_on(case) == case.options.keys().isdisjoint(("quantization", "bias")) for case in cases)
    (result,) = goldref.check("matmul", kernel, cases="q4_k-normal").results
    assert result.verdict is goldref.Verdict.UNSUPPORTED


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_a_tie_beside_a_nan_logit_is_judged(scoring):
    call = next(case for case in load_op("moe").cases() if case.name == "normal").build("float32", 0)
    call["router_logits"][1] = [np.nan, 1, 1, 1, 0, 0]
    out = cpu.moe(**call.arrays, top_k=1, scoring=scoring)
    goldref.assert_conforms("moe", call.arrays, out, top_k=1, scoring=scoring)
    with pytest.raises(AssertionError):
        goldref.assert_conforms("moe", call.arrays, out * np.float32(1.01), top_k=1, scoring=scoring)
