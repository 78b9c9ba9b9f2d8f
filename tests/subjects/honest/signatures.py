"""Honest kernels that have a convention of calling, a bias or an LSE."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from ml_dtypes import bfloat16

from ..formats import rounded
from ..plain.delta_rule import DeltaRule
from ..plain.moe import Experts
from ..plain.sdpa import Attention
from ..plain.signatures import (
    BiasedMatmul,
    FixedScaleAttention,
    InPlaceDeltaRule,
    InPlaceGdnLayer,
    LseAttention,
    MatmulInto,
    WideMatmul,
)
from ..products import on_gpu
from .flash import LOG2_E, FlashAttention2, FlashDecoding
from .subject import FLOAT32, HALVES


@dataclass(frozen=True)
class Declaring:
    """A kernel that is right under its `conventions`. `cases` are those that its signature bears on."""

    name: str
    op: str
    function: Callable
    conventions: dict = field(default_factory=dict)
    framework: str = "numpy"
    dtypes: tuple[str, ...] = FLOAT32 + HALVES
    cases: str = "*"

    @property
    def declarations(self):
        return {"conventions": self.conventions, "framework": self.framework}


class TensorCoreWideMatmul(WideMatmul):
    def product(self, a, b):
        return on_gpu("a100", self.dtype)(a, b)


class BiasFirst(BiasedMatmul):
    def biased(self, a, b, bias):
        total = bias
        for start in range(0, a.shape[-1], 2):
            total = total + a[..., start : start + 2] @ b[..., start : start + 2, :]
        return total


class BiasAfterStoring(BiasedMatmul):
    def biased(self, a, b, bias):
        return rounded(self.product(a, b), self.dtype) + bias


class AlwaysLse(FlashAttention2):
    """As flash-attn 2's own entry point: plus infinity on an empty row."""

    def over_keys(self, scores, v, scale):
        out, self.lse = super().over_keys(scores, v, scale)
        return out, self.lse

    def finish(self, result):
        return self.store(result), np.where(self.lse == -np.inf, np.inf, self.lse)[..., 0].astype(np.float32)


class Base2Decoding(FlashDecoding):
    """As FlashInfer: split keys, and the LSE in base 2 with the queries before the heads."""

    def __call__(self, q, k, v, *, scale, causal=False, window=None, softcap=None, return_lse=False):
        out = super().__call__(q, k, v, scale=scale, causal=causal, window=window, softcap=softcap)
        return (out, (self.lse[..., 0] * LOG2_E).astype(np.float32).mT) if return_lse else out

    def over_keys(self, scores, v, scale):
        out, self.lse = super().over_keys(scores, v, scale)
        return out, self.lse


class LseOfStoredWeights(LseAttention):
    def total(self, weights):
        return super().total(self.activation(weights))


class WideAttention(Attention):
    def store(self, out):
        return out.astype(np.float32)


class Bfloat16State(DeltaRule):
    def finish(self, result):
        out, state = super().finish(result)
        return out, state.astype(bfloat16)


def matmul_into(a, b, *, out):
    MatmulInto()(a, b, out=out)


def prescaled_rule(q, k, v, g, beta, **options):
    return DeltaRule()(q, k, v, g, beta, scale=1.0, **options)


def experts_in_place(x, *arrays, top_k, renormalize=True):
    x[...] = Experts()(x, *arrays, top_k=top_k, renormalize=renormalize)


def torch_matmul_into(a, b, *, out):
    import torch

    return torch.matmul(a, b, out=out)


def torch_wide_matmul(a, b):
    return a.float() @ b.float()


def torch_linear(a, b, *, bias=None):
    import torch

    return (
        torch.addmm(bias, a, b) if bias is not None and a.ndim == b.ndim == 2 else a @ b + (0 if bias is None else bias)
    )


def torch_serving_attention(q, k, v, *, out, causal=False):
    """Every convention at once: no scale, a buffer, a float32 output, and the LSE whether asked for or not."""
    import torch

    k, v = (x.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q.float() @ k.mT * q.shape[-1] ** -0.5
    if causal:
        seen = torch.ones(scores.shape[-2:], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
        scores = scores.masked_fill(~seen, -torch.inf)
    lse = scores.logsumexp(-1)
    out.copy_(torch.where(lse[..., None] == -torch.inf, 0, scores.softmax(-1)) @ v)
    return out, lse


def torch_decode_rule(q, k, v, g, beta, *, scale, initial_state):
    import torch

    dtype, group, state = q.dtype, v.shape[2] // k.shape[2], initial_state.float().clone()
    q, k = (x.float().repeat_interleave(group, 2) for x in (q, k))
    outs = []
    for t in range(q.shape[1]):
        state *= g[:, t, :, None, None].exp()
        update = beta[:, t, :, None] * (v[:, t].float() - (k[:, t, :, :, None] * state).sum(-2))
        state += k[:, t, :, :, None] * update[:, :, None]
        outs.append(scale * (q[:, t, :, :, None] * state).sum(-2))
    initial_state.copy_(state)
    return torch.stack(outs, 1).to(dtype), initial_state


def torch_silu_into(out, gate, up):
    import torch

    out.copy_(torch.nn.functional.silu(gate.float()) * up.float())


def add_rms_norm_in_place(x, w, *, eps=1e-6, residual=None):
    if residual is not None:
        residual += x
    h = (x if residual is None else residual).astype(np.float32)
    x[...] = h / np.sqrt((h * h).mean(-1, keepdims=True) + eps) * w.astype(np.float32)


def wide_softmax(x):
    weights = np.exp((wide := x.astype(np.float32)) - wide.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


OUT, WIDE, FIXED = {"output": "out"}, {"output_dtype": "float32"}, {"scale": "fixed"}
IN_PLACE, BFLOAT16_STATE = {"state_update": "in-place"}, {"state_dtype": "bfloat16"}
ALWAYS = {"return_lse": "always"}
_FLASHINFER, _GDN_POOLS = {"lse_base": "2", "lse_layout": "BLH"}, {"conv_state_dtype": "input", **BFLOAT16_STATE}

DECLARING = [
    Declaring("matmul-into", "matmul", matmul_into, OUT),
    Declaring("torch-matmul-into", "matmul", torch_matmul_into, OUT, "torch", FLOAT32),
    Declaring("wide-matmul", "matmul", TensorCoreWideMatmul(), WIDE, dtypes=HALVES),
    Declaring("torch-wide-matmul", "matmul", torch_wide_matmul, WIDE, "torch", HALVES),
    Declaring("bias-first", "matmul", BiasFirst(), cases="*bias*"),
    Declaring("bias-after-storing", "matmul", BiasAfterStoring(), cases="*bias*"),
    Declaring("torch-linear", "matmul", torch_linear, framework="torch", cases="*bias*"),
    Declaring("lse-of-stored-weights", "sdpa", LseOfStoredWeights(narrow=True), cases="*lse*"),
    Declaring("always-lse", "sdpa", AlwaysLse("a100"), {**ALWAYS, "lse_empty": "+inf"}, dtypes=HALVES, cases="*lse*"),
    Declaring("base-2-lse", "sdpa", Base2Decoding("h100"), _FLASHINFER, dtypes=HALVES, cases="*lse*"),
    Declaring("fixed-scale", "sdpa", FixedScaleAttention(narrow=True), FIXED),
    Declaring("wide-attention", "sdpa", WideAttention(narrow=True), WIDE, dtypes=HALVES),
    Declaring("torch-serving-attention", "sdpa", torch_serving_attention, OUT | WIDE | FIXED | ALWAYS, "torch"),
    Declaring("state-in-place", "delta_rule", InPlaceDeltaRule(), IN_PLACE),
    Declaring("bfloat16-state", "delta_rule", Bfloat16State(), BFLOAT16_STATE),
    Declaring("float16-state-in-place", "delta_rule", InPlaceDeltaRule(), {**IN_PLACE, "state_dtype": "float16"}),
    Declaring("prescaled-rule", "delta_rule", prescaled_rule, {"scale": "1"}),
    Declaring("torch-decode-rule", "delta_rule", torch_decode_rule, IN_PLACE | BFLOAT16_STATE, "torch"),
    Declaring("layer-on-pools", "gdn_layer", InPlaceGdnLayer(), IN_PLACE | _GDN_POOLS),
    Declaring("experts-in-place", "moe", experts_in_place, {"output": "in-place"}),
    Declaring("torch-silu-into", "gated_activation", torch_silu_into, {"output": "out-first"}, "torch"),
    Declaring("add-rms-norm-in-place", "rms_norm", add_rms_norm_in_place, {"output": "in-place", **IN_PLACE}),
    Declaring("wide-softmax", "softmax", wide_softmax, WIDE, dtypes=HALVES),
]
