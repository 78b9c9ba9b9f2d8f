"""The layer's reference against transformers' two layers, and against mpmath."""

from importlib import import_module

import numpy as np
import pytest

from goldref.conformance.gdn_layer.checkpoints import Share, shape_of
from goldref.conformance.gdn_layer.op import OP
from goldref.reference.arithmetic import Arithmetic, MpArithmetic

CASES = {case.name: case for case in OP.cases("full")}


def assert_close(actual, expected, limit):
    for x, y in zip(actual, expected, strict=True):
        assert x.shape == y.shape
        assert np.linalg.norm(x - y) <= limit * np.linalg.norm(y)


@pytest.fixture
def torch(monkeypatch):
    """torch with no way down to float32: transformers asks for it by name in the gates, the delta rule and the norm."""
    pytest.importorskip("transformers.models.qwen3_5.modeling_qwen3_5")
    pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")
    torch = import_module("torch")
    monkeypatch.setattr(torch, "float32", torch.float64)
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    with torch.no_grad():
        yield torch


def layer_of(torch, call):
    """Qwen3.5's layer for flat weights and Qwen3-Next's for interleaved ones, with an empty cache."""
    import transformers

    shape, flat = shape_of(call), call.options.get("flat", False)
    config = (transformers.Qwen3_5TextConfig if flat else transformers.Qwen3NextConfig)(
        hidden_size=shape.hidden,
        linear_num_key_heads=shape.rule.key_heads,
        linear_num_value_heads=shape.rule.value_heads,
        linear_key_head_dim=shape.rule.key_dim,
        linear_value_head_dim=shape.rule.value_dim,
        linear_conv_kernel_dim=shape.conv_width,
        rms_norm_eps=call["eps"],
        num_hidden_layers=1,
        layer_types=["linear_attention"],
    )
    w = {name: torch.from_numpy(call.wide(name)) for name in call.arrays}
    weights = {"conv1d.weight": w["w_conv"][:, None], "A_log": w["a_log"], "dt_bias": w["dt_bias"]}
    weights |= {"norm.weight": w["w_norm"], "out_proj.weight": w["w_out"]}
    if flat:
        layer = transformers.models.qwen3_5.modeling_qwen3_5.Qwen3_5GatedDeltaNet(config, 0)
        parts = (*w["w_qkvz"].tensor_split([shape.channels]), *w["w_ba"].chunk(2))
        weights |= {f"in_proj_{name}.weight": x for name, x in zip(("qkv", "z", "b", "a"), parts, strict=True)}
    else:
        layer = transformers.models.qwen3_next.modeling_qwen3_next.Qwen3NextGatedDeltaNet(config, 0)
        weights |= {"in_proj_qkvz.weight": w["w_qkvz"], "in_proj_ba.weight": w["w_ba"]}
    layer.double().load_state_dict(weights)
    return layer, transformers.DynamicCache(config=config)


@pytest.mark.parametrize("name", ["normal-trained-decay", "eps", "nearly-shut-gate", "flat", "eps-flat"])
def test_agrees_with_transformers_in_prefill_and_decode(torch, name):
    call = CASES[name].resized(B=2, T=70, Hk=3, Hv=6).build("float32", 0)
    layer, cache = layer_of(torch, call)
    x, carried = call["x"], {}
    for start, stop in ((0, 66), (66, 67), (67, 68), (68, 70)):
        piece = call.with_(x=x[:, start:stop], **carried)
        out = layer(torch.from_numpy(piece.wide("x")), cache)
        # Its cache has a channel a row, and one column more than the conv will read.
        theirs = out, cache.layers[0].conv_states[0].mT[:, 1:], cache.layers[0].recurrent_states[0]
        ours = OP.reference(Arithmetic(), piece)
        assert_close(ours, [y.numpy() for y in theirs], 1e-12)
        carried = {"conv_state": ours[1], "recurrent_state": ours[2]}


@pytest.mark.parametrize("form", ["recurrent", "chunked-4"])
def test_mpmath_keeps_its_digits_through_the_delta_rule(form):
    call = CASES["golden-packed-states"].build("float32", 0)
    ar = MpArithmetic(60)
    third = ar.lift([1]) / 3
    assert ar.lift(third) == third
    precise, other = OP.reference(ar, call), OP.reference(MpArithmetic(40), call, form=form)
    assert all(np.abs(x - y).max() < 1e-35 for x, y in zip(precise, other, strict=True))
    assert_close(OP.reference(Arithmetic(), call, form=form), [x.astype(np.float64) for x in precise], 1e-13)


def test_every_arrangement_of_the_weights_is_the_same_layer():
    call = CASES["heads-6-over-3"].build("float32", 0)
    arranged = OP.to_kernel(call, {"checkpoint": "flat", "weights": "in-out"}).with_(flat=True, transposed=True)
    assert not np.array_equal(arranged["w_qkvz"].T, call["w_qkvz"])
    assert_close(OP.reference(Arithmetic(), arranged), OP.reference(Arithmetic(), call), 1e-14)


@pytest.mark.parametrize("name", ["tensor-parallel-decode", "tensor-parallel-decode-flat-transposed"])
def test_shares_sum_to_the_whole(name):
    call = CASES[name].build("float32", 0)
    whole = OP.reference(Arithmetic(), call)
    shares = [Share(call, np.array(heads)) for heads in ([0, 2], [1], [3])]
    outputs = [OP.reference(Arithmetic(), share.call) for share in shares]
    assert_close([sum(x[0] for x in outputs)], whole[:1], 1e-14)
    for share, x in zip(shares, outputs, strict=True):
        assert_close(x[1:], share.states_in(whole), 1e-14)


def test_the_nearly_shut_gate_gives_outputs_of_about_7e_4():
    out = OP.reference(Arithmetic(), CASES["nearly-shut-gate"].build("float16", 0))[0]
    assert 5e-4 < np.sqrt(np.mean(out**2)) < 9e-4
