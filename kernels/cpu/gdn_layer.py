"""The Gated DeltaNet layer's conv, gates and gated norm, each in float32, and the layers that they make."""

import numpy as np

from goldref.kernels.cpu import delta_rule
from goldref.kernels.cpu.matmul import Array, load, matmul
from goldref.kernels.gdn_layer import Parts, compose


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def conv(rows: Array, sources: Array, w: Array) -> Array:
    total = np.zeros((len(sources), len(w)), np.float32)
    for tap, source in zip(load(w.T), sources.T, strict=True):
        total += tap * load(rows[source])
    return (total * _sigmoid(total)).astype(rows.dtype)


def gates(b: Array, a: Array, a_log: Array, dt_bias: Array) -> tuple[Array, Array]:
    return -np.exp(load(a_log)) * np.logaddexp(0, load(a) + load(dt_bias)), _sigmoid(load(b))


def gated_norm(o: Array, z: Array, w: Array, eps: float) -> Array:
    wide, gate = load(o), load(z)
    normalised = wide / np.sqrt((wide * wide).mean(axis=-1, keepdims=True) + np.float32(eps))
    return (normalised * load(w) * (gate * _sigmoid(gate))).astype(o.dtype)


_PARTS = Parts(matmul, delta_rule.chunked, delta_rule.recurrent, conv, gates, gated_norm)
fused = compose(_PARTS)
unfused = compose(_PARTS, fused=False)
