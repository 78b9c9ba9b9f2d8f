"""One output of one block: each row's error and limit, and the few numbers that are kept of them."""

from typing import NamedTuple

import numpy as np

from goldref.judge.budget import Target
from goldref.judge.constants import MARGIN, NEAR
from goldref.judge.parts import Cut, Estimate, Parts, flat
from goldref.ops.split import Box
from goldref.reference.formats import Array

#: How many of the rows that add most to a bias are drawn on before it is a failure.
LEANING_ROWS = 4


class Element(NamedTuple):
    #: Its flat index in the whole output.
    place: int
    value: float
    expected: float


class Row(NamedTuple):
    ratio: float
    error: float
    limit: float
    #: Its element that is furthest off.
    worst: Element


class Tally(NamedTuple):
    """What is kept of one output of one block."""

    rows: int
    #: The squared lengths of the exact output, the error and the rows' limits; and the error's product with the first.
    squares: tuple[float, float, float]
    product: float
    worst: Row
    #: The place of each row that is over its limit, reduced to their number and the corners of a box around them.
    over: int
    corners: tuple[Array, ...]
    #: The least and the greatest shares of `product`, each with its row's place and this block.
    leaning: list[tuple[float, int, Box]]
    has_finite: bool
    undefined: int
    #: How many elements are finite on one side only, the first of them, and whether any should be finite.
    lost: int
    first_lost: Element | None
    is_lost_where_finite: bool


class Rows:
    """A row here is at most one piece of the output's row."""

    def __init__(self, cut: Cut, index: int, target: Target, *, may_be_undefined: bool, exact_infinities: bool) -> None:
        assert target.starts is not None
        self.cut, self.index, self.target, self._starts = cut, index, target, target.starts
        self._output, self.places = flat([cut.outputs[index]]), cut.places(index, target.starts)
        self._undefined = np.isnan(target.exact) & may_be_undefined
        self._lost = target.lost(self._output, exact_infinities=exact_infinities) & ~self._undefined
        self._difference = target.difference(self._output)
        self._difference[self._lost] = 0.0
        self.errors = np.sqrt(target.row_products(self._difference, self._difference))
        #: What the output's own rounding allows each row, or the draws on it where there have been any.
        self._own_limits = MARGIN * target.floor().rows
        self._is_drawn = np.zeros(len(self.errors), bool)

    @property
    def gain(self) -> float:
        return float(self._difference @ self.target.values) / (self.target.length**2 or 1.0)

    def limits(self, estimate: Estimate) -> Array:
        return np.maximum(self._own_limits, estimate.row * self.target.row_lengths)

    def suspects(self, estimate: Estimate) -> Array:
        """The rows that come near what the sample surely allows them, and have not been drawn on."""
        surely = np.maximum(self._own_limits, estimate.low_row * self.target.row_lengths)
        return np.flatnonzero((self.errors > NEAR * surely) & ~self._is_drawn)

    def within(self, cut: Cut, parts: Parts) -> Array:
        """Which of its rows the draws on a cut have. In any box, rows are in the order of the whole output."""
        starts = parts.targets[parts.position(self.target.name)].starts
        assert starts is not None
        return np.searchsorted(self.places, cut.places(self.index, starts))

    def drawn(self, rows: Array, limits: Array) -> None:
        self._own_limits[rows], self._is_drawn[rows] = np.maximum(self._own_limits[rows], limits), True

    def drawn_so_far(self) -> tuple[Array, Array]:
        return np.flatnonzero(self._is_drawn), self._own_limits[self._is_drawn]

    def first_lost(self) -> Element | None:
        return self._element(int(np.argmax(self._lost))) if self._lost.any() else None

    def worst(self, rows: Array, limits: Array) -> Row:
        """Of these `rows`, which have these `limits`."""
        at = int(np.argmax(self.errors[rows] / limits))
        row, ends = rows[at], np.append(self._starts[1:], self._output.size)
        element = self._starts[row] + np.argmax(np.abs(self._difference[self._starts[row] : ends[row]]))
        return Row(float(self.errors[row] / limits[at]), self.errors[row], limits[at], self._element(int(element)))

    def _element(self, index: int) -> Element:
        place = self.cut.places(self.index, np.array(index))
        return Element(int(place), self._output[index], self.target.exact[index])

    def tally(self, estimate: Estimate, shape: tuple[int, ...]) -> Tally:
        target, limits = self.target, self.limits(estimate)
        products = target.row_products(self._difference, target.values)
        order, over = np.argsort(products), np.flatnonzero(self.errors > limits)
        lasts = np.append(self._starts[1:], self._output.size)[over] - 1
        ends = np.array(np.unravel_index(np.append(self.places[over], self.cut.places(self.index, lasts)), shape))
        return Tally(
            len(limits),
            (target.length**2, float(self.errors @ self.errors), float(limits @ limits)),
            float(products.sum()),
            self.worst(np.arange(len(limits)), limits),
            len(over),
            (ends.min(axis=1), ends.max(axis=1)) if len(over) else (),
            [(products[i], self.places[i], self.cut.box) for i in {*order[:LEANING_ROWS], *order[-LEANING_ROWS:]}],
            bool(target.finite.any()),
            int(self._undefined.sum()),
            int(self._lost.sum()),
            self.first_lost(),
            bool((self._lost & target.finite).any()),
        )
