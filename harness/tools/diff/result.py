"""What `equivalent` returns."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from goldref.judge.subject import Subject
from goldref.judge.verdict import ADVISORY, KNOWN, Result, Verdict
from goldref.results.model import Document
from goldref.results.text import closing_lines, excuse, warnings
from goldref.terminal import table


class Outcome(StrEnum):
    """The gravest first."""

    BOTH_WRONG = "both wrong"
    A_WRONG = "a wrong"
    B_WRONG = "b wrong"
    #: Each is right by the conventions that it declares, and here those ask for different answers.
    OTHER_CONVENTIONS = "different conventions"
    WITHIN_BUDGET = "both within budget"
    IDENTICAL = "bit-identical"
    EXCUSED = "known failure or advisory"
    INCONCLUSIVE = "inconclusive"
    UNSUPPORTED = "unsupported"


_AGREEING = {Outcome.IDENTICAL, Outcome.WITHIN_BUDGET}
_UNTESTED = {Outcome.EXCUSED, Outcome.INCONCLUSIVE, Outcome.UNSUPPORTED}
_SKIPPED = {Verdict.UNSUPPORTED, KNOWN, ADVISORY}


@dataclass(frozen=True)
class Difference:
    """One output of one case.

    Attributes:
        distance: The relative L2 distance |a - b| / max(|a|, |b|); None unless both kernels answered.
        a, b: Each kernel's own result for this output.
    """

    case_id: str
    output: str
    outcome: Outcome
    distance: float | None
    a: Result
    b: Result


@dataclass(frozen=True, repr=False)
class Equivalence:
    """Two kernels on the same cases in one dtype, with a Difference for each output of each case."""

    a: Subject
    b: Subject
    dtype: str
    seed: int
    differences: tuple[Difference, ...]
    #: Each kernel's own results, as `check` would give them.
    source: Document

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """By output, the gravest outcome of any case."""
        return {name: _gravest({x.outcome for x in self._of(name)}) for name in self._outputs}

    @property
    def distances(self) -> dict[str, float | None]:
        """By output, the largest distance in any case."""
        return {name: _largest([x.distance for x in self._of(name)]) for name in self._outputs}

    @property
    def passed(self) -> bool:
        """Both kernels pass, and every output is bit-identical or within both budgets, with no case against it."""
        return self.source.passed and set(self.outcomes.values()) <= _AGREEING

    @property
    def _outputs(self) -> list[str]:
        return list(dict.fromkeys(x.output for x in self.differences))

    def _of(self, output: str) -> list[Difference]:
        return [x for x in self.differences if x.output == output]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Equivalence {self.headline}>"

    @property
    def headline(self) -> str:
        undecided = set(self.outcomes.values()) <= _AGREEING | _UNTESTED
        verdict = "EQUIVALENT" if self.passed else "UNDECIDED" if undecided else "NOT EQUIVALENT"
        left_out = max((sheet.left_out for _, sheet in self.source.sheets()), default=0)
        cases = len({x.case_id for x in self.differences}) + left_out
        compared = len({x.case_id for x in self.differences if x.outcome not in _UNTESTED})
        kernels = f"{self.a.op.name} {self.a.name} and {self.b.name} in {self.dtype}, seed {self.seed}"
        return f"{verdict}: {kernels}" + f" ({cases - compared} of {cases} cases not tested)" * (compared < cases)

    def __str__(self) -> str:
        sides = {"a": self.a, "b": self.b}
        lines = [self.headline, *warnings(self.source), *closing_lines(self.source)]
        lines += [f"{side}: {x.name}, {x.framework}, {x.declarations}" for side, x in sides.items()]
        headings = ("output", "outcome", "cases", "distance", "a error/budget", "b error/budget")
        lines += ["", table(headings, map(self._row, self._outputs), labels=3)]

        for side in sides:
            results: list[Result] = [getattr(x, side) for x in self.differences]
            skipped = Counter({x.case_id: excuse(x) for x in results if x.outcome in _SKIPPED}.values())
            lines += [f"{side} {why} ({n} case{'s' * (n > 1)})" for why, n in skipped.items()]
        if other := next((x for x in self.differences if x.outcome is Outcome.OTHER_CONVENTIONS), None):
            lines.append(f"their conventions ask for different answers, first in {other.case_id}")
        for side in sides:
            if failure := next((r for x in self.differences if (r := getattr(x, side)).outcome == "fail"), None):
                lines.append(f"\n{side} is wrong, first in {failure.case_id}: {failure.message}")
        return "\n".join(lines)

    def _row(self, output: str) -> tuple[str, ...]:
        mine = self._of(output)
        counts = Counter(x.outcome for x in mine)
        tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome])
        figures = self.distances[output], _largest([x.a.ratio for x in mine]), _largest([x.b.ratio for x in mine])
        return output, self.outcomes[output], tally, *("-" if x is None else f"{x:.2g}" for x in figures)


def _gravest(outcomes: set[Outcome]) -> Outcome:
    if {Outcome.A_WRONG, Outcome.B_WRONG} <= outcomes:
        return Outcome.BOTH_WRONG
    return next(outcome for outcome in Outcome if outcome in outcomes)


def _largest(figures: list[float | None]) -> float | None:
    return max((x for x in figures if x is not None), default=None)
