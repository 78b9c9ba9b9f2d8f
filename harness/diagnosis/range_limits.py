"""The largest and smallest inputs that a kernel gets right, by bisection, and the intermediate that gives out there."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product

from goldref.diagnosis.bisection import bisect
from goldref.diagnosis.range_readings import Reading, Sweep
from goldref.diagnosis.range_suspects import Suspect, find_suspects
from goldref.judge.subject import Subject
from goldref.judge.verdict import Verdict
from goldref.ops.scale_axis import ScaleAxis

_DIRECTIONS = {"ceiling": 1, "floor": -1}
_STARTS = (1.0, 1 / 16, 16.0)
#: Octaves from the start, closest together within the reach of float16, and ending beyond that of float32.
_LADDER = (4, 8, 16, 32, 64, 128, 160)
#: In octaves. An overflow has a sharp edge; a loss of accuracy has none.
_SHARP, _GRADUAL, _UNJUDGED = 1 / 128, 1 / 2, 1


@dataclass(frozen=True)
class Limit:
    """Where a kernel stops being right, in one direction of one axis.

    Attributes:
        side: "ceiling" or "floor".
        beyond: The first reading that is not right. Unless it is `wrong`, the kernel outlasted what can be judged.
        suspects: The intermediate that gives out, or those that could not be told apart.
    """

    dial: ScaleAxis
    side: str
    within: Reading
    beyond: Reading
    suspects: tuple[Suspect, ...] = ()

    @property
    def is_fault(self) -> bool:
        """Whether it is no advisory, and neither a declared ceiling nor the default precision excuses it."""
        return self.beyond.is_fault

    @property
    def site(self) -> str | None:
        return self.suspects[0].name if len(self.suspects) == 1 else None

    @property
    def cause(self) -> str:
        if not self.suspects:
            return "no intermediate explains it"
        alike = groupby(self.suspects, key=lambda suspect: suspect.movement)
        places = "; ".join(f"{' or '.join(x.name for x in group)} {movement}" for movement, group in alike)
        return places if self.site else f"cannot tell which of these gives out ({places})"

    def __str__(self) -> str:
        at = f"s = {self.within.scale:.3g} in {self.dial.meaning}"
        if not self.beyond.wrong:
            return f"no {self.side} {'up' if self.side == 'ceiling' else 'down'} to {at}; then {self.beyond.message}"
        effect = "outputs are not finite" if self.beyond.non_finite else "the error is over budget"
        effect = effect if self.beyond.peaks else self.beyond.message
        excuse = "" if self.is_fault else f". That is no fault: {self.beyond.message}"
        excuse = f". That is an advisory: it needs {self.beyond.advisory}" if self.beyond.advisory else excuse
        return f"{self.side} at {at}: {self.cause}, and {effect}{excuse}"


@dataclass(frozen=True)
class AxisLimits:
    """One axis, followed both ways. It has no limits if the kernel is not right at its `start`."""

    dial: ScaleAxis
    start: Reading
    readings: tuple[Reading, ...]
    ceiling: Limit | None = None
    floor: Limit | None = None

    @property
    def limits(self) -> list[Limit]:
        return [limit for limit in (self.ceiling, self.floor) if limit]


def find_limits(
    subject: Subject,
    dtype: str,
    seed: int,
    axes: Sequence[ScaleAxis] | None = None,
    *,
    progress: Callable[[Collection[Sweep]], Iterable[Sweep]] = iter,
    strict: bool = False,
) -> list[AxisLimits]:
    """Along each of `axes`, or of the op's. Each axis's right answers help to name the others' sites."""
    sweeps = [Sweep.along(axis, subject, dtype, seed, strict=strict) for axis in axes or subject.op.scale_axes]
    found = [_limits(sweep, _DIRECTIONS) for sweep in progress(sweeps)]
    results = []
    for sweep, limits in zip(sweeps, found, strict=True):
        explained = [_explained(limit, sweep, sweeps) for limit in limits]
        readings = tuple(reading for _, reading in sorted(sweep.readings.items()))
        results.append(AxisLimits(sweep.axis, sweep.read(1.0), readings, *explained))
    return results


def first_fault(subject: Subject, dtype: str, seed: int) -> Limit | None:
    """The first limit that is a fault, at a fraction of the cost of finding them all."""
    sweeps = [Sweep.along(axis, subject, dtype, seed) for axis in subject.op.scale_axes]
    for side, sweep in product(_DIRECTIONS, sweeps):
        if (limits := _limits(sweep, [side])) and limits[0].is_fault:
            for other in sweeps:
                other.hasty = other is not sweep
                _limits(other, _DIRECTIONS if other.hasty else ())
            return _explained(limits[0], sweep, sweeps)
    return None


def _limits(sweep: Sweep, sides: Iterable[str]) -> list[Limit]:
    start = next((reading for reading in map(sweep.read, _STARTS) if reading.right), None)
    return [_limit(sweep, side, start) for side in sides] if start else []


def _explained(limit: Limit, sweep: Sweep, sweeps: Sequence[Sweep]) -> Limit:
    if not limit.beyond.wrong:
        return limit
    # Another option, such as a soft cap, may send a site's values down another path.
    alike = [other for other in sweeps if other.start.options.keys() == sweep.start.options.keys()]
    evidence = [reading for other in alike for reading in other.readings.values()]
    suspects = find_suspects(sweep, limit.within, limit.beyond, evidence)
    return replace(limit, suspects=tuple(suspects))


def _limit(sweep: Sweep, side: str, start: Reading) -> Limit:
    """The last right reading on the way out from `start`, and the next."""
    within = start
    for octaves in _LADDER:
        if not (beyond := sweep.read(start.scale * 2.0 ** (_DIRECTIONS[side] * octaves))).right:
            break
        within = beyond
    else:
        return Limit(sweep.axis, side, within, Reading(within.scale, Verdict.INCONCLUSIVE, "the search ends"))

    def between(right: Reading, beyond: Reading) -> Reading | None:
        resolution = _UNJUDGED if not beyond.wrong else _SHARP if beyond.ratio > 8 else _GRADUAL
        is_close = abs(math.log2(beyond.scale / right.scale)) <= resolution * 1.001
        return None if is_close else sweep.read(math.sqrt(right.scale * beyond.scale))

    return Limit(sweep.axis, side, *bisect(lambda reading: reading.right, within, beyond, between))
