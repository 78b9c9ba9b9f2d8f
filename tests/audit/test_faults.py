"""Each planted fault is named at its own module, and honest variations are not."""

from types import MethodType

import pytest
import torch
from torch.nn import functional

import goldref

from .faults import FAULTS, Backend, aten, opaque_norm, planted
from .model import EXPERTS, TOKENS, Expert, decoder


def audited(*names, dtype, with_reference=True, **options):
    model = decoder(dtype)
    reference = decoder(dtype) if with_reference else None
    with planted(model, *names):
        return goldref.audit(model, (TOKENS,), reference, **options)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("twin_dtype", [None, "float32"])
def test_the_honest_model_passes_with_every_call_judged(dtype, twin_dtype):
    report = goldref.audit(decoder(dtype), (TOKENS,), twin_dtype and decoder(twin_dtype), decode=1)
    assert report.passed, report
    assert (report.coverage, report.not_judged) == (1, {})


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_at_its_own_module(name):
    fault = FAULTS[name]
    report = audited(name, dtype=fault.dtype, with_reference=fault.needs_reference, decode=fault.step)
    first, *others = report.failures
    assert not report.passed
    assert (first.module, first.step) == (fault.module, fault.step), report
    assert fault.diagnosis in (None, *(x.kind for x in first.diagnoses)), report
    assert all(x.kind == first.kind and x.op == first.op is not None for x in others), report


@pytest.mark.parametrize(
    "names",
    [
        ("eps_outside_the_root", "gate_and_up_are_swapped"),
        ("no_scale", "dropped_tail"),
        ("interleaved_rope", "residual_from_the_normed_input"),
        ("backend_drops_a_tail", "weights_are_not_renormalised"),
    ],
)
def test_two_faults_at_once_are_both_named_in_the_order_of_execution(names):
    report = audited(*names, dtype="bfloat16")
    assert [x.module for x in report.failures] == [FAULTS[name].module for name in names]


def test_an_overflow_names_its_line_and_the_exact_value():
    (finding,) = audited("half_squares", dtype="float16").failures
    assert "(x * x).float()" in finding.message
    assert "the exact value reaches 6.76e+08" in finding.message


def test_a_wrong_op_is_named_with_its_cause():
    finding = audited("backend_drops_a_tail", dtype="bfloat16", with_reference=False).failures[0]
    assert finding.op == "aten.mm.default"
    assert "leaves out the last 8 of its K = 48 products" in finding.message


def test_a_difference_from_the_reference_comes_with_leads():
    model, reference = (torch.nn.Sequential(torch.nn.LayerNorm(8, eps)) for eps in (0.1, 1e-5))
    model[0].bias.data += 1
    (finding,) = goldref.audit(model, torch.arange(32.0).view(4, 8), reference).failures
    assert "lead: 0.bias holds other numbers" in finding.message
    assert "lead: its eps is 0.1, and the reference's is 1e-05" in finding.message
    assert "their ops part where it has aten.native_layer_norm.default(eps=0.1)" in finding.message


def test_attention_gets_the_shipped_ops_diagnosis():
    model = decoder()
    attention = model.layers[1].attention
    attention.attend = lambda q, k, v, mask: functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    op = aten._scaled_dot_product_flash_attention_for_cpu.default
    with Backend(op, lambda q, k, v, *_: op(q, k, v)):
        (finding,) = goldref.audit(model, (TOKENS,)).failures
    assert (finding.module, finding.diagnoses[0].kind) == ("layers.1.attention", "ignored-option")


def test_a_declared_precision_allows_what_was_hidden():
    options = {"dtype": "float32", "with_reference": False}
    assert audited("backend_multiplies_in_tf32", precision="tf32", **options).passed
    assert "the precision activations=bfloat16" in audited("hidden_bfloat16_product", **options).failures[0].message
    assert audited("hidden_bfloat16_product", precision="activations=bfloat16", **options).passed


def _other_ties(self, logits):
    weights, chosen = logits.float().softmax(-1).flip(-1).topk(2)
    return (weights / weights.sum(-1, keepdim=True)).to(logits.dtype), EXPERTS - 1 - chosen


def _harmless_overflow(self, x):
    gate, up = self.up(x).chunk(2, -1)
    return self.down(gate / (1 + torch.exp(-gate)) * up + 0 * (1 / (1 + torch.exp(up * 1000))))


HONEST = {
    "fused attention": (
        "layers.0.attention",
        "attend",
        lambda self, q, k, v, mask: functional.scaled_dot_product_attention(q, k, v, mask),
    ),
    "torch's norm": (
        "layers.0.norm1",
        "forward",
        lambda self, x: functional.rms_norm(x, x.shape[-1:], self.weight, 1e-6),
    ),
    "tokens in another order": ("layers.0.mlp", "forward", lambda self, x: Expert.forward(self, x.flip(1)).flip(1)),
    "a scratch input": ("layers.0.mlp.down", "forward", lambda self, x: functional.linear(x.mul_(2), self.weight) / 2),
    "an overflow that does no harm": ("layers.0.mlp", "forward", _harmless_overflow),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", HONEST)
def test_another_honest_module_passes(name, dtype):
    model, reference = decoder(dtype), decoder(dtype)
    module, method, function = model.get_submodule(HONEST[name][0]), *HONEST[name][1:]
    setattr(module, method, MethodType(function, module))
    report = goldref.audit(model, (TOKENS,), reference)
    assert report.passed, report
    assert report.coverage == 1, report


def _tie_two_tokens(router, inputs, logits):
    logits.view(-1, EXPERTS)[3:5] = 1


def _dense(self, x):
    weights, chosen = self.route(self.router(x))
    every = torch.stack([expert(x) for expert in self.experts], -1)
    return (every.gather(-1, chosen[..., None, :].expand(*x.shape, 2)) * weights[..., None, :]).sum(-1)


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("fault", [None, "weights_are_not_renormalised"])
def test_a_tie_may_fall_either_way_and_excuses_no_other_token(is_dense, fault):
    model, reference = decoder("bfloat16"), decoder("bfloat16")
    for mixture in (x.layers[1].mlp for x in (model, reference)):
        mixture.router.register_forward_hook(_tie_two_tokens)
        mixture.forward = MethodType(_dense if is_dense else type(mixture).forward, mixture)
    model.layers[1].mlp.route = MethodType(_other_ties, model.layers[1].mlp)
    with planted(model, *filter(None, [fault])):
        report = goldref.audit(model, (TOKENS,), reference, modules="Mixture")
    assert [x.module for x in report.failures] == ["layers.1.mlp"] * bool(fault), report
    assert list(report.not_judged) == ["layers.1.mlp"] * (not fault and not is_dense)


@torch.library.custom_op("goldref_tests::double", mutates_args=())
def _double(x: torch.Tensor) -> torch.Tensor:
    return x + x


def _in_place(self, x):
    out = x * 1
    out.numpy()[...] = opaque_norm(self, x).numpy()
    return out


OPAQUE = {
    "a buffer": opaque_norm,
    "in place": _in_place,
    "numpy": lambda self, x: torch.from_numpy(opaque_norm(self, x).numpy().copy()),
    "a custom op": lambda self, x: _double(type(self).forward(self, x)) / 2,
}


@pytest.mark.parametrize("way", OPAQUE)
def test_an_opaque_kernel_is_listed_unless_a_reference_judges_it(way):
    model = decoder()
    model.norm.forward = MethodType(OPAQUE[way], model.norm)
    alone = goldref.audit(model, (TOKENS,), modules=["norm", "head"])
    assert (alone.passed, list(alone.not_judged), alone.coverage) == (True, ["norm"], 0.5)
    assert "not judged: norm" in str(alone)
    assert not goldref.audit(model, (TOKENS,), modules="norm").passed
    twinned = goldref.audit(model, (TOKENS,), decoder(), modules="norm")
    assert (twinned.passed, twinned.coverage) == (True, 1)
