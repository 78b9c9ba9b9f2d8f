"""What every diagnoser works with: a kernel's failures, and the means to call it again."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from goldref.judge.comparison import Comparison
from goldref.judge.expectation import Expectation, expect
from goldref.judge.record import Record
from goldref.judge.subject import Subject
from goldref.judge.trial import examine, examine_call
from goldref.judge.verdict import FailureError, Result, UnsupportedError, Verdict
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Case

# A diagnosis makes hundreds of comparisons, and none of them is a verdict on the kernel.
_HASTY_DRAWS, _THOROUGH_DRAWS = 3, 8
_COSTLY_REPEATS = 100


@dataclass(eq=False)
class DiagnosisContext:
    """One kernel in one dtype, and the results that it has had."""

    subject: Subject
    dtype: str
    seed: int
    results: Sequence[Result] = ()
    #: Cases that are not the op's own, such as those of a search.
    drawn: Sequence[Case] = ()

    @cached_property
    def cases(self) -> dict[str, Case]:
        cases = (*self.subject.op.cases("huge"), *self.drawn)
        return {case.id: self.subject.fitted(case) for case in cases if self.dtype in case.dtypes}

    def _results_with(self, verdict: Verdict) -> list[Result]:
        return [x for x in self.results if x.verdict is verdict and not x.backward and x.case_id in self.cases]

    def cases_with(self, verdict: Verdict) -> list[Case]:
        return [self.cases[result.case_id] for result in self._results_with(verdict)]

    @cached_property
    def failures(self) -> list["Failure"]:
        return [Failure(self, self.cases[x.case_id], x) for x in self._results_with(Verdict.FAIL)]

    def first_of_kind(self, kind: str) -> Case | None:
        return next((case for case in self.cases.values() if case.kind == kind and not case.golden), None)

    def declaring(self, **changes: Any) -> "DiagnosisContext":
        return replace(self, subject=self.subject.declaring(**changes))

    def expectation(self, call: Call) -> Expectation:
        return expect(self.subject, call)

    def examine(self, case: Case, most_draws: int = _THOROUGH_DRAWS) -> Record:
        return examine(self.subject, case, self.dtype, self.seed, most_draws)

    def judge(self, case: Case, most_draws: int = _THOROUGH_DRAWS) -> Result:
        return self.examine(case, most_draws).result()

    def build(self, case: Case, reseed: int = 0) -> Call | None:
        """The inputs of a case that has been changed, or None if its family cannot make them at those sizes."""
        if not case.sizes.valid:
            return None
        try:
            call = case.build(self.dtype, self.seed + reseed)
        except (ArithmeticError, LookupError, ValueError):
            return None
        return call if self.is_well_formed(call) else None

    def is_well_formed(self, call: Call) -> bool:
        """A changed call may not be: without their offsets, the states of three sequences fit no batch of one."""
        try:
            self.subject.op.outputs(call)
        except (ArithmeticError, LookupError, ValueError):
            return False
        return True

    def run(self, call: Call) -> Outputs | None:
        """The kernel's outputs, or None if it gave none that can be measured."""
        try:
            return self.subject.run(call)
        except (FailureError, UnsupportedError):
            return None

    def verdict(self, call: Call | None, outputs: Outputs | None = None, most_draws: int = _THOROUGH_DRAWS) -> Verdict:
        """Whether `outputs`, or else the kernel's, are within the budget of `call`."""
        if call is None or not self.is_well_formed(call):
            return Verdict.UNSUPPORTED
        return examine_call(self.subject, call, outputs, most_draws).result().verdict

    def passes(self, call: Call | None, outputs: Outputs | None = None) -> bool:
        return self.verdict(call, outputs, _HASTY_DRAWS) is Verdict.PASS

    def fails(self, call: Call | None, outputs: Outputs | None = None) -> bool:
        return self.verdict(call, outputs, _THOROUGH_DRAWS) is Verdict.FAIL

    def worst(self, call: Call, outputs: Outputs) -> Comparison | None:
        """The output that is furthest over its budget, of those whose budget means anything."""
        settled, judged = self.subject.op.interpret(call, outputs, self.subject.conventions)
        comparisons = self.expectation(settled).compare(judged, _THOROUGH_DRAWS)
        return max((x for x in comparisons if not x.is_vacuous), key=lambda x: x.ratio, default=None)


@dataclass(eq=False)
class Failure:
    """One failure, and what happens when it is repeated."""

    context: DiagnosisContext
    case: Case
    result: Result
    #: What diagnosers have found out and may need again.
    memo: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def repeated(self) -> Record:
        return self.context.examine(self.case)

    @property
    def call(self) -> Call:
        return self.repeated.call

    @cached_property
    def outputs(self) -> Outputs | None:
        return self.context.run(self.call)

    @cached_property
    def is_direct(self) -> bool:
        """Whether one call is over its budget, so that a changed call that passes is evidence of anything."""
        return not self.is_costly and self.context.fails(self.call, self.outputs)

    @property
    def is_costly(self) -> bool:
        """Whether its procedure is a way to avoid the budget of a call that is too large."""
        return self.case.repeats >= _COSTLY_REPEATS

    @cached_property
    def comparison(self) -> Comparison | None:
        """The failing output, if it is over budget yet finite."""
        worst = self.outputs and self.is_direct and self.context.worst(self.call, self.outputs)
        return worst if worst and 1 < worst.ratio < np.inf else None


class Cause(NamedTuple):
    kind: str
    text: str
    #: Whether another failure is put down to it.
    explains: Callable[[Failure], bool]
    #: Whether its failures are within rounding, and so may be a mere by-product of another cause.
    is_slight: bool = False


#: Looks for one sort of cause behind one failure.
Diagnoser = Callable[[DiagnosisContext, Failure], Cause | None]


def varied(failures: Iterable[Failure], count: int) -> list[Failure]:
    """Up to `count` of them: the cheapest of each input family, then the second cheapest of each, and so on."""
    seen: dict[object, int] = {}
    ranked = []
    for failure in sorted(failures, key=lambda failure: failure.case.work):
        family = (failure.case.kind, getattr(failure.case.family, "__qualname__", None))
        seen[family] = seen.get(family, 0) + 1
        ranked.append((seen[family], failure))
    return [failure for _, failure in sorted(ranked, key=lambda pair: pair[0])[:count]]


def same_bits(first: Outputs | None, second: Outputs | None) -> bool:
    if first is None or second is None:
        return False
    return all(np.array_equal(x, y, equal_nan=True) for x, y in zip(first, second, strict=True))
