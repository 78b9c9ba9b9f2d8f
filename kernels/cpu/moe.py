"""Routed SwiGLU experts, as one group of products an expert."""

import numpy as np

from goldref.kernels.cpu.matmul import Array, accumulate, load
from goldref.kernels.shapes import moe_shape


def moe(
    x: Array, router_logits: Array, w_gate: Array, w_up: Array, w_down: Array, *, top_k: int, renormalize: bool = True
) -> Array:
    """The sum over each token's top_k experts of weight * w_down (silu(w_gate x) * (w_up x)).

    The activations stay in float32, since silu(gate) * up grows with the square of x and soon leaves float16.
    x is [T, H], router_logits [T, E], w_gate and w_up [E, I, H], and w_down [E, H, I].
    """
    moe_shape(x, router_logits, w_gate, w_up, w_down, top_k)
    logits = load(router_logits)
    chosen = np.argsort(-logits, axis=-1, kind="stable")[:, :top_k]
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    weights = np.take_along_axis(odds, chosen, axis=-1)
    weights /= (weights if renormalize else odds).sum(axis=-1, keepdims=True)

    out = np.zeros(x.shape, np.float32)
    for expert in np.unique(chosen):
        tokens, ranks = np.nonzero(chosen == expert)
        gate, up = accumulate(x[tokens], w_gate[expert].T), accumulate(x[tokens], w_up[expert].T)
        out[tokens] += weights[tokens, ranks, None] * accumulate(_silu(gate) * up, w_down[expert].T)
    return out.astype(x.dtype)


def _silu(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return x * np.where(x < 0, small, 1) / (1 + small)
