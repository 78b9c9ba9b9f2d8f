"""The causes that show in a kernel's outputs alone. The rest of the diagnosis needs to call it again."""

from itertools import islice

import numpy as np

from goldref.diagnosis import conventions, meaning
from goldref.diagnosis.context import Cause, Diagnoser, DiagnosisContext, Failure, varied
from goldref.diagnosis.diagnose import obscurity
from goldref.diagnosis.finding import Diagnosis
from goldref.diagnosis.precision_fit import best_fits
from goldref.judge.verdict import Verdict

_INVESTIGATIONS = 3
_SAMPLE = 3
#: With no further call to tell rounding from wrong maths, only a near copy of the errors is evidence.
_SAME_ERRORS = 0.95
#: Fitting a precision runs the model some hundred times, so it is left out beyond so many multiply-adds.
_FITTED_WORK = 2e7


def _rounding(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """A narrower precision makes the very same errors, element by element."""
    if failure.case.work > _FITTED_WORK:
        return None
    others = varied((x for x in context.failures if x is not failure and x.case.work <= failure.case.work), _SAMPLE)
    sample = list(islice((x for x in (failure, *others) if x.comparison and x.comparison.target.length), _SAMPLE))
    for fit in best_fits(context, sample, noisy=True) if failure in sample else ():
        declared = context.declaring(declared=[context.subject.precision, fit.precision])
        if fit.likeness > _SAME_ERRORS and declared.judge(failure.case).verdict is Verdict.PASS:
            text = f"{fit.text}; if that is meant, declare precision {fit.precision}"
            return Cause("precision", text, lambda x, d=declared: d.judge(x.case).verdict is not Verdict.FAIL)  # type: ignore[misc]
    return None


def _ignored_option(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """An underflow or a tie can mimic one, and nothing here could tell."""
    return None if failure.case.kind in ("range", "routing") else meaning.ignored_option(context, failure)


_DIAGNOSERS: tuple[Diagnoser, ...] = (conventions.convention, _ignored_option, meaning.misreading, _rounding)


def causes_in_outputs(context: DiagnosisContext) -> list[Diagnosis]:
    """Those that were confirmed; the one that explains most failures comes first."""
    unexplained, found = sorted(context.failures, key=obscurity), []
    untried = list(unexplained)
    with np.errstate(all="ignore"):
        for _ in range(_INVESTIGATIONS):
            if not (untried := [x for x in untried if x in unexplained]):
                break
            failure = untried.pop(0)
            if cause := next((cause for diagnoser in _DIAGNOSERS if (cause := diagnoser(context, failure))), None):
                explained = [other for other in unexplained if other is failure or cause.explains(other)]
                found.append(Diagnosis(cause.kind, cause.text, tuple(other.case.id for other in explained)))
                unexplained = [other for other in unexplained if other not in explained]
    return sorted(found, key=lambda diagnosis: -len(diagnosis.case_ids))
