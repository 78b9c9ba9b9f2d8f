"""What an audit does to the model, what it refuses, and the torch features that it follows."""

import copy
import gc
import threading

import pytest
import torch
from torch import nn

import goldref
from goldref.reference.graph import torch_tracing
from goldref.tools.audit import memory, recorded_op, shipped

from .faults import Backend, aten, planted
from .model import TOKENS, Decoder, decoder


def _attributes(model):
    return {name: {x: repr(value) for x, value in vars(module).items()} for name, module in model.named_modules()}


def test_the_model_its_twin_and_its_output_are_unchanged():
    model, reference = decoder("bfloat16"), decoder()
    before, calls = [_attributes(x) for x in (model, reference)], []
    hook = model.register_forward_hook(lambda *_: calls.append(1))
    logits, cache = goldref.audit(model, (TOKENS,), reference).output
    hook.remove()
    assert calls == [1]
    assert [_attributes(x) for x in (model, reference)] == before
    with torch.no_grad():
        expected, expected_cache = model(TOKENS)
    assert torch.equal(logits, expected)
    assert torch.equal(cache.keys[1], expected_cache.keys[1])


def test_inputs_that_do_not_fit_name_the_module_and_leave_nothing_behind():
    model = decoder()
    before = _attributes(model)
    with pytest.raises(goldref.UsageError, match="raised IndexError in embed: index out of range"):
        goldref.audit(model, (TOKENS + 1000,), decoder())
    assert _attributes(model) == before
    assert not torch.utils._python_dispatch._get_current_dispatch_mode_stack()


def _reseeded():
    torch.manual_seed(1)
    return Decoder()


def _narrower():
    model = decoder()
    model.layers[0].mlp.down = nn.Linear(40, 32)
    return model


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda: {"reference": decoder(depth=1)}, "it lacks layers.1"),
        (lambda: {"reference": decoder(depth=3)}, "the model lacks layers.2"),
        (lambda: {"reference": _reseeded()}, "weight matrices hold other numbers"),
        (lambda: {"reference": _narrower()}, r"layers.0.mlp.down.weight has shape \[32, 40\]"),
        (lambda: {"reference": nn.Linear(3, 3)}, "does not match the model: it raised"),
        (lambda: {"reference": "eager"}, "the reference is a str"),
        (lambda: {"model": len}, "give a torch module"),
        (lambda: {"model": decoder().to("meta")}, "meta device"),
        (lambda: {"inputs": "Hello"}, "the inputs are a str"),
        (lambda: {"inputs": {"ids": TOKENS}}, "unexpected keyword argument 'ids'"),
        (lambda: {"modules": "layer.*"}, "no module matches 'layer.*'"),
        (lambda: {"decode": -1}, "decode is -1"),
        (lambda: {"model": nn.ReLU(), "decode": 1}, "needs a model with `generate`"),
        (lambda: {"dtype": "float16"}, "given by name"),
        (lambda: {"precision": "fast"}, "unknown precision 'fast'"),
    ],
)
def test_a_refusal_names_its_cause(arguments, cause):
    with pytest.raises(goldref.UsageError, match=cause):
        goldref.audit(**{"model": decoder(), "inputs": (TOKENS,)} | arguments())


def test_an_audit_that_judged_nothing_does_not_pass():
    report = goldref.audit(nn.Sequential(nn.Identity(), nn.Flatten()), (torch.ones(2, 3, 4),))
    assert (report.passed, report.failures, report.coverage) == (False, [], 0)
    assert "NOTHING PASSED" in str(report)


def test_globs_choose_modules_with_all_that_is_within_them():
    model = decoder()
    with planted(model, "dropped_tail"):
        report = goldref.audit(model, (TOKENS,), decoder(), modules="*.attention", skip=["Rope", "layers.1.*.out"])
    assert report.passed
    assert {x.name.rpartition(".")[2] for x in report.modules} == {"attention", "qkv", "out"}


def test_headroom_says_where_a_narrower_type_would_overflow():
    model = decoder("bfloat16", depth=1)
    model.layers[0].mlp.down.weight.data *= 2**20
    report = goldref.audit(model, (TOKENS,))
    modules = {x.name: x for x in report.modules}
    assert report.passed
    assert modules["layers.0.norm1"].peak == pytest.approx(26_000**2, rel=0.01)
    assert "square" in modules["layers.0.norm1"].peak_at
    assert modules["layers.0.norm1"].headroom["FP8"] > 1 > modules["embed"].headroom["FP8"]
    assert modules["layers.0.attention"].peak < 100  # Its mask does not count.
    assert modules["layers.0.mlp.down"].headroom["float16"] < 1
    assert "float16 would overflow in module layers.0" in str(report)


def held_now():
    """Without what earlier tests left to the collector, which would be freed at any moment."""
    gc.collect()
    return memory.Memory._held


def test_depth_brings_no_more_traces_and_holds_no_more_memory(monkeypatch):
    def cost(depth):
        model, traces, held = decoder(depth=depth), [], []
        for layer in model.layers:
            layer.mlp = model.layers[0].mlp
        model.head.register_forward_pre_hook(lambda *_: held.append(memory.Memory._held))
        with monkeypatch.context() as patch:
            patch.setattr(torch_tracing, "trace", lambda *x, trace=torch_tracing.trace: traces.append(1) or trace(*x))
            recorded_op.graph_of.cache_clear()
            before = held_now()
            cache = goldref.audit(model, (TOKENS,)).output[1]
        return len(traces), held[0] - before - sum(x.nbytes for x in cache.keys + cache.values)

    (traces, held), (deeper_traces, deeper_held) = cost(2), cost(4)
    assert traces == deeper_traces > 0
    assert deeper_held <= held


def test_copies_beyond_the_limit_go_to_disk_and_weights_are_cut(monkeypatch):
    monkeypatch.setattr(memory, "MOST_IN_MEMORY", 0)
    monkeypatch.setattr(shipped, "_MOST_WEIGHTS", 48 * 64)
    model, held = decoder(depth=1), []
    model.head.register_forward_pre_hook(lambda *_: held.append(memory.Memory._held))
    before, op = held_now(), aten.addmm.default
    with Backend(op, lambda bias, a, b: op(bias * (torch.arange(len(bias)) != 140), a, b)):
        (finding,) = goldref.audit(model, (TOKENS,), decoder(depth=1)).failures
    assert finding.module == "layers.0.attention.qkv"
    assert "from column 128" in finding.message
    assert held[0] <= before


class Running(nn.Module):
    """Its state is a buffer that it writes to, and an attribute that it replaces."""

    def __init__(self, decay=0.9):
        super().__init__()
        self.decay, self.past = decay, None
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        out = x + self.total
        self.total.mul_(self.decay).add_(x.sum(0))
        self.past = x.tanh() if self.past is None else torch.cat([self.past, x.tanh()])
        return out + self.past.mean(0)


@pytest.mark.parametrize("decay", [0.9, 0.89])
def test_a_modules_own_state_is_compared_and_carried(decay):
    steps = torch.randn(3, 4, 8, generator=torch.manual_seed(0))
    report = goldref.audit(Running(decay), lambda model: [model(x) for x in steps], Running())
    assert [(x.module, x.step) for x in report.failures] == [("", 1)] * (decay != 0.9)
    assert report.modules[0].calls == 3


def _encoder(**options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 48, batch_first=True, **options), 2, None, False)


_PADDED = torch.arange(7) >= torch.tensor([[7], [4]])
_MODELS = {
    "encoder": (_encoder, lambda x: {"src": x, "src_key_padding_mask": _PADDED}),
    "causal encoder": (
        lambda: _encoder(norm_first=True, activation="gelu"),
        lambda x: {"src": x, "mask": torch.ones(7, 7).triu(1).bool()},
    ),
    "decoder": (lambda: nn.TransformerDecoderLayer(32, 4, 48, batch_first=True), lambda x: (x, x * 2)),
    "convolutions": (
        lambda: nn.Sequential(
            nn.Conv1d(7, 8, 3), nn.BatchNorm1d(8), nn.ReLU(True), nn.GroupNorm(2, 8), nn.MaxPool1d(2)
        ),
        lambda x: x,
    ),
}


@pytest.mark.parametrize("name", _MODELS)
@pytest.mark.parametrize("way", ["float32", "bfloat16", "autocast", "inference mode"])
def test_torchs_own_modules_pass_and_give_the_same_bits(name, way):
    torch.manual_seed(0)
    dtype = torch.bfloat16 if way == "bfloat16" else torch.float32
    model, inputs = _MODELS[name][0]().to(dtype).eval(), _MODELS[name][1](torch.randn(2, 7, 32, dtype=dtype))
    inputs = (inputs,) if torch.is_tensor(inputs) else inputs
    context = {"autocast": torch.autocast("cpu"), "inference mode": torch.inference_mode()}.get(way, torch.no_grad())
    with context:
        report = goldref.audit(model, inputs, copy.deepcopy(model))
        with torch.no_grad():
            expected = model(**inputs) if isinstance(inputs, dict) else model(*inputs)
    assert report.passed, report
    assert report.coverage == 1, report
    # Below a dispatch mode, the ops within torch's fused encoder layer are not autocast.
    assert torch.equal(report.output, expected) or (way == "autocast" and "encoder" in name)


class Float8Linear(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randn(32, 64).to(torch.float8_e4m3fn))

    def forward(self, x):
        scale = x.float().abs().amax(-1, keepdim=True) / 448
        narrow = (x / scale).to(self.weight.dtype)
        return torch._scaled_mm(narrow, self.weight.T, scale, torch.full((1, 32), 0.3), out_dtype=x.dtype)


def test_an_fp8_product_is_judged():
    torch.manual_seed(0)
    model, x, op = Float8Linear(), torch.randn(16, 64, dtype=torch.bfloat16), aten._scaled_mm.default
    report = goldref.audit(model, x)
    assert (report.passed, report.coverage) == (True, 1), report
    with Backend(op, lambda a, b, a_scale, *rest, **options: op(a, b, a_scale.roll(1), *rest, **options)):
        assert [x.op for x in goldref.audit(model, x).failures] == [str(op)]


def test_dropout_is_listed_and_the_twin_draws_none_of_the_models_numbers():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Dropout()), torch.ones(4, 8)
    reference = copy.deepcopy(model)
    torch.manual_seed(0)
    report = goldref.audit(model, x, reference)
    torch.manual_seed(0)
    assert torch.equal(report.output, model(x))
    assert "Randomness" in report.not_judged["1"]


def test_an_argument_that_cannot_be_copied_costs_only_the_comparison():
    class Locked(nn.Sequential):
        def forward(self, x, lock):
            return super().forward(x) * 2

    model = Locked(nn.Linear(8, 8))
    report = goldref.audit(model, (torch.ones(4, 8), threading.Lock()), copy.deepcopy(model))
    assert list(report.not_judged) == [""]
    assert "cannot be copied" in report.not_judged[""]


def test_a_weight_that_is_not_finite_is_named():
    model = decoder(depth=1)
    model.layers[0].mlp.up.weight.data[0, 0] = torch.nan
    (finding,) = goldref.audit(model, (TOKENS,)).failures
    assert (finding.module, finding.check) == ("layers.0.mlp.up", "finite")
    assert "its weight is not finite" in finding.message
