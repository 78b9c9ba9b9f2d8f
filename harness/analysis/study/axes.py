"""The axes of a study: their defaults, and the checks of what a user gives."""

import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

from goldref.analysis.study.model import INVERSES, PRECISIONS
from goldref.errors import UsageError


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    mend: str

    def require(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise UsageError(f"{name} has {value!r}; give {self.mend}")


def between(low: float, high: float) -> Rule:
    mend = f"a number from {low:g} to {high:g}" if math.isfinite(high) else f"a finite number of {low:g} or more"
    return Rule(lambda x: isinstance(x, Real) and math.isfinite(x) and low <= float(x) <= high, mend)


def integer(low: float) -> Rule:
    mend = f"an integer of {low} or more" if math.isfinite(low) else "an integer"
    return Rule(lambda x: isinstance(x, Integral) and int(x) >= low, mend)


class Axis(NamedTuple):
    #: The keyword of `study`, and the keyword that a real kernel needs for it to be swept, if any.
    name: str
    keyword: str | None
    default: tuple[Any, ...]
    rule: Rule
    kind: Callable[[Any], Any]

    def values(self, given: Any) -> tuple[Any, ...]:
        """From one value, several, or None for the default."""
        if given is None:
            return self.default
        values = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
        if not values:
            raise UsageError(f"{self.name} is empty; give at least one value, or leave it out")
        for value in values:
            self.rule.require(self.name, value)
        return tuple(dict.fromkeys(map(self.kind, values)))


def _one_of(choices: tuple[Any, ...]) -> Rule:
    return Rule(lambda x: x in choices, f"one of {', '.join(map(str, choices))}")


QK_NORM = Axis("qk_norm", "l2norm", (True, False), _one_of((True, False)), bool)
DECAYS = Axis("decays", None, (0.001, 0.1), between(0, 1e4), float)
CORRELATIONS = Axis("correlations", None, (0.0, 0.9), between(0, 1), float)
INVERSE = Axis("inverses", "inverse", INVERSES[:2], _one_of(INVERSES), str)
CHUNK_SIZES = Axis("chunk_sizes", "chunk_size", (16, 32, 64, 128, 256), integer(1), int)
PRECISION = Axis("precisions", "precision", PRECISIONS, _one_of(PRECISIONS), str)
