"""Sending numbers with known bits through a kernel, to see what comes back."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from goldref.diagnosis.bisection import bisect
from goldref.diagnosis.context import DiagnosisContext
from goldref.ops.call import Call
from goldref.ops.case import Sizes
from goldref.ops.draw import Draw
from goldref.ops.experiments import BitProbe
from goldref.reference.arithmetic import Arithmetic, PeakArithmetic
from goldref.reference.formats import FORMATS

#: Dense significands. A sparse one such as 1 + 2^-23 would survive a split into two bfloat16 terms.
_PATTERNS = (4 / 3, 5 / 3, 2**0.5)
_FEWEST_BITS = 3
#: The large term of a sum. With a small one of 2^-14, both fit float16 and span 28 bits.
_LARGE_EXPONENT, WIDEST_SUM = 13, 28
#: Neighbouring terms may meet in an exact partial sum, and terms this far apart in the same vector lane.
_SPREADS = (1, 64)


def _most_bits(holds: Callable[[int], bool], likeliest: int, most: int) -> int | None:
    """None if even the simplest numbers do not come back, which is no matter of precision."""
    if holds(likeliest):
        return bisect(holds, likeliest, most + 1)[0]
    return bisect(holds, _FEWEST_BITS, likeliest)[0] if holds(_FEWEST_BITS) else None


def _dense(pattern: float, bits: int) -> float:
    """A number that needs exactly so many bits."""
    unit = 2.0 ** (1 - bits)
    return (int(pattern / unit) | 1) * unit


@dataclass(frozen=True)
class Line:
    """One probe at some sizes, in some layout."""

    context: DiagnosisContext
    probe: BitProbe
    sizes: Sizes
    layout: str | None = None

    def call(self, *terms: float, spread: int = 1) -> Call | None:
        """None if these sizes have no room for the terms."""
        placed = np.zeros(getattr(self.sizes, self.probe.depth) if self.probe.depth else 1)
        try:
            placed[np.arange(len(terms)) * spread] = terms
            call = self.probe.build(Draw("probe", 0, self.context.dtype), self.sizes, placed)
        except IndexError:
            return None
        call = self.context.subject.calling.adapted(call)
        return replace(call, layouts=dict.fromkeys(call.arrays, self.layout) if self.layout else {})

    def send(self, *terms: float, spread: int = 1) -> float | None:
        """The terms' sum as the kernel has it, in the element that is furthest off."""
        if (call := self.call(*terms, spread=spread)) is None or (outputs := self.context.run(call)) is None:
            return None
        # The probe's gain is a power of two.
        exact = self.context.subject.op.reference(Arithmetic(), call)[0].flat[0]
        found = outputs[0].ravel() * 2.0 ** np.rint(np.log2(sum(terms) / exact))
        return float(found[np.argmax(np.nan_to_num(np.abs(found - sum(terms)), nan=np.inf))])

    def carries(self, value: float) -> bool:
        return self.send(value) == value

    def carries_bits(self, bits: int) -> bool:
        return all(self.carries(_dense(pattern, bits)) for pattern in _PATTERNS)

    def carries_exponent(self, exponent: int) -> bool:
        """Also true where an exact intermediate overflows, since then no kernel could."""
        if self.carries(2.0**exponent) or (call := self.call(2.0**exponent)) is None:
            return True
        self.context.subject.op.reference(ar := PeakArithmetic(), call)
        return any(peak > site.default_format(call.dtype).largest for site, peak in ar.peaks.items())

    def operand_bits(self) -> int | None:
        full = FORMATS[self.context.dtype].bits
        return _most_bits(self.carries_bits, full, full)

    def truncates_operand(self, bits: int) -> bool:
        """A tie above an odd significand goes up when rounding to nearest, whichever way ties are broken."""
        odd = _dense(_PATTERNS[0], bits)
        return self.send(odd + 2.0**-bits) == odd

    def result_bits(self) -> int | None:
        """Of a sum of two powers of two, which no rounding of the operands touches."""

        def holds(bits: int) -> bool:
            terms = 2.0**_LARGE_EXPONENT, 2.0 ** (_LARGE_EXPONENT + 1 - bits)
            return self.send(*terms) == sum(terms)

        full = FORMATS[self.context.dtype].bits
        return _most_bits(holds, full, full)

    def absorbs(self, bits: int, fraction: float = 1.0) -> list[float]:
        """What is left of `fraction` of a last place, in last places, once a large term has come and gone."""
        large, unit = 1.5 * 2.0**_LARGE_EXPONENT, 2.0 ** (_LARGE_EXPONENT + 1 - bits)
        sums = (self.send(large, fraction * unit, -large, spread=spread) for spread in _SPREADS)
        return [total / unit for total in sums if total is not None]

    def accumulator_bits(self) -> int | None:
        return _most_bits(lambda bits: set(self.absorbs(bits)) == {1.0}, FORMATS["float32"].bits, WIDEST_SUM)

    def truncates_sums(self, bits: int) -> bool:
        return 0.0 in self.absorbs(bits, 0.75) + self.absorbs(bits, -0.75)

    @property
    def has_room_to_add(self) -> bool:
        """Whether it takes terms at every spread. A shorter sum may never round, and so shows nothing."""
        return self.send(1.0, 1.0, -1.0, spread=max(_SPREADS)) is not None


def lines_of(context: DiagnosisContext, probe: BitProbe) -> list[Line]:
    """Those that are likely to take different paths through a kernel."""
    lines = [Line(context, probe, context.subject.size_limits.fit(x) or x) for x in probe.starts]
    return lines + [replace(lines[0], layout=layout) for layout in ("transposed", "strided")]
