"""Inputs for polar_express."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from goldref.ops.call import Call
from goldref.ops.case import Family
from goldref.ops.draw import Draw, unit_rows
from goldref.reference.formats import Array
from goldref.reference.polar_express import Triple
from goldref.reference.schedules import paper_schedule


class Sizes(NamedTuple):
    M: int = 24
    N: int = 40
    steps: int = 5
    batch: tuple[int, ...] = ()

    @property
    def x(self) -> tuple[int, ...]:
        return (*self.batch, self.M, self.N)

    @property
    def work(self) -> int:
        return 3 * self.steps * math.prod(self.x) * min(self.M, self.N)

    @property
    def valid(self) -> bool:
        return True


def repeating(triple: Triple) -> Callable[[Draw, Sizes], list[Triple]]:
    return lambda draw, s: [triple] * s.steps


def _call(draw: Draw, s: Sizes, x: Array) -> Call:
    options = {"coefficients": list(paper_schedule(s.steps)), "norm_scale": 1.01, "eps": 1e-7}
    return Call(draw.dtype, {"x": draw.cast(np.broadcast_to(x, s.x))}, options)


def scaled(factor: float) -> Family:
    return lambda draw, s: _call(draw, s, draw.normal(*s.x) * factor)


def normal(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s, draw.normal(*s.x))


def with_norm(norm: float) -> Family:
    return lambda draw, s: _call(draw, s, draw.normal(*s.x) * norm / math.sqrt(s.M * s.N))


def unit_magnitudes(draw: Draw, s: Sizes) -> Call:
    """Squares and Gram diagonals that are long sums of nearly equal terms."""
    return _call(draw, s, draw.signs(*s.x) * draw.uniform(*s.x, low=1, high=1.1))


def exact_gram(draw: Draw, s: Sizes) -> Call:
    """Two orthogonal rows of powers of two, with a norm that is one too. A X then just fits the dtype, as A does."""
    digits = min(draw.format.bits // 2, 5)
    first = 2 * draw.integers(*s.batch, 1, low=4**digits // 4, high=3 * 4**digits // 8) + 1
    x = np.zeros(s.x)
    # A squared length, written in base 4, takes up to three entries for each digit.
    place = np.arange(3 * digits)
    for row, squared_length in enumerate((first, 4**digits - first)):
        is_used = place % 3 < (squared_length >> 2 * (place // 3)) % 4
        x[..., row, 2 * place + row] = is_used * 2.0 ** (place // 3)
    return _call(draw, s, x * draw.signs(*s.x))


def heavy_edges(draw: Draw, s: Sizes) -> Call:
    """The last entries of the longer side matter however many there are."""
    x = draw.normal(*s.x)
    (x if s.M > s.N else x.mT)[..., -1, :] *= max(1, math.sqrt(max(s.M, s.N)) / 3)
    return _call(draw, s, x)


def outliers(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s, draw.with_outliers(draw.normal(*s.x), 30))


def graded_batch(draw: Draw, s: Sizes) -> Call:
    """Matrices of very different sizes side by side, the first of them zero."""
    factors = np.ldexp(1.0, 4 * np.arange(math.prod(s.batch)) - 12)
    factors[0] = 0
    return _call(draw, s, draw.normal(*s.x) * factors.reshape(*s.batch, 1, 1))


def some_zero_lines(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s, draw.normal(*s.x) * (np.arange(s.M) % 3 != 1)[:, None] * (np.arange(s.N) % 4 != 1))


def one_nan_matrix(draw: Draw, s: Sizes) -> Call:
    x = draw.normal(*s.x)
    x.flat[0] = np.nan
    return _call(draw, s, x)


def repeated_along_batch(draw: Draw, s: Sizes) -> Call:
    return _call(draw, s, draw.normal(s.M, s.N))


def _mixed(draw: Draw, x: Array) -> Array:
    """`x` with its columns mixed by random reflections, which keep its singular values."""
    for _ in range(min(x.shape[-1], 12)):
        axis = unit_rows(draw.normal(x.shape[-1]))
        x = x - 2 * np.add.accumulate(x * axis, axis=-1)[..., -1:] * axis
    return x


def with_spectrum(octaves: int, rank: int | None = None) -> Family:
    """`rank` singular values, or all of them, that fall steadily through that many powers of two."""

    def prescribed(draw: Draw, s: Sizes) -> Call:
        count = min(s.M, s.N, rank or s.M)
        whole, part = np.divmod(np.arange(count) * octaves / max(count - 1, 1), 1)
        x = np.zeros((s.M, s.N))
        x[np.arange(count), np.arange(count)] = np.ldexp(1 - part / 2, -whole.astype(int))
        return _call(draw, s, _mixed(draw, _mixed(draw, x).T).T)

    return prescribed


def rank_one(noise: float = 0.0) -> Family:
    def outer_product(draw: Draw, s: Sizes) -> Call:
        return _call(draw, s, draw.normal(*s.batch, s.M, 1) * draw.normal(*s.batch, 1, s.N) + noise * draw.normal(*s.x))

    return outer_product
