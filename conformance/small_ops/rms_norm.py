"""RMSNorm: plain, with Gemma's 1 + w, and with a fused residual."""

from collections.abc import Iterator

import numpy as np

from goldref.conformance.traced.cases import Aimer
from goldref.conformance.traced.define import op
from goldref.ops.calling import State
from goldref.ops.case import Case
from goldref.reference.formats import Array


def rms_norm(
    x: Array, w: Array, *, eps: float = 1e-6, weight_offset: float = 0.0, residual: Array | None = None
) -> Array | tuple[Array, Array]:
    """(weight_offset + w) h / sqrt(mean(h^2) + eps), with h = x + residual. Given a residual, it returns h too."""
    h = x if residual is None else x + residual
    wide = h.astype(np.float32)
    squares = wide * wide
    mean_square = squares.mean(-1, keepdims=True)
    normalised = (wide / np.sqrt(mean_square + eps)).astype(x.dtype)
    gain = w + weight_offset if weight_offset else w
    out = (normalised * gain).astype(x.dtype)
    return out if residual is None else (out, h)


def _cases(case: Aimer) -> Iterator[Case]:
    yield case("golden-normal", T=3, H=37, golden=True)
    yield case("golden-near-eps", "tiny-x", T=3, H=37, golden=True)
    yield case("golden-offset-residual", T=3, H=37, weight_offset=1.0, residual=True, golden=True)
    yield case("model-width", T=3, H=4096)
    yield case.hunting("epsilon")("eps-1e-05-on-tiny-rows", "tiny-x", eps=1e-5)
    yield case.hunting("option")("weight-offset-with-tiny-weights", "tiny-w", weight_offset=1.0)


OP = op(
    rms_norm,
    shapes={"x": "T H", "w": "H", "residual": "T H"},
    options={"eps": [1e-3], "weight_offset": [1.0]},
    outputs=("out", "summed"),
    cases=_cases,
)
OP.states = (State("residual", "summed"),)
