"""Inputs for sdpa."""

import math
from typing import Any, NamedTuple

import numpy as np

from goldref.ops.call import Call
from goldref.ops.case import Family
from goldref.ops.draw import Draw, unit_rows
from goldref.reference.formats import Array


class Sizes(NamedTuple):
    B: int = 1
    Hq: int = 2
    Hkv: int = 2
    Lq: int = 21
    Lk: int = 70
    D: int = 32
    #: 0 stands for D.
    Dv: int = 0

    @property
    def q(self) -> tuple[int, ...]:
        return (self.B, self.Hq, self.Lq, self.D)

    @property
    def k(self) -> tuple[int, ...]:
        return (self.B, self.Hkv, self.Lk, self.D)

    @property
    def v(self) -> tuple[int, ...]:
        return (self.B, self.Hkv, self.Lk, self.Dv or self.D)

    @property
    def scores(self) -> tuple[int, ...]:
        return (self.B, self.Hq, self.Lq, self.Lk)

    @property
    def work(self) -> int:
        return math.prod(self.scores) * (self.D + self.v[-1])

    @property
    def valid(self) -> bool:
        return self.Hq % self.Hkv == 0


def _call(draw: Draw, s: Sizes, scale: float | None = None, **given: Any) -> Call:
    """Normal arrays and the usual scale, but for those `given`."""
    shapes = {"q": s.q, "k": s.k, "v": s.v}
    arrays = {name: given[name] if name in given else draw.normal(*shape) for name, shape in shapes.items()}
    arrays = {name: draw.cast(np.broadcast_to(x, shapes[name])) for name, x in arrays.items()}
    return Call(draw.dtype, arrays, {"scale": 1 / math.sqrt(s.D) if scale is None else scale})


def _with_offsets(draw: Draw, s: Sizes, offsets: Any, spread: float = 1.0, **given: Any) -> Call:
    """Scores of about `spread`, plus one offset for each key, which channel 0 carries.

    The scale is a power of four, so that no way of applying it rounds k.
    """
    largest = float(np.max(np.abs(offsets)))
    carrier = 2.0 ** (math.frexp(largest)[1] // 2 + 1)
    q, k = draw.normal(*s.q) * (4 * spread / math.sqrt(s.D)), draw.normal(*s.k)
    q[..., 0], k[..., 0] = carrier, 4 * np.asarray(offsets) / carrier
    return _call(draw, s, 0.25, q=q, k=k, **given)


def normal(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s)


def peaked(draw: Draw, s: Sizes) -> Call:
    """Scores with a spread of 6, so that a few keys take all the weight."""
    return _call(draw, s, q=6 * draw.normal(*s.q))


def outliers(draw: Draw, s: Sizes) -> Call:
    q, k = (draw.with_outliers(draw.normal(*shape), 8) for shape in (s.q, s.k))
    return _call(draw, s, q=q, k=k, v=draw.with_outliers(draw.normal(*s.v), 1000))


def heavy_edges(draw: Draw, s: Sizes) -> Call:
    """The first and last keys matter however many there are, and a padding key with score 0 would swamp them all."""
    offsets = np.full(s.Lk, -8.0)
    offsets[[0, -1]] += s.Lk.bit_length() // 2
    return _with_offsets(draw, s, offsets)


def shifted(shift: float) -> Family:
    """Every score is moved by `shift`, which a softmax ignores and a narrow score or a sentinel does not."""
    return lambda draw, s: _with_offsets(draw, s, shift)


def drifting(total: float) -> Family:
    """Scores climb or fall by `total` along the keys, so the running maximum is always, or never, overtaken."""
    return lambda draw, s: _with_offsets(draw, s, np.arange(s.Lk) * total / s.Lk)


def spiked(position: float, height: float) -> Family:
    """One key, that far along, stands `height` above the rest."""
    return lambda draw, s: _with_offsets(draw, s, height * (np.arange(s.Lk) == int(position * (s.Lk - 1))))


def far_apart(sign: int) -> Family:
    """Scores near the end of the range, so far apart that one key wins outright."""

    def extreme_scores(draw: Draw, s: Sizes) -> Call:
        size = 2.0 ** min(draw.format.max_exponent - 1, 53)
        q, k = np.zeros(s.q), np.zeros(s.k)
        winner = draw.permutation(*s.k[:-1]) == 0
        q[..., :4], k[..., :4] = size, sign * size * (1.5 + sign * winner[..., None] / 4)
        return _call(draw, s, 1.0, q=q, k=k)

    return extreme_scores


def needles(draw: Draw, s: Sizes) -> Call:
    """Each query looks for one key, and together they cover the whole context."""
    k = unit_rows(draw.normal(*s.k)) * 4
    targets = np.arange(s.Lq) * (s.Lk - 1) // max(s.Lq - 1, 1)
    return _call(draw, s, 1.0, q=np.repeat(k[:, :, targets], s.Hq // s.Hkv, axis=1), k=k)


def flat(draw: Draw, s: Sizes) -> Call:
    """q = 0 and positive values: the output is a long sum of one sign."""
    return _call(draw, s, q=0.0, v=draw.uniform(*s.v, low=0.5, high=1.5))


def nearly_flat(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s, q=draw.normal(*s.q) / 16, v=draw.uniform(*s.v, low=0.5, high=1.5))


def all_but_flat(draw: Draw, s: Sizes) -> Call:
    """Weights that differ by less than the last place of their sum, so that a running total rounds them all one way."""
    return _with_offsets(draw, s, draw.normal(s.Lk) / 4096, spread=0, v=draw.uniform(*s.v, low=0.5, high=1.5))


def all_ones(draw: Draw, s: Sizes) -> Call:
    """q = k = 0 and v = 1, so the output is 1."""
    return _call(draw, s, q=0.0, k=0.0, v=1.0)


def constant_values(draw: Draw, s: Sizes) -> Call:
    """Every key has the same value, so the output is that value whatever the scores."""
    return _call(draw, s, v=draw.full_significands(s.B, s.Hkv, 1, s.v[-1]))


def exacting_values(draw: Draw, s: Sizes) -> Call:
    """Values that need every bit of the dtype."""
    return _call(draw, s, v=draw.full_significands(*s.v) * draw.powers_of_two(*s.v, low=-4, high=4))


def large_flat_values(draw: Draw, s: Sizes) -> Call:
    """The mean of V fits the dtype, and in float16 its sum does not."""
    size = 2.0 ** min(draw.format.max_exponent - 1, 100)
    return _call(draw, s, q=draw.normal(*s.q) / 16, v=draw.uniform(*s.v, low=1, high=2) * size)


def scaled_values(reach: float) -> Family:
    return lambda draw, s: _call(draw, s, v=draw.normal(*s.v) * draw.reach(reach))


def lopsided(reach: float) -> Family:
    """q is scaled one way and k the other, so that the scores are ordinary."""

    def opposite_scales(draw: Draw, s: Sizes) -> Call:
        return _call(draw, s, q=draw.normal(*s.q) * draw.reach(reach), k=draw.normal(*s.k) / draw.reach(reach))

    return opposite_scales


def large_products(draw: Draw, s: Sizes) -> Call:
    """q.k passes 65504, and only the scale brings it back."""
    return _call(draw, s, 2.0**-18, q=256 * draw.normal(*s.q), k=256 * draw.normal(*s.k))


def tiny_scores(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s, q=draw.normal(*s.q) / 1024)


def one_nan_query(draw: Draw, s: Sizes) -> Call:
    q = draw.normal(*s.q)
    q[0, 0, s.Lq // 2, -1] = np.nan
    return _call(draw, s, q=q)


def shared_along_batch_and_heads(draw: Draw, s: Sizes) -> Call:
    k: Array = draw.normal(*s.k[2:])
    return _call(draw, s, q=draw.normal(*s.q[1:]), k=k, v=draw.normal(*s.v[2:]))
