"""A product in blocks: some rows by some columns of some of its matrices."""

from math import prod

import numpy as np

from goldref.kernels.shapes import matmul_shape
from goldref.ops.call import Call, Outputs
from goldref.ops.op import Conventions, Op
from goldref.ops.split import OPERAND_COPIES, OUTPUT_COPIES, TOUCH, Box, Cost, SeparateRows, extents
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array

#: float64 takes this much of K at a time. It is whole blocks of every quantised type.
_DEPTH = 2048


class Tiles(SeparateRows):
    advice = "slice the batch, M or N; where K alone is too long, judge the partial product over a slice of K"

    def __init__(self, op: Op, call: Call, conventions: Conventions) -> None:
        super().__init__(op, call, conventions)
        shape = matmul_shape(call["a"], call["b"], call.options.get("quantization"))
        self.grid, self._depth = (*shape.batch, shape.m, shape.n), shape.k
        self._is_quantised = "quantization" in call.options

    def least(self, columns: int) -> tuple[int, ...]:
        return (*super().least(columns)[:-1], columns)

    def cost(self, box: Box) -> Cost:
        *batch, rows, columns = extents(box)
        operands, outputs = prod(batch) * (rows + columns) * self._depth, prod(extents(box))
        work = outputs * self._depth + TOUCH * (operands + outputs)
        return Cost(work, OPERAND_COPIES * operands + OUTPUT_COPIES * outputs)

    def exact_cost(self, box: Box) -> Cost:
        *batch, rows, columns = extents(box)
        operands = prod(batch) * (rows + columns) * min(self._depth, _DEPTH)
        return Cost(self.cost(box).work, OPERAND_COPIES * operands + OUTPUT_COPIES * prod(extents(box)))

    def cut(self, box: Box) -> Call:
        *batch, rows, columns = box
        a, b = (_matrices(self.call[name], batch) for name in "ab")
        cut = self.call.unrounded(a=a[..., rows, :], b=b[..., columns, :] if self._is_quantised else b[..., columns])
        return cut.unrounded(bias=cut["bias"][columns]) if "bias" in cut.options else cut

    def pick(self, rows: Array) -> Call:
        return self.call.unrounded(a=self.call["a"][..., rows, :])

    def exact(self, box: Box, call: Call) -> Outputs:
        a, b, total = call["a"], call["b"], np.zeros(extents(box))
        for start in range(0, self._depth, _DEPTH):
            terms = slice(start, start + _DEPTH)
            packed = slice(*(k * b.shape[-1] // self._depth for k in (terms.start, terms.stop)))
            part = call.unrounded(a=a[..., terms], b=b[..., packed] if self._is_quantised else b[..., terms, :])
            total += self.reference(Arithmetic(), box, part.without("bias"))[0]
        return (total + call.wide("bias") if "bias" in call.options else total,)


def _matrices(x: Array, batch: list[slice]) -> Array:
    """An axis that broadcasts still does."""
    own = batch[len(batch) + 2 - x.ndim :]
    return x[tuple(part if size > 1 else slice(None) for part, size in zip(own, x.shape[:-2], strict=True))]
