"""Inputs for delta_rule."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from goldref.ops.call import Call
from goldref.ops.case import Family
from goldref.ops.draw import Draw, unit_rows
from goldref.reference.formats import Array


class Sizes(NamedTuple):
    B: int = 1
    T: int = 37
    Hk: int = 2
    Hv: int = 2
    K: int = 16
    V: int = 24

    @property
    def k(self) -> tuple[int, ...]:
        return (self.B, self.T, self.Hk, self.K)

    @property
    def v(self) -> tuple[int, ...]:
        return (self.B, self.T, self.Hv, self.V)

    @property
    def g(self) -> tuple[int, ...]:
        return (self.B, self.T, self.Hv)

    @property
    def work(self) -> int:
        return 3 * math.prod(self.v) * self.K

    @property
    def valid(self) -> bool:
        return self.Hv % self.Hk == 0


Maker = Callable[[Draw, Sizes], Array]


def _call(draw: Draw, s: Sizes, **given: Any) -> Call:
    """Unit keys and weak decay, which hides no slip in the carried state, but for the arrays `given`."""
    arrays = {
        "q": draw.normal(*s.k),
        "k": unit_rows(draw.normal(*s.k)),
        "v": draw.normal(*s.v),
        "g": -0.05 * draw.uniform(*s.g),
        "beta": draw.uniform(*s.g, low=0.05),
    }
    arrays |= {name: np.broadcast_to(x, arrays[name].shape) for name, x in given.items()}
    typed = {name: x.astype(np.float32) if name in ("g", "beta") else draw.cast(x) for name, x in arrays.items()}
    return Call(draw.dtype, typed, {"scale": 1 / math.sqrt(s.K)})


def state(sequences: int = 0, size: float = 1.0) -> Maker:
    """An initial state that needs all of float32, for that many packed sequences, or else for the batch."""
    return lambda draw, s: (size * draw.normal(sequences or s.B, s.Hv, s.K, s.V)).astype(np.float32)


def offsets(*lengths: int) -> Maker:
    """cu_seqlens for sequences of these lengths, in proportion if T is not their sum."""
    return lambda draw, s: (np.cumsum([0, *lengths]) * s.T // sum(lengths)).astype(np.int32)


def normal(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s)


def decaying(strength: float) -> Family:
    return lambda draw, s: _call(draw, s, g=-strength * draw.uniform(*s.g))


def decay_by_head(draw: Draw, s: Sizes) -> Call:
    """Some heads forget at once and some hardly at all, as in a trained model."""
    return _call(draw, s, g=-draw.uniform(*s.g) * np.ldexp(16.0, -4 * np.arange(s.Hv)))


def one_strong_gate(strength: float) -> Family:
    """The chunked form loses digits to this, and must still stay finite."""

    def strong_among_weak(draw: Draw, s: Sizes) -> Call:
        g = -0.05 * draw.uniform(*s.g)
        g[:, s.T // 3] = -strength
        return _call(draw, s, g=g)

    return strong_among_weak


def creeping(decay: float, beta: float) -> Family:
    """Each step changes the state by less than a half-precision state could register."""
    return lambda draw, s: _call(draw, s, g=-decay * draw.uniform(*s.g, low=0.5), beta=beta * draw.uniform(*s.g))


def accumulating(draw: Draw, s: Sizes) -> Call:
    """Small writes of one sign to one key, with no decay."""
    k = unit_rows(draw.uniform(s.B, 1, s.Hk, s.K, low=0.5))
    return _call(draw, s, q=k, k=k, v=draw.uniform(*s.v, low=1, high=2), g=0.0, beta=1 / s.T)


def starting_late(draw: Draw, s: Sizes) -> Call:
    """Only the last hundred tokens write to the state."""
    return _call(draw, s, beta=draw.uniform(*s.g, low=0.05) * (np.arange(s.T) >= s.T - 100)[:, None])


def with_beta(low: float, high: float) -> Family:
    return lambda draw, s: _call(draw, s, beta=draw.uniform(*s.g, low=low, high=high))


def switched_gates(draw: Draw, s: Sizes) -> Call:
    """beta is exactly 0 or 1, and half of the decays are exactly 1."""
    g = -0.1 * draw.uniform(*s.g) * draw.integers(*s.g, low=0, high=1)
    beta = draw.integers(*s.g, low=0, high=1)
    beta[:, 0] = 1
    return _call(draw, s, g=g, beta=beta)


def repeated_keys(distinct: int, noise: float = 0.0) -> Family:
    """A few keys are written again and again with beta near 1, which makes a chunk's triangular system hard."""

    def repeats(draw: Draw, s: Sizes) -> Call:
        keys = unit_rows(draw.normal(s.B, distinct, s.Hk, s.K))[:, draw.integers(s.T, low=0, high=distinct - 1)]
        k = unit_rows(keys + noise * draw.normal(*s.k) / math.sqrt(s.K))
        return _call(draw, s, k=k, g=-1e-3 * draw.uniform(*s.g), beta=draw.uniform(*s.g, low=0.95))

    return repeats


def one_hot_writes(draw: Draw, s: Sizes) -> Call:
    """Each token writes a key of its own and reads it back. Should T exceed K, values are integers, to stay exact."""
    keys = draw.permutation(s.B, s.Hk, s.K)[..., np.arange(s.T) % s.K].swapaxes(1, 2)[..., None] == np.arange(s.K)
    v = draw.full_significands(*s.v) if s.T <= s.K else draw.integers(*s.v, low=-8, high=8)
    return _call(draw, s, q=keys, k=keys, v=v, g=0.0, beta=1.0).with_(scale=1.0)


def with_norms(norm: float) -> Family:
    """q and k of about that length, not normalised beforehand."""

    def unnormalised(draw: Draw, s: Sizes) -> Call:
        q, k = (unit_rows(draw.normal(*s.k)) * draw.uniform(*s.k[:-1], 1, low=0.5) * norm for _ in "qk")
        return _call(draw, s, q=q, k=k)

    return unnormalised


def some_zero_keys(draw: Draw, s: Sizes) -> Call:
    q, k = (draw.normal(*s.k) * (np.arange(s.T) % 4 != phase)[:, None, None] for phase in (1, 2))
    return _call(draw, s, q=q, k=k)


def scaled(name: str, reach: float) -> Family:
    return lambda draw, s: _call(draw, s, **{name: draw.normal(*(s.v if name == "v" else s.k)) * draw.reach(reach)})


def large_state(draw: Draw, s: Sizes) -> Call:
    """Short keys and large values: the state passes 65504, and small queries bring the output back."""
    k = unit_rows(draw.uniform(s.B, 1, s.Hk, s.K, low=0.5)) / 64
    v = draw.uniform(*s.v, low=2**14, high=2**15)
    return _call(draw, s, q=draw.normal(*s.k) / 256, k=k, v=v, g=0.0, beta=1.0)


def outliers(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s, v=draw.with_outliers(draw.normal(*s.v), 1000))


def shared_along_batch_and_heads(draw: Draw, s: Sizes) -> Call:
    shape = (1, s.T, 1, s.K)
    return _call(draw, s, q=draw.normal(*shape), k=unit_rows(draw.normal(*shape)), g=-0.03125, beta=0.75)
