"""What every diagnoser works with: a kernel's failures, and the means to call it again."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from goldref.diagnosis.time_limit import Timed, TimeLimit
from goldref.judge.comparison import Comparison
from goldref.judge.expectation import DRAWS, expect
from goldref.judge.record import Record
from goldref.judge.subject import Subject
from goldref.judge.tiling import Tiling
from goldref.judge.trial import examine, examine_call
from goldref.judge.verdict import BUDGET_CHECKS, FailureError, Result, UnsupportedError, Verdict
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Case

# A diagnosis makes hundreds of comparisons, and none of them is a verdict on the kernel.
_HASTY_DRAWS, _THOROUGH_DRAWS = 3, 8
_COSTLY_REPEATS = 100
#: How many times a changed case may cost what a generated or a failing one does.
_COSTLIER = 8
#: Inputs of these kinds are unusual in one respect only, so their failures are the easiest to read.
_PLAIN_KINDS = ("ordinary", "option", "mapping", "tail")
#: Further draws, or any change of the call, may pass a failure that is less far over its budget.
_MARGINAL = 3.0
_NEAR_PASS = 2.0
_NO_OUTPUTS = ("type", "dtype", "shape", "exception")
_SMALL_WORK, _LARGE_WORK = 5e3, 2e6


@dataclass(eq=False)
class DiagnosisContext:
    """One kernel in one dtype, and the results that it has had."""

    subject: Subject
    dtype: str
    seed: int
    results: Sequence[Result] = ()
    #: Cases that are not the op's own, such as those of a search.
    drawn: Sequence[Case] = ()
    #: Whether advice is to be spelled as the command line's flags.
    as_flags: bool = False
    limit: TimeLimit = field(default_factory=TimeLimit)
    #: Whether the subject has a precision that a diagnosis has declared for it.
    has_advised_precision: bool = False

    def within(self, seconds: float) -> "DiagnosisContext":
        """One whose experiments raise OutOfTimeError once so many seconds have passed; 0 for no limit."""
        limit = TimeLimit(seconds)
        return replace(self, subject=self.subject.declaring(executor=Timed(self.subject.executor, limit)), limit=limit)

    @property
    def is_live(self) -> bool:
        return self.subject.executor.is_live

    @cached_property
    def cases(self) -> dict[str, Case]:
        op = self.subject.op
        known = {case.id: case for case in (*op.aimed_cases, *self.drawn)}
        generated = (op.case_named(x.case_id.partition("/")[2]) for x in self.results if x.case_id not in known)
        cases = (*known.values(), *filter(None, generated))
        return {case.id: self.subject.fitted(case) for case in cases if self.dtype in case.dtypes}

    @cached_property
    def plain(self) -> Case:
        """The case that aims at nothing."""
        op = self.subject.op
        return op.factors.plain if op.factors else self.first_of_kind("ordinary") or op.aimed_cases[0]

    def _results_with(self, verdict: Verdict) -> list[Result]:
        own = (x for x in self.results if x.backward == self.subject.op.is_backward and x.case_id in self.cases)
        return [x for x in own if x.verdict is verdict]

    def passed(self, kind: str | None = None) -> list[Case]:
        return [self.cases[x.case_id] for x in self._results_with(Verdict.PASS) if kind in (None, x.kind)]

    def plain_passes(self) -> Iterator[Call]:
        """The inputs of two ordinary cases that passed. A cause that would have failed them is refuted."""
        return (case.build(self.dtype, self.seed) for case in self.passed("ordinary")[:2])

    @cached_property
    def failures(self) -> list["Failure"]:
        return [Failure(self, self.cases[x.case_id], x) for x in self._results_with(Verdict.FAIL)]

    @cached_property
    def gradient_failures(self) -> list["Failure"]:
        """Those of the kernel's backward pass, each in the context of that."""
        has_some = any(x.backward and x.verdict is Verdict.FAIL for x in self.results)
        return replace(self, subject=self.subject.backward).failures if has_some else []

    def failures_among(self, case_ids: Container[str] | None) -> list["Failure"]:
        """Of either pass; all of them for None."""
        return [x for x in (*self.failures, *self.gradient_failures) if case_ids is None or x.case.id in case_ids]

    def first_of_kind(self, kind: str) -> Case | None:
        return next((case for case in self.cases.values() if case.kind == kind and not case.golden), None)

    def declaring(self, **changes: Any) -> "DiagnosisContext":
        is_advised = self.has_advised_precision or "declared" in changes
        return replace(self, subject=self.subject.declaring(**changes), has_advised_precision=is_advised)

    def examine(self, case: Case, most_draws: int = _THOROUGH_DRAWS, reseed: int = 0) -> Record:
        return examine(self.subject, case, self.dtype, self.seed + reseed, most_draws)

    def judge(self, case: Case, most_draws: int = _THOROUGH_DRAWS) -> Verdict:
        return self.examine(case, most_draws).result().verdict

    def clears(self, failure: "Failure") -> bool:
        """Whether a failure under other declarations passes under these."""
        return failure.under(self).verdict is Verdict.PASS

    def build(self, case: Case, reseed: int = 0) -> Call | None:
        """The inputs of a case that has been changed, or None if it has no valid or affordable ones at those sizes."""
        case = self.subject.adapted(case)
        if not (case.sizes.valid and self._can_afford(case)):
            return None
        return self.if_valid(self.subject.op.try_build(case, self.dtype, self.seed + reseed))

    def _can_afford(self, case: Case) -> bool:
        """Little work can still take much memory, as many experts do beside many tokens."""
        if not (factors := self.subject.op.factors):
            return True

        def cost(x: Case) -> float:
            return factors.cost(x.sizes) if type(x.sizes) is type(factors.plain.sizes) else 0.0

        enough = cost(case) / _COSTLIER
        return enough <= factors.most or any(enough <= cost(x.case) for x in self.failures)

    def if_valid(self, call: Call | None) -> Call | None:
        """Native code may crash on arguments that do not fit each other, such as three states for one sequence."""
        with suppress(ValueError):
            if call:
                self.subject.op.validate(call)
            return call
        return None

    def run(self, call: Call | None) -> Outputs | None:
        """The kernel's outputs, or None if it gave none that can be measured."""
        with suppress(FailureError, UnsupportedError):
            return self.subject.run(call) if call else None
        return None

    def _result(self, call: Call | None, outputs: Outputs | None, most_draws: int) -> Result | None:
        self.limit.check()
        # A changed call may not fit: without their offsets, the states of three sequences fit no batch of one.
        if call is None or not self.subject.op.fits(call, outputs):
            return None
        return examine_call(self.subject, call, outputs, most_draws).result()

    def verdict(self, call: Call | None, outputs: Outputs | None = None, most_draws: int = _THOROUGH_DRAWS) -> Verdict:
        """Whether `outputs`, or else the kernel's, are within the budget of `call`."""
        return result.verdict if (result := self._result(call, outputs, most_draws)) else Verdict.UNSUPPORTED

    def passes(self, call: Call | None, outputs: Outputs | None = None) -> bool:
        result = self._result(call, outputs, _HASTY_DRAWS)
        # A kernel that is always near its budget needs the later draws to pass anything.
        if result and result.check in BUDGET_CHECKS and (result.ratio or 0) < _NEAR_PASS:
            result = self._result(call, outputs, _THOROUGH_DRAWS)
        return bool(result and result.verdict is Verdict.PASS)

    def fails(self, call: Call | None, outputs: Outputs | None = None) -> bool:
        return self.verdict(call, outputs) is Verdict.FAIL

    def compare(self, call: Call, outputs: Outputs, most_draws: int = DRAWS) -> list[Comparison]:
        settled, judged = self.subject.interpret(call, outputs)
        return expect(self.subject, settled).compare(judged, most_draws, check_time=self.limit.check)

    def worst(self, call: Call | None, outputs: Outputs | None = None, only: str | None = None) -> Comparison | None:
        """Of `outputs` or else the kernel's, or `only` one name, the furthest over a budget that means anything."""
        comparisons = (
            self.compare(call, given, _THOROUGH_DRAWS) if call and (given := outputs or self.run(call)) else []
        )
        judged = (x for x in comparisons if not x.is_vacuous and only in (None, x.target.name))
        return max(judged, key=lambda x: x.ratio, default=None)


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

    def under(self, declared: DiagnosisContext) -> Result:
        """Its result with other declarations, as a run with them would give it."""
        key = f"under {declared.subject.declarations}"
        if key not in self.memo:
            result = declared.examine(self.case).result()
            self.memo[key] = declared.examine(self.case, DRAWS).result() if is_marginal(result) else result
        return self.memo[key]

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
    def wrong_outputs(self) -> Outputs | None:
        return self.outputs if self.outputs and self.is_direct else None

    @property
    def is_costly(self) -> bool:
        """Whether a budget of its whole call would take minutes."""
        subject = self.context.subject
        return self.case.repeats >= _COSTLY_REPEATS or Tiling(subject.op, self.call, subject.conventions).is_large

    @cached_property
    def comparison(self) -> Comparison | None:
        """The failing output, if it is over budget yet finite."""
        worst = self.wrong_outputs and self.context.worst(self.call, self.outputs)
        return worst if worst and 1 < worst.ratio < np.inf else None

    @property
    def obscurity(self) -> tuple[bool, ...]:
        """Sorts first the failures that are clear, cheap to repeat, and not so small as to be a fluke."""
        case, check = self.case, self.result.check
        is_odd, is_indirect = case.kind not in _PLAIN_KINDS, check in ("exact", "relation")
        is_large, is_small = case.work > _LARGE_WORK, case.work < _SMALL_WORK
        return (is_marginal(self.result), is_large, is_odd, is_indirect, case.golden, is_small)


def is_marginal(result: Result) -> bool:
    return result.check in BUDGET_CHECKS and (result.ratio or 0) < _MARGINAL


def symptom(result: Result) -> str:
    """Failures with different symptoms have different causes."""
    return str(result.check) if result.check in (*_NO_OUTPUTS, "side-effect") else "values"


class Cause(NamedTuple):
    kind: str
    text: str
    #: Whether a failure is put down to it: whether its cure makes that failure pass.
    explains: Callable[[Failure], bool]
    #: What it says without the evidence, if that is less than its text. Causes that make one claim are one.
    claim: str = ""
    #: Whether its failures are within rounding, and so may be a mere by-product of another cause.
    is_slight: bool = False
    #: The options, sizes, sites and arguments that it names.
    evidence: tuple[str, ...] = ()
    #: Whether it may be on only some of the kernel's paths, which a rule is then to name.
    is_conditional: bool = False
    #: Whether, with no experiment to go on, it is to say what its cases share.
    describes_cases: bool = False
    #: Its cure, if that is to declare something. The other failures are then looked at under these declarations.
    declarations: Mapping[str, Any] | None = None
    advice: str = ""
    #: The cause as it is to be shown, once its failures are known.
    finish: Callable[[Sequence[Failure]], "Cause"] | None = None


def claiming(kind: str, claim: str, proof: str, explains: Callable[[Failure], bool], *evidence: str) -> Cause:
    return Cause(kind, f"{claim}: {proof}" if proof else claim, explains, claim, evidence=evidence)


def varied(failures: Iterable[Failure], count: int) -> list[Failure]:
    """Up to `count` of them: the cheapest of each input family, then the second cheapest of each, and so on."""
    seen, ranks = Counter[object](), {}
    for failure in sorted(failures, key=lambda failure: failure.case.work):
        seen[family := (failure.case.kind, getattr(failure.case.family, "__qualname__", None))] += 1
        ranks[failure] = seen[family]
    return sorted(ranks, key=ranks.__getitem__)[:count]


def same_bits(first: Outputs | None, second: Outputs | None) -> bool:
    return bool(
        first and second and all(np.array_equal(x, y, equal_nan=True) for x, y in zip(first, second, strict=True))
    )
