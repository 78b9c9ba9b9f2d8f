"""Grouping a kernel's failures by cause."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from goldref.diagnosis import behaviour, magnitude, meaning, precision, shape
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure
from goldref.diagnosis.finding import Diagnosis
from goldref.diagnosis.gradients import diagnose_gradients

Found = TypeVar("Found")
#: Looks for one sort of cause behind one failure.
Diagnoser = Callable[[DiagnosisContext, Failure], Cause | None]

#: The first to confirm a cause wins, so those whose evidence is hardest to come by accidentally go first.
DIAGNOSERS: tuple[Diagnoser, ...] = (
    behaviour.side_effect,
    behaviour.unrepeatable,
    behaviour.layout,
    behaviour.cached_by_shape,
    meaning.convention,
    meaning.ignored_option,
    meaning.misreading,
    meaning.fixed_option,
    magnitude.flushed_outputs,
    magnitude.plain_magnitude,
    precision.precision,
    shape.wraparound,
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
_FRUGAL: tuple[Diagnoser, ...] = (behaviour.side_effect, shape.wraparound, behaviour.interface)
#: For a kernel that cannot be called again.
_FROM_OUTPUTS = (meaning.convention, meaning.ignored_option, meaning.misreading, precision.same_errors)

_ROUNDS, _ROUNDS_FROM_OUTPUTS = 5, 3
_DEAD_ENDS = 3


@np.errstate(all="ignore")
def diagnose(context: DiagnosisContext) -> list[Diagnosis]:
    """The one that explains most failures comes first, and the backward pass's last."""
    unexplained, live = list(context.failures), context.is_live
    found: dict[str, Diagnosis] = {}
    dead_ends: list[Failure] = []
    slight: set[str] = set()
    for _ in range(_ROUNDS if live else _ROUNDS_FROM_OUTPUTS):
        untried = [failure for failure in unexplained if failure not in dead_ends]
        if not untried or len(dead_ends) == _DEAD_ENDS:
            break
        # Outputs alone show a cause in the plainest cases or not at all, so only a live kernel moves to other kinds.
        tried = Counter(failure.case.kind for failure in dead_ends if live)
        failure = min(untried, key=lambda x: (tried[x.case.kind], x.obscurity))
        diagnosers = _FROM_OUTPUTS if not live else _FRUGAL if failure.is_costly else DIAGNOSERS
        if not (cause := next(filter(None, (_surviving(x, context, failure) for x in diagnosers)), None)):
            dead_ends.append(failure)
            continue
        explained = [other for other in unexplained if other is failure or _surviving(cause.explains, other)]
        first = found.get(claim := cause.claim or cause.text, Diagnosis(cause.kind, cause.text, claim=claim))
        found[claim] = replace(first, case_ids=(*first.case_ids, *(other.case.id for other in explained)))
        slight |= {claim} if cause.is_slight else set()
        unexplained = [other for other in unexplained if other not in explained]
    if unexplained and live:
        text = _observations(min(unexplained, key=lambda x: x.obscurity))
        found[text] = Diagnosis("unknown", text, tuple(failure.case.id for failure in unexplained))
    # A cause that was confirmed leads, unless it is a side-show beside what was not.
    ranked = sorted(
        found.values(), key=lambda x: -len(x.case_ids) / (8 if x.kind == "unknown" or x.claim in slight else 1)
    )
    return ranked + diagnose_gradients(context) if live else ranked


def _surviving(step: Callable[..., Found], *arguments: object) -> Found | None:
    """Experiments make odd calls of odd kernels. One that goes wrong must not cost the user the verdicts."""
    try:
        return step(*arguments)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        logging.getLogger(__name__).exception("goldref left out one step of a diagnosis, which went wrong")
        return None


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
