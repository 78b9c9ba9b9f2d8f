"""How a call splits into smaller calls, each of which has part of its answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from goldref.ops.call import Call, Outputs
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array

if TYPE_CHECKING:
    from goldref.ops.op import Op

#: A range along each axis of a grid.
Box = tuple[slice, ...]
#: A NumPy index into one output, with an entry for every axis. The last is a slice.
Region = tuple[Any, ...]
#: The outputs of a box, in an arithmetic and a form.
Run = Callable[[Arithmetic, str | None], Outputs]

#: Widening one number, or taking it through a few elementwise steps, takes as long as this many multiply-adds.
TOUCH = 50
#: The float64 copies that a draw holds of an operand of a product, and that a comparison holds of an output.
OPERAND_COPIES, OUTPUT_COPIES = 4, 12


class Cost(NamedTuple):
    """A rough forecast of one run of the formula."""

    #: In multiply-adds.
    work: float
    #: The float64 numbers that it holds at once.
    held: float


def extents(box: Box) -> tuple[int, ...]:
    return tuple(x.stop - x.start for x in box)


class Split:
    """A call that cannot be cut, and the base of those that can.

    The answer is laid over a grid, such as batch by head by query. Any box of that grid is a call in its own right.
    """

    #: The size of each axis; None if the call can only be judged whole.
    grid: tuple[int, ...] | None = None
    #: What a user may slice, where even one cell of the grid is too large.
    advice = "slice an axis along which the op's results are independent, such as the batch"

    def __init__(self, op: "Op", call: Call, conventions: Mapping[str, str]) -> None:
        self.op, self.call, self.conventions = op, call, conventions

    @property
    def whole(self) -> Box:
        return tuple(slice(0, size) for size in self.grid or ())

    def least(self, columns: int) -> tuple[int, ...]:
        """The extents of the smallest box worth drawing on, if its rows are to be so many `columns` wide."""
        return (1,) * len(self.whole)

    def cost(self, box: Box) -> Cost:
        inputs = sum(x.size for x in self.call.tensors.values())
        outputs = sum(prod(spec.shape) for spec in self.op.outputs(self.call))
        work = getattr(self.op.sizes_of(self.call), "work", 0)
        return Cost(work + TOUCH * (inputs + outputs), OPERAND_COPIES * inputs + OUTPUT_COPIES * outputs)

    def cut(self, box: Box) -> Call:
        """Raises ValueError if an argument does not fit the whole call, though its slice might fit the box."""
        return self.call

    def regions(self, box: Box) -> tuple[Region, ...]:
        """Where each output of the box lies in the call's. By default the grid is the leading axes of each."""
        return tuple((*box, *[slice(None)] * (len(x.shape) - len(box))) for x in self.op.outputs(self.call))

    def cell(self, output: int, index: tuple[int, ...]) -> tuple[int, ...]:
        """The place in the grid of one element of an output."""
        return index[: len(self.whole)]

    def worth_drawing(self, box: Box, block: Box) -> Box:
        """`box`, or as much more of the `block` around it as costs little more."""
        return box

    def reference(self, ar: Arithmetic, box: Box, call: Call, form: str | None = None) -> Outputs:
        """The outputs of a box. `call` is its cut, as the op has interpreted it."""
        return self.op.reference(ar, call, self.conventions, form)

    def recent(self, box: Box) -> Iterator[Run]:
        """Where a box depends on all that came before it: its outputs from ever more of the latest part alone."""
        return iter(())

    def exact(self, box: Box, call: Call) -> Outputs:
        """The same in float64, where an op has a cheaper way. Boxes mostly come in order, the last axis fastest."""
        return self.reference(Arithmetic(), box, call)

    def exact_cost(self, box: Box) -> Cost:
        return self.cost(box)


class SeparateRows(Split, ABC):
    """A call with one output, whose rows do not depend on each other."""

    @abstractmethod
    def pick(self, rows: Array) -> Call:
        """The call that has only these indices along the output's last axis but one."""


class Unsplit(Split):
    """A call that is judged whole, at a cost that its op knows."""

    def __init__(self, op: "Op", call: Call, conventions: Mapping[str, str], cost: Cost) -> None:
        super().__init__(op, call, conventions)
        self._cost = cost

    def cost(self, box: Box) -> Cost:
        return self._cost
