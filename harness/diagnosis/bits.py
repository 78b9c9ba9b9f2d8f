"""Black-box measurements: numbers with known bits go through a kernel, and what comes back shows what it keeps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from goldref.diagnosis.inquiry import Inquiry
from goldref.diagnosis.size_rules import describe, find_rule
from goldref.judge.case import Sizes
from goldref.judge.draw import Draw
from goldref.judge.experiments import Channel
from goldref.judge.layouts import LAYOUTS
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import FLOAT16, FLOAT32, FORMATS, Format

#: Dense significands. A sparse one such as 1 + 2^-23 would survive a split into two bfloat16 terms.
_PATTERNS = (4 / 3, 5 / 3, 2**0.5)
_FEWEST_BITS = 3
#: The large term of a sum. With a small one of 2^-14, both fit float16 and span 28 bits.
_LARGE_EXPONENT, _WIDEST_SUM = 13, 28
_SPREAD = 64


@dataclass(frozen=True)
class Operand:
    """What is kept of one argument, at the sizes where least is.

    Attributes:
        bits: Of the significand, with its leading one.
        rounding: "nearest" or "truncate"; None if nothing is lost.
        max_exponent, min_exponent: Of the largest and smallest powers of two that come back.
        when: The sizes or layouts that lose the bits; "" if all do, or none.
        regardless: The sizes, and "layout", that were varied and made no difference.
    """

    name: str
    bits: int
    rounding: str | None
    max_exponent: int
    min_exponent: int
    when: str = ""
    regardless: tuple[str, ...] = ()

    @property
    def _range_format(self) -> Format:
        return FLOAT16 if self.max_exponent <= FLOAT16.max_exponent else FLOAT32

    @property
    def range(self) -> str:
        named = {FLOAT16.max_exponent: "float16 range", FLOAT32.max_exponent: "float32 range"}
        return named.get(self.max_exponent, f"range up to 2^{self.max_exponent}")

    @property
    def flushes_subnormals(self) -> bool:
        return self.min_exponent >= self._range_format.min_exponent

    def __str__(self) -> str:
        return f"{self.bits} bits, {self.range}" + (self.when and f", when {self.when}")


@dataclass(frozen=True)
class Accumulator:
    """The narrowest running sum. `bits` is None if it is wider than the 28 that can be measured."""

    bits: int | None
    rounding: str | None
    when: str = ""

    def __str__(self) -> str:
        if self.bits is None:
            return f"at least {_WIDEST_SUM} bits"
        return f"{self.bits} bits, {self.rounding}" + (self.when and f", when {self.when}")


def _last(holds: Callable[[int], bool], good: int, bad: int) -> int:
    """The last integer from `good` towards `bad`, which is not tried, at which it `holds`."""
    while abs(bad - good) > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good


@dataclass(frozen=True)
class _Line:
    """One channel at some sizes, in some layout."""

    inquiry: Inquiry
    channel: Channel
    sizes: Sizes
    layout: str | None = None

    def send(self, *terms: float, spread: int = 1) -> float | None:
        """The terms' sum as the kernel has it, in the element that is furthest off."""
        depth = getattr(self.sizes, self.channel.depth) if self.channel.depth else 1
        placed = np.zeros(depth)
        try:
            placed[np.arange(len(terms)) * spread] = terms
            call = self.channel.build(Draw("probe", 0, self.inquiry.dtype), self.sizes, placed)
        except IndexError:  # These sizes have no room for the terms.
            return None
        call = replace(call, layouts=dict.fromkeys(call.arrays, self.layout) if self.layout else {})
        if (outputs := self.inquiry.run(call)) is None:
            return None
        # The channel's gain is a power of two.
        exact = self.inquiry.subject.op.reference(Arithmetic(), call)[0].flat[0]
        found = outputs[0].ravel() * 2.0 ** np.rint(np.log2(sum(terms) / exact))
        return float(found[np.argmax(np.nan_to_num(np.abs(found - sum(terms)), nan=np.inf))])

    def carries(self, value: float) -> bool:
        return self.send(value) == value

    def carries_bits(self, bits: int) -> bool:
        unit = 2.0 ** (1 - bits)
        return all(self.carries((int(pattern / unit) | 1) * unit) for pattern in _PATTERNS)

    def operand_bits(self) -> int | None:
        """None if even the simplest numbers do not come back, which is no matter of precision."""
        full = FORMATS[self.inquiry.dtype].bits
        if self.carries_bits(full):
            return full
        return _last(self.carries_bits, _FEWEST_BITS, full) if self.carries_bits(_FEWEST_BITS) else None

    def absorbs(self, bits: int, fraction: float = 1.0) -> list[float | None]:
        """What is left of `fraction` of a last place, in last places, once a large term has come and gone."""
        large, unit = 1.5 * 2.0**_LARGE_EXPONENT, 2.0 ** (_LARGE_EXPONENT + 1 - bits)
        sums = (self.send(large, fraction * unit, -large, spread=spread) for spread in (1, _SPREAD))
        return [total / unit for total in sums if total is not None]

    def accumulator_bits(self) -> int | None:
        def holds(bits: int) -> bool:
            return set(self.absorbs(bits)) == {1.0}

        return _last(holds, _FEWEST_BITS, _WIDEST_SUM + 1) if holds(_FEWEST_BITS) else None


def _narrowest(inquiry: Inquiry, channel: Channel, measure: Callable[[_Line], int | None]) -> tuple[int, _Line] | None:
    lines = [_Line(inquiry, channel, inquiry.subject.size_limits.fit(x) or x) for x in channel.starts]
    lines += [replace(lines[0], layout=layout) for layout in ("transposed", "strided")]
    measured = [(bits, line) for line in lines if (bits := measure(line)) is not None]
    return min(measured, key=lambda pair: pair[0], default=None)


def _switches(line: _Line, is_narrow: Callable[[_Line], bool | None]) -> tuple[str, tuple[str, ...]]:
    """What turns the loss on, and what does not."""
    rule = find_rule(line.sizes, lambda sizes: is_narrow(replace(line, sizes=sizes)))
    ruled = [clause.dimension for clause in rule]
    regardless = [name for name, size in line.sizes._asdict().items() if name not in ruled and size != 0]
    layouts = {layout or "contiguous": is_narrow(replace(line, layout=layout)) for layout in (None, *LAYOUTS)}
    if False not in layouts.values():
        return describe(rule), (*regardless, *["layout"] * line.inquiry.subject.arrays.has_views)
    narrow = " or ".join(name for name, is_so in layouts.items() if is_so)
    return " and ".join(filter(None, (describe(rule), f"the inputs are {narrow}"))), tuple(regardless)


def measure_operand(inquiry: Inquiry, channel: Channel) -> Operand | None:
    if not (narrowest := _narrowest(inquiry, channel, _Line.operand_bits)):
        return None
    (bits, line), format = narrowest, FORMATS[inquiry.dtype]
    highest = _last(lambda exponent: line.carries(2.0**exponent), 0, format.max_exponent + 1)
    lowest = _last(lambda exponent: line.carries(2.0**exponent), 0, format.min_exponent - format.bits)
    if bits == format.bits:
        return Operand(channel.name, bits, None, highest, lowest)

    def is_narrow(other: _Line) -> bool | None:
        return not other.carries_bits(bits + 1) if other.carries(1.0) else None

    # A tie above an odd significand goes up when rounding to nearest, whichever way ties are broken.
    odd = (int(_PATTERNS[0] * 2 ** (bits - 1)) | 1) * 2.0 ** (1 - bits)
    rounding = "truncate" if line.send(odd + 2.0**-bits) == odd else "nearest"
    return Operand(channel.name, bits, rounding, highest, lowest, *_switches(line, is_narrow))


def measure_accumulator(inquiry: Inquiry, channel: Channel) -> Accumulator | None:
    if channel.depth is None or not (narrowest := _narrowest(inquiry, channel, _Line.accumulator_bits)):
        return None
    bits, line = narrowest
    if bits == _WIDEST_SUM:
        return Accumulator(None, None)
    rounding = "truncate" if 0.0 in line.absorbs(bits, 0.75) + line.absorbs(bits, -0.75) else "nearest"

    def is_narrow(other: _Line) -> bool | None:
        found = other.absorbs(bits + 1)
        return set(found) != {1.0} if len(found) == 2 else None

    return Accumulator(bits, rounding, _switches(line, is_narrow)[0] if bits < FLOAT32.bits else "")


def lost_bits(inquiry: Inquiry) -> Iterator[str]:
    """In words, each operand that keeps less than its dtype has and the kernel declares."""
    declared = inquiry.subject.precision
    if declared.operands is None and declared.activations is None:
        found: dict[str, list[str]] = {}
        for channel in inquiry.subject.op.channels:
            if (operand := measure_operand(inquiry, channel)) and operand.rounding:
                found.setdefault(str(operand), []).append(operand.name)
        yield from (f"{' and '.join(names)} keep{'s' * (len(names) == 1)} {kept}" for kept, names in found.items())
