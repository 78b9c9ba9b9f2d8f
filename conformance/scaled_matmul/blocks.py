"""A scaled product in blocks: some rows by some columns."""

import numpy as np

from goldref.ops.call import Call
from goldref.ops.op import Conventions, Op
from goldref.ops.split import OPERAND_COPIES, OUTPUT_COPIES, TOUCH, Box, Cost, SeparateRows, extents
from goldref.reference.formats import Array


class Tiles(SeparateRows):
    advice = "slice M or N; where K alone is too long, judge the partial product over some blocks of K"

    def __init__(self, op: Op, call: Call, conventions: Conventions) -> None:
        super().__init__(op, call, conventions)
        self.grid = (len(call["a"]), call["b"].shape[1])

    def least(self, columns: int) -> tuple[int, ...]:
        return (1, columns)

    def cost(self, box: Box) -> Cost:
        (rows, columns), depth = extents(box), len(self.call["b"])
        operands, outputs = (rows + columns) * depth, rows * columns
        return Cost(outputs * depth + TOUCH * (operands + outputs), OPERAND_COPIES * operands + OUTPUT_COPIES * outputs)

    def cut(self, box: Box) -> Call:
        return self._part(*(np.arange(x.start, x.stop) for x in box))

    def pick(self, rows: Array) -> Call:
        return self._part(rows, np.arange(self.call["b"].shape[1]))

    def _part(self, rows: Array, columns: Array) -> Call:
        """Each row and column gets a scale of its own, since a part may begin within a block."""
        call, (m, k, n) = self.call, self.call["block"]
        arrays = {"a": call["a"][rows], "b": call["b"][:, columns]}
        arrays |= {"a_scale": call["a_scale"][rows // m], "b_scale": call["b_scale"][:, columns // n]}
        arrays |= {"bias": call["bias"][columns]} if "bias" in call.options else {}
        return call.unrounded(**arrays, block=(1, k, 1))
