"""Attention in blocks: some queries of some heads, each against all of its keys."""

from functools import cached_property
from typing import Any

import numpy as np

from goldref.conformance.sdpa.invariants import visible_keys
from goldref.ops.call import Call, Outputs
from goldref.ops.op import Conventions, Op
from goldref.ops.split import OPERAND_COPIES, OUTPUT_COPIES, TOUCH, Box, Cost, SeparateRows, extents
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array, widen
from goldref.reference.heads import heads_read

#: How many arrays as large as the scores the formula holds at once, and how many times over it touches them.
_SCORE_COPIES, _SCORE_TOUCHES = 8, 5


def attention_cost(heads: int, queries: Any, keys: Any, width: int, value_width: int) -> Cost:
    """The lengths may be arrays, with an entry for each sequence."""
    rows, both = heads * queries, width + value_width
    operands = (heads * keys + rows) * both
    work = rows * keys * (both + TOUCH * _SCORE_TOUCHES) + TOUCH * operands
    return Cost(work, rows * (_SCORE_COPIES * keys + OUTPUT_COPIES * value_width) + OPERAND_COPIES * operands)


class _KeepingKeys(Arithmetic):
    """float64 that widens the keys and the values only once for all the blocks in a row that read them."""

    def __init__(self) -> None:
        self._kept: list[tuple[Array, Array]] = []

    def keep(self, *arrays: Array) -> None:
        self._kept = [(x, wide) for x, wide in self._kept if any(_is_same_view(x, y) for y in arrays)]
        self._kept = [(x, self.lift(x)) for x in arrays]

    def lift(self, x: Any) -> Array:
        kept = next((wide for y, wide in self._kept if _is_same_view(y, np.asarray(x))), None)
        return super().lift(x) if kept is None else kept


def _is_same_view(x: Array, y: Array) -> bool:
    return x.dtype == y.dtype and x.__array_interface__ == y.__array_interface__


class Queries(SeparateRows):
    advice = "slice the batch or the heads, or keep only the last queries; where one row is too long, shorten Lk"

    def __init__(self, op: Op, call: Call, conventions: Conventions) -> None:
        super().__init__(op, call, conventions)
        self.grid = call["q"].shape[:3]
        self._exact = _KeepingKeys()

    def cost(self, box: Box) -> Cost:
        (*_, keys, width), value_width = self.call["k"].shape, self.call["v"].shape[-1]
        batch, heads, queries = extents(box)
        return attention_cost(batch * heads, queries, keys, width, value_width)

    def cut(self, box: Box) -> Call:
        call, (batch, heads, queries) = self.call, box
        q, k, v = call.arrays.values()
        read = heads_read(heads, q.shape[1], k.shape[1], self.conventions.get("heads", "grouped"))
        changes = {"q": q[box], "k": k[batch, read], "v": v[batch, read]}
        if "mask" in call.options:
            changes["mask"] = np.broadcast_to(call["mask"], (*q.shape[:3], k.shape[2]))[box]
        if "sinks" in call.options:
            changes["sinks"] = np.broadcast_to(call["sinks"], q.shape[1:2])[heads]
        cut = call.unrounded(**changes)
        if call.options.get("causal") or "window" in call.options:
            return cut.without("causal").unrounded(window=self._window(queries))
        return cut

    def exact(self, box: Box, call: Call) -> Outputs:
        self._exact.keep(call["k"], call["v"])
        return self.reference(self._exact, box, call)

    def pick(self, rows: Array) -> Call:
        """A mask stands in for the band, which these queries would see elsewhere."""
        call, (queries, keys) = self.call, (self.call[name].shape[2] for name in "qk")
        picked = call.without("causal", "window").unrounded(q=call["q"][:, :, rows])
        mask = call.options.get("mask", np.array(True))
        mask = np.broadcast_to(mask, (*mask.shape[:-2], queries, keys))[..., rows, :]
        band = self._band[rows]
        return picked.unrounded(mask=mask & band if mask.dtype == bool else np.where(band, widen(mask), -np.inf))

    @cached_property
    def _band(self) -> Array:
        return visible_keys(self.call.without("mask"), self.conventions)

    def _window(self, queries: slice) -> tuple[int, int]:
        """The band that these queries see in the whole call. Only the formula takes one with a negative side."""
        count, everything = self.call["q"].shape[2], self.call["q"].shape[2] + self.call["k"].shape[2]
        left, right = self.call.options.get("window", (everything, everything))
        right = min(right, 0) if self.call.options.get("causal") else right
        shift = queries.start if self.conventions.get("alignment") == "top-left" else queries.stop - count
        return left - shift, right + shift
