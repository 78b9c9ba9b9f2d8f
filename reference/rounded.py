"""The arithmetic of an honest kernel: real rounding, wherever its Precision allows it."""

import math
import zlib
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import FLOAT32, Array, BlockFormat, Format, SplitFormat
from goldref.reference.library import polynomial_error
from goldref.reference.precision import Precision, Role, Site

# Vendors' exp, log, sqrt and tanh are off by about twice as much as a correctly rounded result.
_LIBRARY_FUNCTION = Format(FLOAT32.bits - 1)
_SUM_BLOCK = 256
_STRIP = 256
#: Rows that are a multiple of so many bytes apart compete for the same places in the cache, so it holds only so many.
_COLLIDING, _NARROW_STRIP = 2048, 16
_FEW_COLUMNS = 8
_OVERFLOWED = 2.0**400
#: One draw in so many has no dither in a traced function's sites and sums. It is prime, so every form meets one.
_PLAIN_EVERY = 7


class RoundedArithmetic(Arithmetic):
    """One draw of the errors that a kernel of the declared precision makes.

    Each site scales its values by a factor of its own before rounding, and back after. So draws differ, while equal
    values still get equal errors, and a long sum still stalls or drifts: random noise would model neither. Odd draws
    add in reverse order, and split operands by truncation. With `draw=None` nothing is scaled, and whatever is
    representable stays exact.
    """

    def __init__(self, precision: Precision, dtype: str, draw: int | None = 0) -> None:
        self._precision, self._dtype, self._draw = precision, dtype, draw
        self._operands = precision.operand_format(dtype)
        self._accumulator = precision.accumulator_format(dtype)
        self._formats: dict[Site, Format] = {}
        self._factors: dict[str, float] = {}
        self._is_odd = bool(draw and draw % 2)
        self._is_plain = bool(draw and draw // 2 % _PLAIN_EVERY == _PLAIN_EVERY // 2)
        self._order = slice(None, None, -1 if self._is_odd else 1)

    def redrawn(self) -> Arithmetic:
        if self._draw is None:
            return self
        again = copy(self)
        again._factors = {}
        again._factors["product"] = self._factor("product again")
        again._order = slice(None, None, -self._order.step)
        return again

    def lift(self, x: Any) -> Array:
        lifted = super().lift(x)
        if self._precision.flush_subnormals:
            return np.where(np.abs(lifted) < FLOAT32.smallest_normal, 0.0, lifted)
        return lifted

    def store(self, site: Site, x: Array) -> Array:
        format = self._format(site)
        if site.role is Role.INPUT and format.holds(site.default_format(self._dtype)):
            return x
        # Dither hides that a rounded value times nearly 1 rounds back to itself, which biases a whole row.
        if site.dtype and self._is_plain:
            return format.round(np.asarray(x))
        return self._round(site.name, format, x)

    def quantise(self, site: Site, x: Array, ways: Sequence[Callable[[Array], Array]]) -> Array:
        # With no dither: activations that lie on the grid stay there in every kernel, and the budget then stays tight.
        if site.name not in self._precision.sites:
            x = ways[(self._draw or 0) // 2 % len(ways)](x)
        return self.store(site, x)

    def constant(self, x: Any, site: Site | None = None) -> Array:
        # Every kernel narrows a constant in the same way, so that rounding is not dithered.
        value = self.lift(x) if site is None else self._format(site).round(self.lift(x))
        return self._round("constant", FLOAT32, value)

    def matmul(self, a: Array, b: Array) -> Array:
        if isinstance(self._operands, SplitFormat):
            return self._in_passes(replace(self._operands, truncates=self._cuts_terms()), a, b)
        if self._operands:
            # One factor for both, since the two sides of X X^T are rounded alike.
            a, b = (self._round("operands", self._operands, x) for x in (a, b))
        return self._multiply(a, b)

    def _multiply(self, a: Array, b: Array) -> Array:
        """a @ b, for operands that are already rounded."""
        return self._accumulate("product", a, b, self._chain)

    def _cuts_terms(self) -> bool:
        return self._is_odd

    def _in_passes(self, format: SplitFormat, a: Array, b: Array) -> Array:
        """Every term of `a` times every term of `b`, but for the smallest products, which are left out."""
        factor = self._factor("operands")
        left, right = (np.array(format.terms(x * factor)) / factor for x in (a, b))
        return self._add_passes([(left[i], right[order - i]) for order in range(len(left)) for i in range(order + 1)])

    def _add_passes(self, passes: list[tuple[Array, Array]]) -> Array:
        total = self._multiply(*passes[0])
        for a, b in passes[1:]:
            total = self._round("product", self._accumulator, total + a @ b)
        return total

    def sum(self, x: Array) -> Array:
        return self._accumulate("sum", x, np.ones((x.shape[-1], 1)), self._chain)

    def traced_sum(self, x: Array) -> Array:
        # Half inputs plus a constant lie on a grid, so their long sum rounds one way. Dither moves them off it.
        if self._is_plain:
            self._factors["sum"] = 1.0
        return self.sum(x)

    def cumsum(self, x: Array) -> Array:
        factor = self._factor("cumsum")
        return np.add.accumulate((x * factor).astype(np.float32), axis=-1).astype(np.float64) / factor

    def apply(self, function: str, x: Array) -> Array:
        exact = super().apply(function, x)
        if function == "exp" and np.any(overflows := exact > 1 / FLOAT32.smallest_normal):
            # In float32 it overflows, which takes a sigmoid to 0 a little early: MLX's from exp(88), and any whose
            # reciprocal flushes from 2^126. Infinity would spoil the gradients.
            exact = np.where(overflows, np.maximum(exact, _OVERFLOWED), exact)
        # Every library gets exp(0) right, and a decay of exactly 1 must not drift. Nor may a saturated tanh.
        return np.where(np.abs(exact) == 1, exact, self._round(function, _LIBRARY_FUNCTION, exact))

    def erf(self, x: Array) -> Array:
        exact = super().erf(x)
        return self.approximate("erf", exact, lambda: polynomial_error(exact, x))

    def approximate(self, name: str, x: Array, error: Callable[[], Any], half_error: float = 0.0) -> Array:
        if self._draw is None:
            return x
        # An approximation leans one way, and its error is a function of the value: half of it is each.
        lean = math.log2(self._factor(f"{name} lean"))
        scatter = np.frexp(x)[0] * (self._factor(f"{name} scatter") * 2.0**30)
        size = np.abs(error()) + (half_error * np.abs(x) if half_error and self._dtype != "float32" else 0.0)
        miss = size * (lean + scatter - np.rint(scatter))
        return np.where(np.isfinite(miss), x + miss, x)

    def chance(self, name: str, shape: tuple[int, ...]) -> Array | None:
        """Numbers from 0 to 1, fixed for this draw and name."""
        return None if self._draw is None else np.random.default_rng([self._draw, *name.encode()]).random(shape)

    def _format(self, site: Site) -> Format:
        if site not in self._formats:
            self._formats[site] = self._precision.site_format(site, self._dtype)
        return self._formats[site]

    def _factor(self, name: str) -> float:
        """A factor from one binade around 1, fixed for this draw and name."""
        if self._draw is None:
            return 1.0
        if name not in self._factors:
            self._factors[name] = _dither(self._draw, name)
        return self._factors[name]

    def _round(self, name: str, format: Format, x: Array) -> Array:
        factor = self._factor(name)
        if isinstance(format, BlockFormat):  # Its own scale cancels the factor, so its step varies by a few percent.
            format = replace(format, stretch=factor**0.125)
        scaled = np.asarray(x * factor)
        if format != FLOAT32:
            return format.round(scaled) / factor
        # Back into the same memory: allocating is most of the cost of a large array.
        reused = scaled if scaled.ndim and scaled.dtype == np.float64 else None
        return np.divide(scaled.astype(np.float32), factor, out=reused, dtype=np.float64)

    def _accumulate(self, name: str, a: Array, b: Array, chain: Callable[[Array, Array], Array]) -> Array:
        """a @ b, in this draw's order. `chain` multiplies, rounding its accumulator after every step."""
        factor = self._factor(name)
        if factor > 1 and max(a.max(initial=0), -a.min(initial=0)) * factor > FLOAT32.largest:
            factor /= 2  # The same dither, without an overflow that no kernel would have.
        a, b = a[..., self._order] * factor, b[..., self._order, :]
        depth = a.shape[-1]
        if self._precision.summation == "blocked" and depth > _SUM_BLOCK:
            block = max(_SUM_BLOCK, math.isqrt(depth))
            starts = range(0, depth, block)
            partials = np.stack([chain(a[..., k : k + block], b[..., k : k + block, :]) for k in starts], -1)
            return self._chain(partials, np.ones((len(starts), 1)))[..., 0] / factor
        return chain(a, b) / factor

    def _chain(self, a: Array, b: Array) -> Array:
        block = self._precision.accumulator_block
        if self._accumulator == FLOAT32 and block == 1:
            return sequential_float32_matmul(a, b).astype(np.float64)
        total = self._accumulator.round(a[..., :block] @ b[..., :block, :])
        for k in range(block, a.shape[-1], block):
            total = self._accumulator.round(total + a[..., k : k + block] @ b[..., k : k + block, :])
        return total


@lru_cache(maxsize=1 << 14)
def _dither(draw: int, name: str) -> float:
    """Seeding a generator takes longer than rounding a small array, and every call has the same draws."""
    word = int(np.random.PCG64([draw, zlib.crc32(name.encode())]).random_raw())
    return 2.0 ** (word / 2**64 - 0.5)


def _as_float32_rows(x: Array) -> Array:
    """In C order. A long transpose, such as that of a cache of keys, is copied in strips that the CPU's cache holds."""
    strip = _STRIP if x.strides[-1] % _COLLIDING else _NARROW_STRIP
    if x.shape[-1] <= strip or abs(x.strides[-1]) <= x.itemsize:
        return x.astype(np.float32, order="C")
    copied = np.empty(x.shape, np.float32)
    for start in range(0, x.shape[-1], strip):
        copied[..., start : start + strip] = x[..., start : start + strip]
    return copied


def sequential_float32_matmul(a: Array, b: Array) -> Array:
    """a @ b in float32, adding the products strictly in order, as the least careful honest kernel does."""
    if b.shape[-1] < _FEW_COLUMNS and a.shape[-2] >= _FEW_COLUMNS:  # The same sums, with a longer inner loop.
        return np.ascontiguousarray(sequential_float32_matmul(b.mT, a.mT).mT)
    a, b = a.astype(np.float32, order="C"), _as_float32_rows(b)
    if b.shape[-1] == 1:
        return np.add.accumulate(a * b.mT, axis=-1)[..., -1:]
    # With two or more contiguous columns einsum's inner loop runs along them, which leaves the sum in order.
    return np.einsum("...ik,...kj->...ij", a, b)
