"""Inputs for gdn_layer. A family aims at an inner stage through the weights that feed it."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from goldref.conformance.gdn_layer.checkpoints import flattened, swapped
from goldref.ops.call import Call
from goldref.ops.case import Family
from goldref.ops.draw import Draw
from goldref.reference.formats import Array


class Sizes(NamedTuple):
    B: int = 1
    T: int = 11
    H: int = 20
    Hk: int = 2
    Hv: int = 4
    K: int = 8
    V: int = 6
    W: int = 4

    @property
    def x(self) -> tuple[int, ...]:
        return (self.B, self.T, self.H)

    @property
    def channels(self) -> int:
        return 2 * self.Hk * self.K + self.Hv * self.V

    @property
    def work(self) -> int:
        return self.B * self.T * (self.H * (self.channels + 2 * self.Hv * (self.V + 1)) + 3 * self.Hv * self.K * self.V)

    @property
    def valid(self) -> bool:
        return self.Hv % self.Hk == 0 and self.W > 1


Maker = Callable[[Draw, Sizes], Array]
ByPart = Mapping[str, float]


def _call(draw: Draw, s: Sizes, gains: ByPart | None = None, means: ByPart | None = None, **given: Any) -> Call:
    """Projections of about `gains` (1 unless named) around their `means`, and weak decay, but for the arrays `given`.

    The means are the weights of channel 0 of x, which is then 1.
    """
    ratio = s.Hv // s.Hk
    widths = {"q": s.K, "k": s.K, "v": ratio * s.V, "z": ratio * s.V, "b": ratio, "a": ratio}

    def projection(names: str) -> Array:
        blocks = []
        for name in names * s.Hk:  # A block at a time, since at a model's size the whole takes gigabytes to draw.
            block = draw.normal(widths[name], s.H) * ((gains or {}).get(name, 1) / math.sqrt(s.H))
            if means and name in means:
                block[:, 0] = means[name]
            blocks.append(draw.cast(block))
        return np.concatenate(blocks)

    arrays = {
        "x": draw.normal(*s.x),
        "w_qkvz": projection("qkvz"),
        "w_ba": projection("ba"),
        "w_conv": draw.signs(s.channels, s.W) * draw.uniform(s.channels, s.W, low=0.25, high=0.75),
        "a_log": draw.uniform(s.Hv, low=-5, high=-3),
        "dt_bias": draw.uniform(s.Hv, low=-1),
        "w_norm": draw.uniform(s.V, low=0.5, high=1.5),
        "w_out": draw.normal(s.H, s.Hv * s.V) / math.sqrt(s.Hv * s.V),
    }
    arrays |= {name: np.broadcast_to(x, arrays[name].shape).astype(np.float64) for name, x in given.items()}
    if means:
        arrays["x"][..., 0] = 1
    for name, x in arrays.items():
        if x.dtype == np.float64:
            arrays[name] = x.astype(np.float32) if name in ("a_log", "dt_bias") else draw.cast(x)
    return Call(draw.dtype, arrays, {"key_heads": s.Hk, "eps": 1e-6})


def states(sequences: int = 0) -> dict[str, Maker]:
    """Both states, for that many packed sequences or else for the batch. A conv state holds earlier activations."""
    return {
        "conv_state": lambda draw, s: draw.cast(draw.normal(sequences or s.B, s.W - 1, s.channels)).astype(np.float32),
        "recurrent_state": lambda draw, s: (draw.normal(sequences or s.B, s.Hv, s.K, s.V) / 2).astype(np.float32),
    }


def normal(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s)


def stored(*, flat: bool = False, transposed: bool = False) -> Family:
    """Ordinary weights in that arrangement."""

    def arranged(draw: Draw, s: Sizes) -> Call:
        call = flattened(_call(draw, s)).with_(flat=True) if flat else _call(draw, s)
        return swapped(call).with_(transposed=True) if transposed else call

    return arranged


def aimed(gains: ByPart | None = None, means: ByPart | None = None, **given: float) -> Family:
    return lambda draw, s: _call(draw, s, gains, means, **given)


def trained_decay(draw: Draw, s: Sizes) -> Call:
    """exp(a_log) goes from 0.01 to 16 across the heads, the range from which Qwen3-Next starts."""
    return _call(draw, s, a_log=-4.6 + 7.4 * draw.permutation(s.Hv) / max(s.Hv - 1, 1))


def decay_alone(a_log: float) -> Family:
    """a is exactly 0 and nothing is written, so that no rounded activation hides a decay or a state kept in half."""
    return lambda draw, s: _call(draw, s, {"a": 0, "b": 0}, {"b": -60}, a_log=a_log + draw.uniform(s.Hv))


def copied_weights(draw: Draw, s: Sizes) -> Call:
    """Each token is one-hot, so the conv state is a copy of weights that need every bit of the dtype."""
    x = draw.permutation(*s.x) == 0
    return _call(draw, s, x=x, w_qkvz=draw.full_significands(s.channels + s.Hv * s.V, s.H) / 2)


def copied_tokens(draw: Draw, s: Sizes) -> Call:
    """The other way about: each weight row is one-hot, and x needs every bit."""
    w_qkvz = draw.permutation(s.channels + s.Hv * s.V, s.H) == 0
    return _call(draw, s, x=draw.full_significands(*s.x) / 2, w_qkvz=w_qkvz)


def one_sign(draw: Draw, s: Sizes) -> Call:
    """Every term of every sum is positive."""
    shapes = {"w_qkvz": (s.channels + s.Hv * s.V, s.H), "w_conv": (s.channels, s.W), "w_out": (s.H, s.Hv * s.V)}
    weights: dict[str, Any] = {
        name: draw.uniform(*shape, low=0.5, high=1.5) / shape[1] for name, shape in shapes.items()
    }
    return _call(draw, s, x=draw.uniform(*s.x, low=0.5, high=1.5), **weights)


def nearly_shut_gate(draw: Draw, s: Sizes) -> Call:
    """z = -12 under a norm weight of 128, with outputs of about 7e-4. In float16, 1 / (1 + exp(12)) is 0."""
    w_out = draw.normal(s.H, s.Hv * s.V) / math.sqrt(s.Hv * s.V) / 13
    return _call(draw, s, {"z": 0}, {"z": -12}, w_norm=128, w_out=w_out)


def lopsided(reach: float) -> Family:
    """x is scaled one way and the weights the other, so that the projections are ordinary."""

    def opposite_scales(draw: Draw, s: Sizes) -> Call:
        size = draw.reach(reach)
        return _call(draw, s, dict.fromkeys("qkvzba", 1 / size), x=draw.normal(*s.x) * size)

    return opposite_scales


def scaled_output(reach: float) -> Family:
    """The norm's weight and the last projection share the scale, so that neither leaves the dtype's normal range."""

    def scaled(draw: Draw, s: Sizes) -> Call:
        size = draw.reach(reach / 2)
        return _call(draw, s, w_norm=size, w_out=draw.normal(s.H, s.Hv * s.V) * size / math.sqrt(s.Hv * s.V))

    return scaled


def repeated_token(draw: Draw, s: Sizes) -> Call:
    """Nearly the same key is written again and again with beta near 1, which makes a chunk's triangular system hard."""
    x = draw.normal(s.H) + draw.normal(*s.x) / 8
    return _call(draw, s, {"b": 0.25}, {"b": 5}, x=x, a_log=-8)


def padded_with_zeros(draw: Draw, s: Sizes) -> Call:
    """Tokens that a padding mask has zeroed, before and after the real ones: q, k and o are then exactly 0."""
    real = np.abs(np.arange(s.T) - s.T // 2) <= s.T // 4
    return _call(draw, s, x=draw.normal(*s.x) * real[:, None])


def shared_along_batch_and_heads(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s, x=draw.normal(s.T, s.H), a_log=-4, dt_bias=0.5, w_norm=1.25)
