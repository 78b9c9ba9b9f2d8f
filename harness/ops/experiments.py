"""What an op tells the diagnosis and the probe about itself."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from goldref.ops.call import Call, Outputs
from goldref.ops.case import Sizes
from goldref.ops.draw import Draw
from goldref.reference.formats import Array


class Experiment(NamedTuple):
    """A diagnosis that holds if `outputs` are right for `call`. Its `variant` is what follows the claim's colon."""

    kind: str
    claim: str
    call: Call
    outputs: Outputs
    variant: str = ""
    #: What the claim is about, beyond the arguments that `call` changes.
    evidence: tuple[str, ...] = ()

    def repeats(self, other: "Experiment") -> bool:
        """Whether it is the same experiment, on whatever call."""
        return (self.claim, self.variant) == (other.claim, other.variant)


#: Calls the kernel.
Run = Callable[[Call], Outputs]
#: From a failing call, the wrong outputs and the means to call again, the experiments worth making.
Hypothesis = Callable[[Call, Outputs, Run], Iterable[Experiment]]


class BitProbe(NamedTuple):
    """A way to make every element of an op's first output a fixed multiple of the sum of a few chosen terms.

    Attributes:
        name: The argument that carries the terms.
        starts: Sizes that are likely to take different paths through a kernel.
        depth: The size along which the terms lie, and are added; None if there can be only one.
        build: The call for some sizes and as many terms as `depth` counts, most of them zero.
    """

    name: str
    starts: tuple[Sizes, ...]
    depth: str | None
    build: Callable[[Draw, Sizes, Array], Call]
