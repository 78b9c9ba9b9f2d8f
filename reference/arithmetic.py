"""The operations that a formula may use, in float64 and in mpmath. `rounded` has the third arithmetic."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import numpy as np

from goldref.reference.formats import Array, widen
from goldref.reference.precision import Site

_SHORT_ROW = 8
_NOT_IN_NUMPY = {name: np.vectorize(getattr(math, name), otypes=[np.float64]) for name in ("erf", "erfc")}


class Arithmetic:
    """float64, and the interface of all three arithmetics. Values are NumPy arrays; + - * / are used as they are."""

    def redrawn(self) -> "Arithmetic":
        """The arithmetic of the same work done a second time, which may add up its products in another order."""
        return self

    def lift(self, x: Any) -> Array:
        """An input or a constant, exactly, as this arithmetic's numbers."""
        return widen(np.asarray(x))

    def store(self, site: Site, x: Array) -> Array:
        """Mark that a kernel holds `x` in a finite format here."""
        return x

    def quantise(self, site: Site, x: Array, ways: Sequence[Callable[[Array], Array]]) -> Array:
        """Mark that a kernel may quantise `x` here in any of these `ways`, unless it declares the site's format."""
        return self.store(site, x)

    def constant(self, x: Any, site: Site | None = None) -> Array:
        """A scalar argument, which a kernel holds in float32, or in the format of `site`."""
        return self.lift(x)

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def sum(self, x: Array) -> Array:
        """Over the last axis, which is kept."""
        return x.sum(axis=-1, keepdims=True)

    def traced_sum(self, x: Array) -> Array:
        """A sum in a traced function."""
        return self.sum(x)

    def peak(self, x: Array) -> Array:
        """The maximum over the last axis, for a softmax to subtract. That changes nothing, so it has no gradient."""
        # NumPy starts a loop for each row, so short rows go much faster column by column.
        return (np.asfortranarray(x) if x.shape[-1] <= _SHORT_ROW else x).max(axis=-1, keepdims=True)

    def cumsum(self, x: Array) -> Array:
        return np.cumsum(x, axis=-1)

    def invert_unit_lower(self, a: Array) -> Array:
        """The inverse of I + (the strictly lower part of `a`), by forward substitution."""
        size = a.shape[-1]
        inverse = self.lift(np.broadcast_to(np.eye(size), a.shape)).copy()
        for i in range(1, size):
            inverse[..., i : i + 1, :i] = -self.matmul(a[..., i : i + 1, :i], inverse[..., :i, :i])
        return inverse

    def exp(self, x: Array) -> Array:
        return self.apply("exp", x)

    def log(self, x: Array) -> Array:
        return self.apply("log", x)

    def sqrt(self, x: Array) -> Array:
        return self.apply("sqrt", x)

    def tanh(self, x: Array) -> Array:
        return self.apply("tanh", x)

    def erf(self, x: Array) -> Array:
        return self.apply("erf", x)

    def apply(self, function: str, x: Array) -> Array:
        """A function of the maths library, by the name that NumPy and mpmath share."""
        return (_NOT_IN_NUMPY.get(function) or getattr(np, function))(x)

    def approximate(self, name: str, x: Array, error: Callable[[], Any], half_error: float = 0.0) -> Array:
        """Mark that a kernel may miss `x` by up to `error()`, and with half inputs by `half_error` of `x` more."""
        return x


class PeakArithmetic(Arithmetic):
    """float64 that records the largest finite magnitude at each site, to tell which formats the exact values fit."""

    def __init__(self) -> None:
        self.peaks: dict[Site, float] = {}

    def apply(self, function: str, x: Array) -> Array:
        """What overflows even float64 stays finite, so that it counts as a peak."""
        y = super().apply(function, x)
        return np.where(np.isinf(y) & np.isfinite(x) & (np.abs(x) > 1), np.copysign(2.0**400, y), y)

    def store(self, site: Site, x: Array) -> Array:
        self.peaks[site] = float(np.max(np.abs(x), where=np.isfinite(x), initial=self.peaks.get(site, 0.0)))
        return x


class OverflowingArithmetic(Arithmetic):
    """float64, but what a site's default format cannot hold, or what passes `ceiling`, becomes infinite."""

    def __init__(self, dtype: str, ceiling: float = math.inf) -> None:
        self._dtype, self._ceiling = dtype, ceiling

    def store(self, site: Site, x: Array) -> Array:
        largest = min(site.default_format(self._dtype).largest, self._ceiling)
        return np.where(np.abs(x) > largest, np.copysign(np.inf, x), x)


class TroughArithmetic(Arithmetic):
    """float64 that records, at each site, the peak of the smallest row that is not zero."""

    def __init__(self) -> None:
        self.troughs: dict[Site, float] = {}

    def store(self, site: Site, x: Array) -> Array:
        rows = np.max(np.abs(np.atleast_1d(x)), axis=-1, initial=0.0)
        self.troughs[site] = float(np.min(rows, where=rows > 0, initial=self.troughs.get(site, np.inf)))
        return x


class MpArithmetic(Arithmetic):
    """Object arrays of mpmath numbers, in a context of their own so that mpmath's global precision is left alone."""

    def __init__(self, digits: int = 50) -> None:
        self._context = mpmath.mp.clone()
        self._context.dps = digits

    def lift(self, x: Any) -> Array:
        # One formula may hand its own numbers to another, and float64 would take their digits.
        return _each(self._context.mpf, x if np.asarray(x).dtype == object else super().lift(x))

    def matmul(self, a: Array, b: Array) -> Array:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b.mT))
        product = np.empty((*batch, a.shape[-2], b.shape[-2]), object)
        for index in np.ndindex(batch):
            columns = b[index].tolist()
            for i, row in enumerate(a[index].tolist()):
                product[index][i] = [self._context.fdot(row, column) for column in columns]
        return product

    def apply(self, function: str, x: Array) -> Array:
        return _each(getattr(self._context, function), x)


def _each(function: Callable[[Any], Any], x: Array) -> Array:
    return np.asarray(np.frompyfunc(function, 1, 1)(x), object)
