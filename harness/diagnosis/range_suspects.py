"""Which intermediate gives out at a limit.

Every site that the axis moves is a suspect. A site is cleared by a call that the kernel gets right although that site
is as far out as in the failing call. Whatever no call clears is reported, so several names mean "cannot tell".
"""

import math
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from goldref.diagnosis.range_readings import Reading, Sweep
from goldref.reference.formats import FORMATS

# Between different inputs a limit is not sharp: partial sums overflow before their total, and underflow takes the
# values far below the peak first.
_OVERFLOW_BLUR = 1.25
_UNDERFLOW_BLUR = 256.0
#: Between a call and its multiple by a power of two it is, up to the sites that are not linear.
_SAME = 1.001
_MOVED = 1.2
_AIMS = (16.0, 1 / 16)


class Suspect(NamedTuple):
    """A site or an input, with its largest exact magnitude in the last right call and in the first wrong one."""

    name: str
    grows: bool
    holds: float
    fails: float

    def is_cleared_by(self, right: Reading, blur: float) -> bool:
        """Whether it is `blur` times as far out in a call that the kernel got right."""
        peak = right.peaks.get(self.name)
        return bool(peak and (peak >= self.fails * blur if self.grows else peak <= self.fails / blur))

    @property
    def landmark(self) -> str:
        """The end of a familiar format, if that lies between the two magnitudes."""
        if not self.grows or self.fails > 1.02 * self.holds:
            return ""
        shift = round(math.log2(self.fails / FORMATS["float16"].largest))
        for name, power in (("float32", 0), ("float16", shift)):
            if self.holds / _SAME <= FORMATS[name].largest * 2.0**power <= self.fails * _SAME and 0 <= power <= 24:
                return f"the largest {name}" + (f" times 2^{power}" if power else "")
        return ""

    @property
    def movement(self) -> str:
        if self.landmark:
            return f"passes {self.holds:.3g}, {self.landmark}"
        return f"{'grows' if self.grows else 'falls'} from {self.holds:.3g} to {self.fails:.3g}"


def find_suspects(sweep: Sweep, right: Reading, wrong: Reading, evidence: Iterable[Reading]) -> list[Suspect]:
    """The suspects between two neighbouring readings of `sweep` that neither `evidence` nor aimed calls clear."""
    inward = sweep.read(wrong.scale * (0.5 if wrong.scale > right.scale else 2))
    if not (wrong.peaks and right.peaks and inward.peaks):
        return []
    suspects = [
        Suspect(name, peak > before, right.peaks.get(name, math.nan), peak)
        for name, peak in wrong.peaks.items()
        if (before := inward.peaks.get(name)) and not 1 / _MOVED < peak / before < _MOVED
    ]

    telling = [reading for reading in evidence if _is_telling(reading, wrong)]
    blurs = {True: _OVERFLOW_BLUR, False: _UNDERFLOW_BLUR}
    suspects = [s for s in suspects if not any(s.is_cleared_by(x, blurs[s.grows]) for x in telling)] or suspects

    left, failing = suspects, sweep.call(wrong.scale)
    for axis, scale in product(sweep.subject.op.scale_axes, _AIMS):
        if len(suspects) <= 1 or not left:
            break
        reading = Sweep(sweep.subject, axis, failing, hasty=True).read(scale)
        if _is_telling(reading, wrong):
            left = [suspect for suspect in left if not suspect.is_cleared_by(reading, 1 / _SAME)]
    # If each is cleared in turn, their errors pass the budget only together.
    suspects = left or suspects
    return [suspect for suspect in suspects if suspect.landmark] or suspects


def _is_telling(reading: Reading, wrong: Reading) -> bool:
    """A pass under a much wider budget than the failing call's shows nothing."""
    return reading.right and reading.nmse_limit <= 16 * wrong.nmse_limit
