"""Grouping a kernel's failures by cause."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from goldref.diagnosis import behaviour, conventions, magnitude, meaning, precision, shape, wraparound
from goldref.diagnosis.context import Cause, Diagnoser, DiagnosisContext, Failure
from goldref.diagnosis.finding import Diagnosis
from goldref.diagnosis.gradients import diagnose_gradients
from goldref.judge.subject import Subject
from goldref.judge.verdict import Result
from goldref.ops.case import Case

Found = TypeVar("Found")

#: The first to confirm a cause wins, so those whose evidence is hardest to come by accidentally go first.
DIAGNOSERS: tuple[Diagnoser, ...] = (
    behaviour.side_effect,
    behaviour.unrepeatable,
    behaviour.layout,
    behaviour.cached_by_shape,
    conventions.convention,
    meaning.ignored_option,
    meaning.misreading,
    meaning.fixed_option,
    magnitude.flushed_outputs,
    magnitude.plain_magnitude,
    precision.precision,
    wraparound.wraparound,
    shape.shape_pattern,
    meaning.remedy,
    meaning.misapplied_option,
    meaning.clashing_options,
    shape.shape,
    magnitude.magnitude,
    magnitude.overflow,
    precision.needless_rounding,
    behaviour.interface,
)
#: For a failure whose budget would take minutes to draw again and again.
_FRUGAL_DIAGNOSERS: tuple[Diagnoser, ...] = (behaviour.side_effect, wraparound.wraparound, behaviour.interface)

_INVESTIGATIONS = 5
_DEAD_ENDS = 3
#: Inputs of these kinds are unusual in one respect only, so their failures are the easiest to read.
_PLAIN_KINDS = ("ordinary", "option", "mapping", "tail")
_MARGINAL = 3.0
_SMALL_WORK, _LARGE_WORK = 5e3, 2e6


def diagnose(
    subject: Subject, dtype: str, seed: int, results: Sequence[Result], drawn: Sequence[Case] = ()
) -> list[Diagnosis]:
    """The causes of the failures among `results`, of both passes. `drawn` has any cases that are not the op's own."""
    found = causes(DiagnosisContext(subject, dtype, seed, results, drawn))
    return found + diagnose_gradients(subject, dtype, seed, results, drawn)


def causes(context: DiagnosisContext) -> list[Diagnosis]:
    """The one that explains most failures comes first."""
    unexplained = list(context.failures)
    found: dict[str, Diagnosis] = {}
    dead_ends: list[Failure] = []
    slight: set[str] = set()
    with np.errstate(all="ignore"):
        for _ in range(_INVESTIGATIONS):
            untried = [failure for failure in unexplained if failure not in dead_ends]
            if not untried or len(dead_ends) == _DEAD_ENDS:
                break
            tried = Counter(failure.case.kind for failure in dead_ends)
            failure = min(untried, key=lambda x: (tried[x.case.kind], obscurity(x)))
            if not (cause := _investigate(context, failure)):
                dead_ends.append(failure)
                continue
            explained = [other for other in unexplained if other is failure or _surviving(cause.explains, other)]
            # One cause can be confirmed in two ways, whose texts then differ only after the colon.
            first = found.get(claim := cause.text.partition(":")[0], Diagnosis(cause.kind, cause.text, claim=claim))
            found[claim] = replace(first, case_ids=(*first.case_ids, *(other.case.id for other in explained)))
            slight |= {first.text} if cause.is_slight else set()
            unexplained = [other for other in unexplained if other not in explained]
        if unexplained:
            text = _observations(min(unexplained, key=obscurity))
            found[text] = Diagnosis("unknown", text, tuple(failure.case.id for failure in unexplained))
    # A cause that was confirmed leads, unless it is a side-show beside what was not.
    return sorted(
        found.values(), key=lambda x: -len(x.case_ids) / (8 if x.kind == "unknown" or x.text in slight else 1)
    )


def _investigate(context: DiagnosisContext, failure: Failure) -> Cause | None:
    for diagnoser in _FRUGAL_DIAGNOSERS if failure.is_costly else DIAGNOSERS:
        if cause := _surviving(diagnoser, context, failure):
            return cause
    return None


def _surviving(step: Callable[..., Found], *arguments: object) -> Found | None:
    """Experiments make odd calls of odd kernels. One that goes wrong must not cost the user the verdicts."""
    try:
        return step(*arguments)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        logging.getLogger(__name__).exception("goldref left out one step of a diagnosis, which went wrong")
        return None


def obscurity(failure: Failure) -> tuple[bool, ...]:
    """Sorts first the failures that are clear, cheap to repeat, and not so small as to be a fluke."""
    case, result = failure.case, failure.result
    is_marginal = result.check in ("nmse", "worst-row", "bias") and (result.ratio or 0) < _MARGINAL
    is_plain = case.kind in _PLAIN_KINDS
    is_indirect = result.check in ("exact", "relation")
    return (is_marginal, case.work > _LARGE_WORK, not is_plain, is_indirect, case.golden, case.work < _SMALL_WORK)


def _observations(failure: Failure) -> str:
    """What can be said without a cause."""
    text = f"no cause was confirmed for {failure.case.id}"
    if failure.is_costly or failure.outputs is None:
        return text
    if not failure.outputs[0].any():
        return f"{text}; the output is all zeros"
    if np.isnan(failure.outputs[0]).all():
        return f"{text}; the output is all NaN"
    if (worst := failure.comparison) and abs(worst.errors.gain) * worst.target.length > 0.9 * worst.errors.total:
        return f"{text}; {worst.target.name} is close to {1 + worst.errors.gain:.6g} times the right answer"
    return text
