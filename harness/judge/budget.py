"""The budget: limits on a kernel's error, derived from the errors of honest kernels on the same input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from goldref.judge.constants import LEANING, MARGIN
from goldref.reference.formats import FLOAT32, Array, Format


class Errors(NamedTuple):
    """How one output differs from the exact one."""

    #: The length of each row's error, a row being the last axis.
    rows: Array
    #: The error's component along the exact output, relative to it: -0.01 is 1% too small.
    gain: float

    @property
    def total(self) -> float:
        return _length(self.rows)


class Target:
    """The exact value of one output. Where that is not finite, it takes no part in the measures.

    Its rows are the last axis, unless it is flat, and `starts` says where each begins.
    """

    def __init__(self, name: str, exact: Array, format: Format, starts: Array | None = None) -> None:
        self.name, self.exact, self.format, self.starts = name, exact, format, starts
        self.finite = np.isfinite(exact)
        self._is_finite = bool(self.finite.all())
        self.values = self._where_finite(exact)
        self.row_lengths = self._row_lengths(self.values)
        self.length = _length(self.row_lengths)

    def _where_finite(self, x: Array) -> Array:
        return x if self._is_finite else np.where(self.finite, x, 0.0)

    def row_products(self, x: Array, y: Array) -> Array:
        return np.einsum("...i,...i->...", x, y) if self.starts is None else np.add.reduceat(x * y, self.starts)

    def _row_lengths(self, x: Array) -> Array:
        return np.sqrt(self.row_products(x, x))

    def lost(self, output: Array, *, exact_infinities: bool) -> Array:
        """Where it is finite and should not be, or the reverse; and where it lacks an infinity that must be exact."""
        lost = np.isfinite(output) != self.finite
        return lost | (np.isinf(self.exact) & (output != self.exact)) if exact_infinities else lost

    def difference(self, output: Array) -> Array:
        return self._where_finite(output) - self.values

    def errors(self, output: Array) -> Errors:
        difference = self.difference(output)
        if not np.isfinite(difference).all():
            return Errors(np.full(self.row_lengths.shape, np.inf), np.inf)
        gain = float(np.vdot(difference, self.values)) / self.length**2 if self.length else 0.0
        return Errors(self._row_lengths(difference), gain)

    def floor(self) -> Errors:
        """The errors of rounding the exact output once, which no kernel avoids."""
        spacing = self.format.spacing(self.values)
        if self.format.flushes:
            spacing = np.where(np.abs(self.values) < self.format.smallest_normal, self.format.smallest_normal, spacing)
        # Rounding errors are spread evenly over one spacing. They cancel in the gain, but not where values cluster,
        # and float32 library functions may lean one way by a unit in the last place.
        leaning = 2.0**-self.format.bits * LEANING + 2.0 ** (1 - FLOAT32.bits)
        return Errors(self._row_lengths(spacing) / math.sqrt(12), leaning)


@dataclass(frozen=True)
class Budget:
    """The limits for one output: on the error's length, on each row's, and on the gain."""

    total: float
    rows: Array
    gain: float

    @classmethod
    def enveloping(cls, target: Target, honest: Sequence[Errors]) -> "Budget":
        """MARGIN times the worst of the `honest` errors."""
        total = max(errors.total for errors in honest)
        rows = np.max([errors.rows for errors in honest], axis=0)
        gain = max(abs(errors.gain) for errors in honest)
        if target.length and math.isfinite(total):
            # A few draws can be lucky in one row, or in the gain; neither is held to less than its share of the whole.
            live = target.row_lengths > 0
            rows = np.maximum(rows, _median(rows[live] / target.row_lengths[live]) * target.row_lengths)
            gain = max(gain, total / target.length / math.sqrt(target.values.size))
        return cls(MARGIN * total, MARGIN * rows, MARGIN * gain)

    def accepts_zeros(self, target: Target) -> bool:
        """Whether it is too wide to mean anything. Where the exact output is zero, zeros are simply right."""
        return self.total >= target.length > 0 or math.isinf(self.total)


def _median(x: Array) -> float:
    """NumPy's own takes ten times as long on the few rows of most cases."""
    x = np.sort(x)
    return float(x[len(x) // 2] + x[(len(x) - 1) // 2]) / 2


def _length(x: Array) -> float:
    return math.sqrt(np.vdot(x, x))
