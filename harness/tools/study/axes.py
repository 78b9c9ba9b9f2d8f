"""The axes of a study: their defaults, the checks of what a user gives, and the check that a kernel follows them."""

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from goldref.conformance.delta_rule.settings import Studied
from goldref.errors import UsageError
from goldref.reference.matrix_unit import INVERSES, PRECISIONS, STORAGES
from goldref.tools.study.findings import Row


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    wanted: str
    #: Turns an accepted value, such as a NumPy scalar, into a plain one.
    kind: type

    def require(self, name: str, value: Any) -> Any:
        if not self.accepts(value):
            raise UsageError(f"{name} has {value!r}; give {self.wanted}")
        return self.kind(value)


def between(low: float, high: float) -> Rule:
    wanted = f"a number from {low:g} to {high:g}" if math.isfinite(high) else f"a finite number of {low:g} or more"
    return Rule(lambda x: isinstance(x, Real) and math.isfinite(x) and low <= float(x) <= high, wanted, float)


def integer(low: float) -> Rule:
    wanted = f"an integer of {low} or more" if math.isfinite(low) else "an integer"
    return Rule(lambda x: isinstance(x, Integral) and int(x) >= low, wanted, int)


def _one_of(choices: tuple[Any, ...]) -> Rule:
    return Rule(lambda x: x in choices, f"one of {', '.join(map(str, choices))}", type(choices[0]))


class Axis(NamedTuple):
    #: The keyword of `study`, and the keyword that a real kernel needs for it to be swept, if any.
    name: str
    keyword: str | None
    default: tuple[Any, ...]
    rule: Rule
    #: The only value for a kernel without the keyword.
    lacking: Any = None

    def swept(self, given: Any, studied: Studied) -> tuple[Any, ...]:
        """The values to run, from one value, several, or None for the default."""
        is_taken = self.keyword is None or studied.takes(self.keyword)
        if given is None:
            return self.default if is_taken else (self.lacking,)
        several = given if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
        values = tuple(dict.fromkeys(self.rule.require(self.name, value) for value in several))
        if not values:
            raise UsageError(f"{self.name} is empty; give at least one value, or leave it out")
        if not is_taken and values != (self.lacking,):
            raise UsageError(f"{studied.name} has no keyword `{self.keyword}`; give it one, or leave out {self.name}")
        return values


QK_NORM = Axis("qk_norm", "l2norm", (True, False), _one_of((True, False)), lacking=False)
DECAYS = Axis("decays", None, (0.001, 0.1), between(0, 1e4))
CORRELATIONS = Axis("correlations", None, (0.0, 0.9), between(0, 1))
INVERSE = Axis("inverses", "inverse", INVERSES[:2], _one_of(INVERSES))
CHUNK_SIZES = Axis("chunk_sizes", "chunk_size", (16, 32, 64, 128, 256), integer(1))
PRECISION = Axis("precisions", "precision", PRECISIONS, _one_of(PRECISIONS))
STORAGE = Axis("storage", "storage", (None,), _one_of(STORAGES))


def mark_ties(rows: Sequence[Row], axis: str, tokens: int) -> None:
    """Fill in `same_bits`: equal outputs at two values of one keyword do not show which of them the kernel ran."""
    lines: dict[object, list[Row]] = {}
    for row in (row for row in rows if not row.failure):
        lines.setdefault((row.regime, row.setting._replace(**{axis: None})), []).append(row)
    for line in lines.values():
        for row in line:
            value, same = row.axes[axis], [x.axes[axis] for x in line if x.digest == row.digest]
            if len(same) == 1 or math.isinf(row.worst.nmse):
                continue
            if axis == "chunk_size":  # Each of them may be the whole sequence.
                is_measured = tokens <= value == min(same)
            elif axis == "inverse":  # At precision f32, these two are one algorithm.
                is_measured = row.setting.precision == "f32" and set(same) == {"f32", "doubling"}
            else:  # If the keyword has some effect, the most precise of them is safe whichever ran.
                is_measured = len(same) < len(line) and value == max(same, key=(PRECISIONS + STORAGES).index)
            if not is_measured:
                row.same_bits[axis] = same
