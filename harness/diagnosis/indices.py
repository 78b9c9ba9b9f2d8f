"""The failure goes when the values in an integer array are clipped."""

from collections.abc import Iterable

import numpy as np

from goldref.diagnosis.bisection import bisect
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, claiming
from goldref.diagnosis.shape import FAR, narrow_index
from goldref.ops.call import Call
from goldref.ops.case import Case
from goldref.reference.formats import FORMATS

#: No index type ends sooner. Clipped any further, indices are so alike that many other faults pass too.
_LEAST_LIMIT = 127
#: A table of so many entries would end one index sooner.
_LAST_EXACT = {2 ** FORMATS[name].bits: name for name in ("float16", "bfloat16")}


def index_arrays(call: Call) -> list[str]:
    """Bytes are numbers or packed blocks."""
    return [name for name, x in call.tensors.items() if x.dtype.kind == "i" and x.itemsize > 1 and x.size]


def _clipped(failure: Failure, name: str, most: int) -> Call | None:
    return failure.context.if_valid(failure.call.with_(**{name: np.minimum(failure.call[name], most)}))


def _is_cured(failure: Failure, name: str, most: int) -> bool:
    is_beyond = name in index_arrays(failure.call) and failure.call[name].max() > most
    return is_beyond and failure.is_direct and failure.context.passes(_clipped(failure, name, most))


def _often_passes_beyond(context: DiagnosisContext, name: str, most: int) -> bool:
    """Clipping can cure by what it points at, such as a masked logit. The report then has larger indices that work."""

    def beyond(cases: Iterable[Case]) -> int:
        calls = filter(None, map(context.build, cases))
        return sum(name in index_arrays(call) and call[name].max() > most for call in calls)

    return beyond(context.passed()) >= beyond(x.case for x in context.failures)


def index_limit(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """It is right up to some index, and far from right at the next."""
    name = next((x for x in index_arrays(failure.call) if _is_cured(failure, x, _LEAST_LIMIT)), None)
    if not name:
        return None

    def fails(most: int) -> bool:
        return context.fails(_clipped(failure, name, most))

    # A half type holds some larger integers too, so a bisection alone would stop at any of those.
    largest = next((x + 1 for x in sorted(_LAST_EXACT) if fails(x + 1)), int(failure.call[name].max()))
    wrong, right = bisect(fails, largest, _LEAST_LIMIT)
    if not (worst := context.worst(_clipped(failure, name, wrong))) or worst.ratio < FAR:
        return None
    if _often_passes_beyond(context, name, right):
        return None
    claim = f"it is right for {name} up to {right}, and wrong at {wrong}"
    kind, advice = "range", narrow_index(wrong) or "look for a table or a type that ends there"
    if half := _LAST_EXACT.get(right):
        kind, advice = "precision", f"look for a cast to {half}, which holds every integer up to there"
    return claiming(kind, claim, advice, lambda other: _is_cured(other, name, right), name)
