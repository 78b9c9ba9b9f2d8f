"""Faults to plant in the decoder, one module at a time. The audit was tuned against them."""

from collections.abc import Callable
from contextlib import nullcontext
from types import MethodType
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from .model import HEAD, Attention, Decoder, Expert, Mixture, Norm, Rope

aten = torch.ops.aten


class Fault(NamedTuple):
    module: str
    #: Changes that module, and may return a context in which to run the model.
    plant: Callable
    dtype: str = "bfloat16"
    needs_reference: bool = True
    step: int = 0
    diagnosis: str | None = None


FAULTS = {}


def replaces(module, method="forward", **traits):
    def register(function):
        FAULTS[function.__name__] = Fault(module, lambda x: setattr(x, method, MethodType(function, x)), **traits)
        return function

    return register


def planted(model, *names):
    contexts = [FAULTS[name].plant(model.get_submodule(FAULTS[name].module)) for name in names]
    return next(filter(None, contexts), nullcontext())


@replaces("layers.0.norm1")
def eps_outside_the_root(self, x):
    return self.weight * (x.float() / (x.float().square().mean(-1, keepdim=True).sqrt() + 1e-6)).to(x.dtype)


@replaces("layers.1.norm2")
def one_plus_weight(self, x):
    return Norm.forward(self, x) / self.weight * (1 + self.weight)


@replaces("layers.0.norm2", dtype="float16", needs_reference=False, diagnosis="range")
def half_squares(self, x):
    return self.weight * x * torch.rsqrt((x * x).float().mean(-1, keepdim=True) + 1e-6).to(x.dtype)


@replaces("layers.1.attention.rope")
def interleaved_rope(self, x, start):
    return Rope.forward(self, torch.cat([x[..., ::2], x[..., 1::2]], -1), start)


@replaces("layers.0.attention.rope", "angles", dtype="float32", needs_reference=False, diagnosis="precision")
def bfloat16_angles(self, positions):
    return Rope.angles(self, positions).bfloat16().float()


@replaces("layers.0.attention.rope", step=1)
def rope_restarts_in_decode(self, x, start):
    return Rope.forward(self, x, 0)


@replaces("layers.1.attention", step=1)
def wrong_offset_for_rope(self, x, mask, cache):
    q, k, v = self.qkv(x).unflatten(-1, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
    q, k = self.rope(q, cache.length), self.rope(k, max(cache.length - 1, 0))
    return self.out(self.attend(q, *self.store(cache, k, v), mask).transpose(1, 2).flatten(2))


@replaces("layers.1.attention", "attend")
def no_scale(self, q, k, v, mask):
    return functional.scaled_dot_product_attention(q, k, v, mask, scale=1.0)


@replaces("layers.0.attention", "attend", step=1)
def top_left_causal_mask(self, q, k, v, mask):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


@replaces("layers.1.attention", "attend")
def sees_one_key_ahead(self, q, k, v, mask):
    return Attention.attend(self, q, k, v, mask.triu(k.shape[-2] - q.shape[-2] + 2))


@replaces("layers.0.attention", "attend", dtype="float16", needs_reference=False, diagnosis="range")
def softmax_without_its_maximum(self, q, k, v, mask):
    weights = (q @ k.mT * 32 + mask).exp()
    return weights / weights.sum(-1, keepdim=True) @ v


@replaces("layers.1.attention", "store")
def cache_keeps_keys_as_values(self, cache, k, v):
    keys, values = (x.clone() for x in Attention.store(self, cache, k, v))
    Attention.store(self, cache, k, k)
    return keys, values


@replaces("layers.0.attention", "store", step=1)
def cache_is_not_written_in_decode(self, cache, k, v):
    return Attention.store(self, cache, *((k, v) if k.shape[-2] > 1 else (0 * k, 0 * v)))


@replaces("layers.1.attention.out")
def dropped_tail(self, x):
    return functional.linear(x[..., :-8], self.weight[:, :-8])


@replaces("layers.0.attention.qkv", dtype="float32")
def dropped_bias(self, x):
    return functional.linear(x, self.weight)


@replaces("layers.0.mlp.up", dtype="float32", needs_reference=False, diagnosis="precision")
def hidden_bfloat16_product(self, x):
    return functional.linear(x.bfloat16(), self.weight.bfloat16()).float()


@replaces("layers.0.mlp.down")
def one_token_is_stale(self, x):
    out = functional.linear(x, self.weight)
    out[1, -1] = out[1, 0]
    return out


@replaces("layers.1.mlp", "route")
def weights_are_not_renormalised(self, logits):
    weights, chosen = logits.float().softmax(-1).topk(2)
    return weights.to(logits.dtype), chosen


@replaces("layers.1.mlp", "route")
def second_expert_is_the_third(self, logits):
    return Mixture.route(self, logits)[0], logits.topk(3).indices[:, ::2]


@replaces("layers.1.mlp.experts.2")
def gate_and_up_are_swapped(self, x):
    up, gate = self.up(x).chunk(2, -1)
    return self.down(self.act(gate) * up)


@replaces("layers.0.mlp")
def fused_mlp_with_gelu(self, x):
    gate, up = functional.linear(x, self.up.weight).chunk(2, -1)
    return functional.linear(functional.gelu(gate) * up, self.down.weight)


@replaces("layers.1")
def residual_from_the_normed_input(self, x, mask, cache):
    x = self.norm2(x + self.attention(self.norm1(x), mask, cache))
    return x + self.mlp(x)


@replaces("layers.1.norm1", diagnosis="side-effect")
def norm_overwrites_the_residual(self, x):
    return x.copy_(Norm.forward(self, x))


@replaces("layers.0.attention", "store")
def cache_loses_its_last_slot(self, cache, k, v):
    stored = Attention.store(self, cache, k, v)
    cache.keys[self.layer] = cache.keys[self.layer][:, :, :-1]
    return stored


@replaces("", step=1)
def cache_length_is_not_advanced_in_decode(self, tokens, cache=None):
    logits, cache = Decoder.forward(self, tokens, cache)
    cache.length -= tokens.shape[1] == 1
    return logits, cache


def opaque_norm(self, x, columns=None):
    """As a Triton kernel is called: it fills a buffer, and torch sees none of its arithmetic."""
    out, wide = torch.empty_like(x), x.numpy()
    squares = np.square(wide[..., :columns]).sum(-1, keepdims=True) / np.float32(x.shape[-1])
    out.numpy()[...] = wide / np.sqrt(squares + np.float32(1e-6)) * self.weight.detach().numpy()
    return out


@replaces("layers.1.norm1", dtype="float32")
def opaque_kernel_drops_a_tail(self, x):
    return opaque_norm(self, x, 32)


@replaces("layers.0.mlp", dtype="float32", needs_reference=False)
def opaque_kernel_makes_a_nan(self, x):
    out = Expert.forward(self, x)
    out.numpy()[0, -1, 3] = np.nan
    return out


def _corrupt(module):
    module.weight.data[3] *= -1


FAULTS["corrupt_weight"] = Fault("layers.1.attention.out", _corrupt)


class Backend(TorchDispatchMode):
    """Gets `op` wrong, where `applies` to its arguments."""

    def __init__(self, op, wrong, applies=lambda *args: True):
        super().__init__()
        self.op, self.wrong, self.applies = op, wrong, applies

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return (self.wrong if op is self.op and self.applies(*args) else op)(*args, **(kwargs or {}))


def _for_its_weight(op, wrong):
    return lambda module: Backend(op, wrong, lambda *args: args[-1].data_ptr() == module.weight.data_ptr())


def _tf32(x):
    return (x.contiguous().view(torch.int32) & -(1 << 13)).view(torch.float32)


FAULTS |= {
    "backend_drops_a_tail": Fault(
        "layers.1.attention.out",
        _for_its_weight(aten.mm.default, lambda a, b: a[:, :-8] @ b[:-8]),
        needs_reference=False,
    ),
    "backend_multiplies_in_tf32": Fault(
        "layers.0.mlp.down",
        _for_its_weight(aten.mm.default, lambda a, b: _tf32(a) @ _tf32(b)),
        dtype="float32",
        needs_reference=False,
        diagnosis="precision",
    ),
    "backend_has_a_hard_silu": Fault(
        "layers.0.mlp.act", lambda _: Backend(aten.silu_.default, aten.hardswish_.default), needs_reference=False
    ),
    "backend_looks_up_the_next_row": Fault(
        "embed",
        lambda _: Backend(aten.embedding.default, lambda table, ids: table[ids + (ids > 50)]),
        needs_reference=False,
    ),
}
