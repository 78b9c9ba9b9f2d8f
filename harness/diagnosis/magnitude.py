"""The failure goes when inputs are brought to ordinary magnitudes by powers of two, which changes no significand."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from goldref.diagnosis import variations
from goldref.diagnosis.bisection import bisect
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure
from goldref.diagnosis.range_limits import first_fault
from goldref.diagnosis.range_readings import peak_of
from goldref.ops.call import Call, Outputs
from goldref.reference.formats import DTYPES, FORMATS, Array, widen

#: By argument, the power of two to multiply it by.
Shifts = Mapping[str, int]

_NOTICEABLE = 3
_CLIFF = 32.0
_MOST_SOURCES = 3


def _peak(x: Array) -> float:
    """Of the finite values, leaving out a mask's lowest number, which stands for minus infinity."""
    return peak_of(widen(x), FORMATS[x.dtype.name].largest if x.dtype in DTYPES.values() else np.inf)


def _shifted(call: Call, shifts: Shifts, part: float = 1.0) -> Call:
    return call.with_(**{name: np.ldexp(call.wide(name), round(shift * part)) for name, shift in shifts.items()})


def _tamings(context: DiagnosisContext, failure: Failure) -> Iterator[Shifts]:
    """Single arguments first, then pairs, then all that are far from the magnitudes of the ordinary case."""
    ordinary = context.first_of_kind("ordinary")
    usual = ordinary.build(context.dtype, 0).tensors if ordinary else {}
    shifts: dict[str, int] = {}
    for name, x in failure.call.tensors.items():
        if x.dtype in DTYPES.values() and (peak := _peak(x)):
            shift = round(math.log2((_peak(usual[name]) if name in usual else 2.0) / peak))
            shifts |= {name: shift} if abs(shift) >= _NOTICEABLE else {}
    for count in sorted({1, 2, len(shifts)} - {0}):
        for names in combinations(shifts, count):
            yield {name: shifts[name] for name in names}
    # Where an array's values differ widely, bringing the largest all the way can lose the smallest.
    yield from ({name: shift // 2} for name, shift in shifts.items())


def _cure(context: DiagnosisContext, failure: Failure) -> Shifts | None:
    if "cure" not in failure.memo:
        tamings = _tamings(context, failure) if failure.is_direct else ()
        failure.memo["cure"] = next((x for x in tamings if context.passes(_shifted(failure.call, x))), None)
    return failure.memo["cure"]


def tamed(failure: Failure) -> Call | None:
    """Its call at magnitudes at which it passes, if there are any."""
    return _shifted(failure.call, shifts) if (shifts := _cure(failure.context, failure)) else None


def _is_floor(shifts: Shifts) -> bool:
    return min(shifts.values()) > 0


def is_cured_by_larger_inputs(failure: Failure) -> bool:
    return bool((shifts := _cure(failure.context, failure)) and _is_floor(shifts))


def _edge(context: DiagnosisContext, failure: Failure, shifts: Shifts) -> tuple[Call, Call]:
    """A call that fails, and one a power of two away that does not."""
    steps = max(map(abs, shifts.values()))
    failing, passing = bisect(lambda step: context.fails(_shifted(failure.call, shifts, step / steps)), 0, steps)
    return _shifted(failure.call, shifts, failing / steps), _shifted(failure.call, shifts, passing / steps)


def magnitude(context: DiagnosisContext, failure: Failure) -> Cause | None:
    if not (shifts := _cure(context, failure)):
        return None
    wrong, right = _edge(context, failure, shifts)
    sizes = " and ".join(
        f"max |{name}| goes from {_peak(right[name]):.3g} to {_peak(wrong[name]):.3g}" for name in shifts
    )
    text = f"it is right at ordinary magnitudes, and gives out as {sizes} in {failure.case.id}"
    side = "floor" if _is_floor(shifts) else "ceiling"
    evidence = [*shifts]
    if (limit := first_fault(context.subject, context.dtype, context.seed)) and limit.suspects:
        sources = {site.name: site.source for site in context.subject.op.sites_of(failure.call) if site.source}
        lines = "; ".join(f"{x.name} is {sources[x.name]}" for x in limit.suspects[:_MOST_SOURCES] if x.name in sources)
        found = f"{limit} ({lines})" if lines else str(limit)
        text = f"{found}. Likewise, {text}" if limit.side == side else f"{text}. At the other end, {found}"
        evidence += [x.name for x in limit.suspects]

    def explains(other: Failure) -> bool:
        if cure := _cure(context, other):
            return _is_floor(cure) == _is_floor(shifts)
        # Values of very different sizes in one array leave no one factor that cures them.
        is_above = side == "ceiling" and all(
            name in other.call.tensors and _peak(other.call[name]) > _peak(wrong[name]) for name in shifts
        )
        is_extreme = is_above or other.case.kind == "range"
        return is_extreme and variations.passes(context, variations.with_plain_values(context, other.case))

    return Cause("range", text, explains, side, evidence=tuple(evidence), is_conditional=True)


def plain_magnitude(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """`magnitude`, where rounding cannot be the cause: it is no worse for small inputs, and it grows by degrees."""
    if not (shifts := _cure(context, failure)):
        return None
    is_cliff = _is_floor(shifts) or ((x := context.worst(_edge(context, failure, shifts)[0])) and x.ratio > _CLIFF)
    return magnitude(context, failure) if is_cliff else None


def overflow(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """Smaller inputs make the output finite, though another fault keeps it from passing."""

    def cure(other: Failure) -> Shifts | None:
        if other.outputs is None or _is_finite(other.outputs):
            return None
        downward = (x for x in _tamings(context, other) if max(x.values()) < 0)
        return next((x for x in downward if _is_finite(context.run(_shifted(other.call, x)))), None)

    if not (shifts := cure(failure)):
        return None
    sizes = " and ".join(f"max |{name}| is {_peak(failure.call[name]):.3g}" for name in shifts)
    text = f"something overflows where {sizes}, in {failure.case.id}: at ordinary magnitudes the output is finite"
    return Cause("range", text, lambda other: cure(other) is not None, "overflow", evidence=tuple(shifts))


def _is_finite(outputs: Outputs | None) -> bool:
    return outputs is not None and all(np.isfinite(x).all() for x in outputs)
