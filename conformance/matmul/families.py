"""Inputs for matmul."""

import math
from typing import NamedTuple

import numpy as np

from goldref.ops.call import Call
from goldref.ops.case import Family
from goldref.ops.draw import Draw
from goldref.reference.formats import Array, Format


class Sizes(NamedTuple):
    M: int = 33
    N: int = 40
    K: int = 48
    a_batch: tuple[int, ...] = ()
    b_batch: tuple[int, ...] = ()

    @property
    def a(self) -> tuple[int, ...]:
        return (*self.a_batch, self.M, self.K)

    @property
    def b(self) -> tuple[int, ...]:
        return (*self.b_batch, self.K, self.N)

    @property
    def work(self) -> int:
        return math.prod(np.broadcast_shapes(self.a_batch, self.b_batch)) * self.M * self.N * self.K

    @property
    def valid(self) -> bool:
        return True


def _call(draw: Draw, a: Array, b: Array) -> Call:
    return Call(draw.dtype, {"a": draw.cast(a), "b": draw.cast(b)})


def normal(draw: Draw, s: Sizes) -> Call:
    return _call(draw, draw.normal(*s.a), draw.normal(*s.b))


def positive(draw: Draw, s: Sizes) -> Call:
    """Every product has the same sign, so the sum outgrows its terms."""
    return _call(draw, draw.uniform(*s.a), draw.uniform(*s.b))


def equal_terms(draw: Draw, s: Sizes) -> Call:
    """Each output adds one value K times, so every step rounds the same way."""
    a, b = draw.uniform(*s.a[:-1], 1, low=0.5), draw.uniform(*s.b_batch, 1, s.N, low=0.5)
    return _call(draw, np.broadcast_to(a, s.a), np.broadcast_to(b, s.b))


def one_large_term(draw: Draw, s: Sizes) -> Call:
    """The first product is as large as all the rest together."""
    a = draw.uniform(*s.a)
    a[..., 0] = s.K / 2
    return _call(draw, a, draw.uniform(*s.b, low=0.5))


def integers(largest: int, smallest: int | None = None) -> Family:
    """Sums that float32 holds exactly, in any order."""

    def small_integers(draw: Draw, s: Sizes) -> Call:
        low = -largest if smallest is None else smallest
        return _call(draw, draw.integers(*s.a, low=low, high=largest), draw.integers(*s.b, low=low, high=largest))

    return small_integers


def _one_bit_above_one(draw: Draw, shape: tuple[int, ...]) -> Array:
    """Starts 1 + 2^-1, 1 + 2^-2, ... down to the dtype's last bit, which shows just how many bits survive."""
    values = draw.full_significands(math.prod(shape))
    count = min(values.size, draw.format.bits - 1)
    values[:count] = 1 + np.ldexp(1.0, -np.arange(1, count + 1))
    return values.reshape(shape)


def ones_times_v(draw: Draw, s: Sizes) -> Call:
    return _call(draw, np.ones(s.a), _one_bit_above_one(draw, s.b))


def v_times_ones(draw: Draw, s: Sizes) -> Call:
    return _call(draw, _one_bit_above_one(draw, s.a), np.ones(s.b))


def selecting(side: str, *, shuffled: bool, bits: int | None = None) -> Family:
    """One operand is an identity or permutation matrix; the other's values need every bit, and span binades.

    With `bits` they need only that many, so a kernel that declares operands of that width must keep them all.
    """

    def selection(draw: Draw, s: Sizes) -> Call:
        order = draw.permutation(s.K) if shuffled else np.arange(s.K)
        selector = order[np.arange(s.M if side == "a" else s.N) % s.K, None] == np.arange(s.K)
        shape = s.b if side == "a" else s.a
        values = draw.full_significands(*shape) * draw.powers_of_two(*shape, low=-8, high=8)
        values = Format(bits).round(values) if bits else values
        return _call(draw, selector, values) if side == "a" else _call(draw, values, selector.T)

    return selection


def single_products(draw: Draw, s: Sizes) -> Call:
    """Each row of `a` has one entry that is not zero, so each output is one product, with twice the dtype's bits."""
    position = draw.integers(*s.a[:-1], 1, low=0, high=s.K - 1)
    return _call(draw, draw.full_significands(*s.a) * (position == np.arange(s.K)), draw.full_significands(*s.b))


def scaled(a_reach: float, b_reach: float) -> Family:
    """Operands that far towards the ends of the dtype's range, with outputs of about the product of the two."""

    def scaled_operands(draw: Draw, s: Sizes) -> Call:
        a = draw.uniform(*s.a, low=1, high=1.99) * draw.signs(*s.a) * draw.reach(a_reach)
        b = draw.uniform(*s.b, low=1, high=1.99) * draw.signs(*s.b) * draw.reach(b_reach)
        return _call(draw, a, b)

    return scaled_operands


def subnormal_operands(side: str) -> Family:
    def subnormals(draw: Draw, s: Sizes) -> Call:
        tiny, large = draw.format.smallest_normal / 4, draw.reach(0.8)
        a_scale, b_scale = (tiny, large) if side == "a" else (large, tiny)
        return _call(draw, draw.normal(*s.a) * a_scale, draw.normal(*s.b) * b_scale)

    return subnormals


def subnormal_outputs(draw: Draw, s: Sizes) -> Call:
    return _call(draw, draw.normal(*s.a) * draw.reach(-0.5) / 8, draw.normal(*s.b) * draw.reach(-0.5) / 8)


def overflowing_partial_sums(draw: Draw, s: Sizes) -> Call:
    """Products and partial sums pass 65504, and then nearly cancel."""
    half = s.K // 2
    a, b = draw.normal(*s.a), draw.normal(*s.b)
    a[..., :half] = a[..., half : 2 * half] = draw.uniform(*s.a[:-1], half, low=256, high=512)
    b[..., :half, :] = draw.uniform(*s.b_batch, half, s.N, low=256, high=512)
    b[..., half : 2 * half, :] = 2 * b[..., half : 2 * half, :] - b[..., :half, :]
    return _call(draw, a, b)


def outliers(draw: Draw, s: Sizes) -> Call:
    return _call(draw, draw.with_outliers(draw.normal(*s.a), 1000), draw.normal(*s.b) / 4)


def graded_rows(draw: Draw, s: Sizes) -> Call:
    """Rows of very different sizes, which one scale for the whole tensor would wipe out."""
    span = draw.format.max_exponent // 2
    return _call(draw, draw.normal(*s.a) * draw.powers_of_two(*s.a[:-1], 1, low=-span, high=span), draw.normal(*s.b))


def graded_terms(draw: Draw, s: Sizes) -> Call:
    """Large columns of `a` meet small rows of `b`, so that all terms matter alike."""
    span = draw.format.max_exponent // 2
    sizes = draw.powers_of_two(s.K, low=-span, high=span)
    return _call(draw, draw.normal(*s.a) * sizes, draw.normal(*s.b) / sizes[:, None])


def cancelling(draw: Draw, s: Sizes) -> Call:
    """A large mean in `a` meets columns of `b` that sum to zero."""
    half = s.K // 2
    b = draw.normal(*s.b)
    b[..., half : 2 * half, :] = -b[..., :half, :]
    return _call(draw, 64 + draw.normal(*s.a), b)


def sparse(draw: Draw, s: Sizes) -> Call:
    """Whole rows and tiles of zeros, whose outputs a kernel must still write."""
    a = draw.normal(*s.a) * (draw.uniform(*s.a) < 0.2)
    a[..., : s.M // 2, :] = 0
    return _call(draw, a, draw.normal(*s.b))


def one_nan(draw: Draw, s: Sizes) -> Call:
    a = draw.normal(*s.a)
    a[..., s.M // 2, 0] = np.nan
    return _call(draw, a, draw.normal(*s.b))


def repeated_along_batch_and_rows(draw: Draw, s: Sizes) -> Call:
    a, b = draw.normal(*s.a_batch, 1, s.K), draw.normal(s.K, s.N)
    return _call(draw, np.broadcast_to(a, s.a), np.broadcast_to(b, s.b))
