"""Passing numbers through a mixture: one expert takes all the weight, and its gates are where SiLU changes nothing."""

import numpy as np

from goldref.conformance.moe.families import Sizes
from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.ops.experiments import BitProbe
from goldref.reference.formats import Array

_STARTS = (Sizes(T=8, E=2, H=16, I=192), Sizes(T=1, E=2, H=16, I=192), Sizes(T=64, E=2, H=64, I=64))
_LINEAR_GATE = 32


def _through_w_down(draw: Draw, s: Sizes, terms: Array) -> Call:
    x, w = np.zeros((s.T, s.H)), np.zeros(s.up)
    x[:, 0] = w[..., 0] = 1
    logits = np.broadcast_to(-200 * np.arange(s.E, dtype=np.float32), (s.T, s.E)).copy()
    weights = {"w_gate": w * _LINEAR_GATE, "w_up": w / _LINEAR_GATE, "w_down": np.broadcast_to(terms, s.down)}
    arrays = {"x": draw.cast(x), "router_logits": logits} | {name: draw.cast(y) for name, y in weights.items()}
    return Call(draw.dtype, arrays, {"top_k": s.top_k})


BIT_PROBES = (BitProbe("w_down", _STARTS, "I", _through_w_down),)
