"""A scale axis: ordinary inputs of an op, and one way of pushing them towards the ends of a number format."""

from collections.abc import Callable
from typing import NamedTuple

from goldref.ops.call import Call
from goldref.ops.case import Case

#: The call at a positive scale, where 1 is ordinary.
Scaler = Callable[[Call, float], Call]


class ScaleAxis(NamedTuple):
    """Axes should move the op's sites in different proportions, since that is what tells the sites apart.

    Attributes:
        meaning: What is done to the inputs at scale s, such as "q * s, k / s".
        at_scale: Must accept the call of any other axis of the op.
    """

    case: Case
    meaning: str
    at_scale: Scaler
    #: Its name, if that is not its case's.
    label: str = ""

    @property
    def name(self) -> str:
        return self.label or self.case.name

    def on(self, case: Case) -> "ScaleAxis":
        """The same axis, for other inputs."""
        return self._replace(case=case, label=self.name)


def multiplied(call: Call, name: str, factor: float) -> Call:
    return call.with_(**{name: call.wide(name) * factor})


def scaling(
    case: Case, *names: str, against: tuple[str, ...] = (), multiply: Callable[[Call, str, float], Call] = multiplied
) -> ScaleAxis:
    """Multiplies the arrays named by the scale, and divides those `against` them by it."""

    def at_scale(call: Call, scale: float) -> Call:
        for name in (*names, *against):
            call = multiply(call, name, scale if name in names else 1 / scale)
        return call

    meaning = ", ".join([*(f"{name} * s" for name in names), *(f"{name} / s" for name in against)])
    return ScaleAxis(case, meaning, at_scale)
