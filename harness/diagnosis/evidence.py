"""What a report shows beyond verdicts, all of which takes further calls of the kernel."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from goldref.diagnosis.context import DiagnosisContext, Failure
from goldref.diagnosis.diagnose import obscurity
from goldref.diagnosis.finding import Curve, Diagnosis, HeatMap, Point
from goldref.diagnosis.range_limits import scale_axes_of
from goldref.diagnosis.range_readings import Reading, Sweep
from goldref.diagnosis.reproducer import reproduce
from goldref.errors import UsageError
from goldref.judge.comparison import Comparison
from goldref.judge.subject import Subject
from goldref.judge.verdict import Verdict

_MOST_CELLS = (48, 64)
_MOST_LEVEL, _NOT_FINITE = 8, 9
_TRIES = 3
_AXES = 3
#: Wide enough to pass both ends of float16. `goldref range` goes on to those of float32.
_SCALES = tuple(2.0**power for power in range(-24, 25, 4))


def illustrated(found: Diagnosis, context: DiagnosisContext) -> Diagnosis:
    failures = sorted((x for x in context.failures if x.case.id in found.case_ids), key=obscurity)
    with np.errstate(all="ignore"):
        found = replace(found, heat_map=next(filter(None, map(_heat_map, failures[:_TRIES])), None))
    with suppress(UsageError):
        found = replace(found, reproducer=reproduce(failures))
    return found


def _heat_map(failure: Failure) -> HeatMap | None:
    if failure.outputs is None or not failure.is_direct:
        return None
    context, subject = failure.context, failure.context.subject
    settled, judged = subject.op.interpret(failure.call, failure.outputs, subject.conventions)
    comparisons = context.expectation(settled).compare(judged)
    maps = [heat_map(failure.case.id, x) for x in comparisons if not x.is_vacuous]
    return max(maps, key=lambda x: max(map(max, x.levels)), default=None)


def heat_map(case_id: str, comparison: Comparison) -> HeatMap:
    target, output, _, budget = comparison
    width = output.shape[-1]
    over = np.abs(target.difference(output)) * math.sqrt(width) / budget.rows[..., None]
    levels = np.clip(np.ceil(np.log2(np.fmax(over, 1.0)) / 2), 0, _MOST_LEVEL)
    levels = np.where(np.isfinite(output) != target.finite, _NOT_FINITE, levels).reshape(-1, width).astype(int)
    down, across = (math.ceil(size / most) for size, most in zip(levels.shape, _MOST_CELLS, strict=True))
    for axis, step in enumerate((down, across)):
        levels = np.maximum.reduceat(levels, np.arange(0, levels.shape[axis], step), axis)
    return HeatMap(case_id, target.name, output.shape, (down, across), tuple("".join(map(str, x)) for x in levels))


def range_curves(subject: Subject, dtype: str, seed: int) -> Sequence[Curve]:
    """Along the op's most telling axes, less any whose inputs the kernel does not support."""
    curves = []
    for axis in scale_axes_of(subject.op)[:_AXES]:
        sweep = Sweep(subject, axis, subject.fitted(axis.case).build(dtype, seed))
        if sweep.read(1.0).verdict is not Verdict.UNSUPPORTED:
            with np.errstate(all="ignore"):
                curves.append(Curve(axis.name, axis.meaning, tuple(_point(sweep.read(scale)) for scale in _SCALES)))
    return curves


def _point(reading: Reading) -> Point:
    return Point(reading.scale, reading.verdict, None if math.isnan(reading.ratio) else reading.ratio)
