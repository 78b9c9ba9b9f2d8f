"""One output measured against its budget, and the words for the result."""

import math
from typing import NamedTuple

import numpy as np

from goldref.judge.budget import Budget, Errors, Target
from goldref.reference.formats import Array


class Comparison(NamedTuple):
    target: Target
    output: Array
    errors: Errors
    budget: Budget

    @property
    def ratios(self) -> dict[str, float]:
        """Error over limit for each check, as lengths rather than squares. The cosine's limit follows from NMSE's."""
        return {
            "nmse": self.errors.total / self.budget.total,
            "worst-row": float(np.max(self.errors.rows / self.budget.rows)),
            "bias": abs(self.errors.gain) / self.budget.gain,
        }

    @property
    def ratio(self) -> float:
        return max(self.ratios.values())

    @property
    def is_vacuous(self) -> bool:
        return self.budget.accepts_zeros(self.target)

    @property
    def nmse(self) -> float:
        return self._normalised_square(self.errors.total)

    @property
    def nmse_limit(self) -> float:
        return self._normalised_square(self.budget.total)

    @property
    def cosine_distance(self) -> float:
        """1 - cosine, from the distance between the two directions, which keeps its digits near cosine = 1."""
        output = np.where(self.target.finite, self.output, 0.0)
        length = np.linalg.norm(output)
        if not (length and self.target.length):
            return 1.0
        return float(np.sum((output / length - self.target.values / self.target.length) ** 2) / 2)

    @property
    def cosine_distance_limit(self) -> float:
        """The widest angle that an error within the NMSE limit can make."""
        sine_squared = min(self.nmse_limit, 1.0)
        return sine_squared / (1 + math.sqrt(1 - sine_squared))

    def _normalised_square(self, length: float) -> float:
        relative = length / self.target.length if self.target.length else 0.0
        return relative * relative

    def __str__(self) -> str:
        ratios, target = self.ratios, self.target
        row = np.unravel_index(np.argmax(self.errors.rows / self.budget.rows), self.errors.rows.shape)
        worst = (*row, np.argmax(np.abs(target.difference(self.output)[row])))
        lines = [f"{target.name} is {self.ratio:.3g} times over its budget"]
        if target.length:
            cosine_ratio = math.sqrt(self.cosine_distance / self.cosine_distance_limit)
            lines += [
                _line("NMSE", self.nmse, self.nmse_limit, ratios["nmse"]),
                _line("1 - cosine", self.cosine_distance, self.cosine_distance_limit, cosine_ratio),
                _line("bias", self.errors.gain, self.budget.gain, ratios["bias"]),
            ]
        over = int(np.sum(self.errors.rows > self.budget.rows))
        lines.append(_line("worst row", self.errors.rows[row], self.budget.rows[row], ratios["worst-row"]))
        where = at(target.name, worst, self.output, target.exact)
        lines.append(f"{over} of {self.errors.rows.size} rows are over; worst at {where}")
        return "\n  ".join(lines)


def _line(name: str, value: float, limit: float, ratio: float) -> str:
    return f"{name:<11}{value:>10.2e}  limit {limit:.2e}  {ratio:.3g}x" + ("  over" if ratio > 1 else "")


def at(name: str, index: tuple[int | np.integer, ...], output: Array, expected: Array) -> str:
    return f"{name}[{', '.join(map(str, index))}] = {output[index]:.9g}, expected {expected[index]:.9g}"


def describe_mismatch(name: str, wrong: Array, output: Array, expected: Array) -> str:
    """How many elements are `wrong`, and the first of them."""
    first = np.unravel_index(np.argmax(wrong), wrong.shape)
    return f"{int(wrong.sum())} of {wrong.size} elements, first at {at(name, first, output, expected)}"
