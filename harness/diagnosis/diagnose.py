"""Grouping a kernel's failures by cause."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from goldref.diagnosis import (
    behaviour,
    flushing,
    indices,
    magnitude,
    meaning,
    misused_options,
    precision,
    sentinels,
    shape,
    signature,
    storage,
)
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure
from goldref.diagnosis.finding import Diagnosis
from goldref.diagnosis.fp8_sums import fp8_sums
from goldref.diagnosis.gradients import diagnose_gradients
from goldref.diagnosis.observations import shared, where_wrong
from goldref.diagnosis.rules import Rule, rule_of
from goldref.diagnosis.time_limit import OutOfTimeError
from goldref.diagnosis.variations import least_failure
from goldref.judge.verdict import Verdict

Found = TypeVar("Found")
#: Looks for one sort of cause behind one failure.
Diagnoser = Callable[[DiagnosisContext, Failure], Cause | None]

#: These come first, and see the failure as it was: a result that is no function of its inputs cannot be reduced.
_OF_HISTORY: tuple[Diagnoser, ...] = (
    signature.undeclared_signature,
    behaviour.side_effect,
    behaviour.unrepeatable,
    behaviour.cached_by_shape,
)
#: The first to confirm a cause wins, so those whose evidence is hardest to come by accidentally go first.
DIAGNOSERS: tuple[Diagnoser, ...] = (
    signature.stale_buffer,
    behaviour.layout,
    meaning.another_op,
    meaning.convention,
    storage.several_conventions,
    flushing.flush_to_zero,
    meaning.ignored_option,
    meaning.misreading,
    misused_options.mistaken_choice,
    meaning.fixed_option,
    meaning.convention_on_some_paths,
    fp8_sums,
    misused_options.misplaced_epsilon,
    magnitude.plain_magnitude,
    precision.precision,
    shape.shape_pattern,
    meaning.remedy,
    shape.shape,
    storage.unlisted_formats,
    magnitude.magnitude,
    magnitude.overflow,
    shape.wraparound,
    meaning.misreading_on_some_paths,
    indices.index_limit,
    sentinels.negative_index,
    sentinels.minus_infinity,
    precision.rounded_constant,
    precision.needless_rounding,
    behaviour.interface,
    shape.circumstances,
)
#: For a failure whose budget would take minutes to draw again and again.
_FRUGAL: tuple[Diagnoser, ...] = (behaviour.side_effect, shape.wraparound, behaviour.interface)
#: For a kernel that cannot be called again.
_FROM_OUTPUTS = (
    signature.undeclared_signature,
    meaning.convention,
    meaning.ignored_option,
    meaning.misreading,
    misused_options.mistaken_choice,
    fp8_sums,
    precision.same_errors,
)

_ROUNDS, _ROUNDS_FROM_OUTPUTS = 6, 3
_DEAD_ENDS = 3
#: A cause that was confirmed leads, unless it has so many times fewer failures than what was not.
_SIDE_SHOW = 8


@np.errstate(all="ignore")
def diagnose(context: DiagnosisContext) -> list[Diagnosis]:
    """The one that explains most failures comes first, and the backward pass's last."""
    diagnosis = _Grouping(context)
    with suppress(OutOfTimeError):
        diagnosis.search()
    return diagnosis.ranked() + (diagnose_gradients(context) if context.is_live else [])


class _Grouping:
    """Finds a cause for one failure, gives it the failures that its cure makes pass, and goes on with the rest."""

    def __init__(self, context: DiagnosisContext) -> None:
        #: With the declarations of the causes so far, since a second fault shows only once the first is allowed for.
        self._context = context
        self._left = list(context.failures)
        #: Those that one of these declarations turns into neither a pass nor a failure.
        self._unjudged: list[Failure] = []
        self._found: dict[str, Diagnosis] = {}
        self._slight: set[str] = set()
        self._places: dict[str, str] = {}

    def search(self) -> None:
        live, dead_ends = self._context.is_live, list[Failure]()
        for _ in range(_ROUNDS if live else _ROUNDS_FROM_OUTPUTS):
            untried = [failure for failure in self._left if failure not in dead_ends]
            if not untried or len(dead_ends) == _DEAD_ENDS:
                break
            # Outputs alone show a cause in the plainest cases or not at all, so only a live kernel tries other kinds.
            tried = Counter(failure.case.kind for failure in dead_ends if live)
            failure = min(untried, key=lambda x: (tried[x.case.kind], x.obscurity))
            if not self._explain(failure):
                dead_ends.append(failure)
                if live and not failure.is_costly:
                    self._places[failure.case.id] = _surviving(where_wrong, failure) or ""

    def _explain(self, failure: Failure) -> bool:
        """Whether a cause was found that some of the failures are put down to."""
        context, live = self._context, self._context.is_live
        first = _FROM_OUTPUTS if not live else _FRUGAL if failure.is_costly else _OF_HISTORY
        if any(self._accept(_surviving(x, context, failure), failure, failure) for x in first):
            return True
        if first is not _OF_HISTORY:
            return False
        least = _surviving(least_failure, failure) or failure
        if any(self._accept(_surviving(x, context, least), failure, least) for x in DIAGNOSERS):
            return True
        # On the whole failure, since the least one has lost all but one of those options.
        return self._accept(_surviving(misused_options.ignored_together, context, failure), failure, failure)

    def _accept(self, cause: Cause | None, failure: Failure, least: Failure) -> bool:
        if not cause:
            return False
        context = self._context
        can_vary = cause.is_conditional and context.is_live and not least.is_costly
        rule = _surviving(rule_of, least) if can_vary else None
        explained: list[Failure] = []
        try:
            for other in sorted(self._left, key=lambda x: (x is not failure, x.case.work)):
                explained += [other] if _surviving(cause.explains, other) else []
        finally:  # If the time runs out, what has been confirmed stands.
            if explained:
                self._add(cause, rule, explained)
        if explained and cause.declarations:
            self._declare(context.declaring(**cause.declarations))
        return bool(explained)

    def _add(self, cause: Cause, rule: Rule | None, explained: Sequence[Failure]) -> None:
        with suppress(OutOfTimeError):
            cause = (cause.finish and _surviving(cause.finish, explained)) or cause
        text, evidence = cause.text, cause.evidence
        rule = rule and _surviving(rule.if_regular().fitted, explained)
        if rule and (rule := rule.if_regular()) and not {*rule.names} <= {*evidence}:
            text, evidence = (
                f"{_ended(text)} It happens only {rule.words}{rule.agreement(explained)}",
                (*evidence, *rule.names),
            )
        elif cause.describes_cases and len(explained) > 1 and self._context.passed():
            traits = shared(self._context, explained)
            text = f"{_ended(text)} By the report, {traits}" if traits else text
        text = f"{_ended(text)} {cause.advice}" if cause.advice else text
        claim = cause.claim or cause.text
        found = self._found.get(
            claim, Diagnosis(cause.kind, text, claim=claim, evidence=tuple(dict.fromkeys(evidence)))
        )
        ids = [x.case.id for x in self._left if x in explained]
        self._found[claim] = replace(found, case_ids=(*found.case_ids, *ids))
        self._slight |= {claim} if cause.is_slight else set()
        self._left = [x for x in self._left if x not in explained]

    def _declare(self, declared: DiagnosisContext) -> None:
        results = {x: x.under(declared) for x in self._left}
        self._unjudged += [x for x, result in results.items() if result.verdict is not Verdict.FAIL]
        self._left = [
            Failure(declared, x.case, result) for x, result in results.items() if result.verdict is Verdict.FAIL
        ]
        self._context = declared

    def ranked(self) -> list[Diagnosis]:
        context, found, last = self._context, list(self._found.values()), list[Diagnosis]()
        if self._left and context.limit.ran_out:
            text = f"the time for diagnosis ran out after {context.limit.seconds:g} s"
            longer = "--diagnosis-seconds" if context.as_flags else "`diagnosis_seconds`"
            last.append(self._unknown(f"{text}; allow more with {longer}", self._left, "time ran out"))
        elif self._left and context.is_live:
            found.append(self._unknown("no cause was confirmed", self._left))
        if self._unjudged:
            text = "these cannot be judged once a cause above is allowed for, so they may have that one or another"
            last.append(self._unknown(text, self._unjudged))
        found.sort(
            key=lambda x: -len(x.case_ids) / (_SIDE_SHOW if x.kind == "unknown" or x.claim in self._slight else 1)
        )
        return found + last

    def _unknown(self, why: str, failures: Sequence[Failure], claim: str = "") -> Diagnosis:
        ids = tuple(x.case.id for x in failures)
        places = (f"; in {x}, {self._places[x]}" for x in ids if self._places.get(x))
        traits = shared(self._context, failures) or "the cases that fail share no option or size that sets them apart"
        return Diagnosis("unknown", f"{why}; {traits}{next(places, '')}", ids, claim=claim or why)


def _ended(sentence: str) -> str:
    return sentence if sentence.endswith(("?", ".")) else f"{sentence}."


def _surviving(step: Callable[..., Found], *arguments: object) -> Found | None:
    """Experiments make odd calls of odd kernels. One that goes wrong must not cost the user the verdicts."""
    try:
        return step(*arguments)
    except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError):
        logging.getLogger(__name__).exception("goldref left out one step of a diagnosis, which went wrong")
        return None
