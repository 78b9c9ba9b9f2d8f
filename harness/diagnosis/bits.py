"""Black-box measurements: numbers with known bits go through a kernel, and what comes back shows what it keeps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from goldref.diagnosis.bisection import bisect
from goldref.diagnosis.bits_lines import WIDEST_SUM, Line, lines_of
from goldref.diagnosis.bits_switches import Switch, find_switch
from goldref.diagnosis.context import DiagnosisContext
from goldref.ops.experiments import BitProbe
from goldref.reference.formats import FLOAT16, FLOAT32, FORMATS


@dataclass(frozen=True)
class Operand:
    """What is kept of one argument, at the sizes where least is.

    Attributes:
        bits: Of the significand, with its leading one.
        rounding: "nearest" or "truncate"; None if nothing is lost.
        max_exponent, min_exponent: Of the largest and smallest powers of two that come back.
        when: The sizes or layouts that lose the bits; "" if all do, or none.
        regardless: The sizes, and "layout", that were varied and made no difference to the bits.
        max_when, min_when: The sizes or layouts at which the exponents end so soon; "" if they do at all of them.
        depends: The sizes, and "layout", that `when` names.
    """

    name: str
    bits: int
    rounding: str | None
    max_exponent: int
    min_exponent: int
    when: str = ""
    regardless: tuple[str, ...] = ()
    max_when: str = ""
    min_when: str = ""
    depends: tuple[str, ...] = ()

    @property
    def range(self) -> str:
        named = {FLOAT16.max_exponent: "float16 range", FLOAT32.max_exponent: "float32 range"}
        return named.get(self.max_exponent, f"range up to 2^{self.max_exponent}")

    @property
    def flushes_subnormals(self) -> bool:
        """Those of float16, if it has no more range than that."""
        return self.min_exponent >= (FLOAT16 if self.max_exponent <= FLOAT16.max_exponent else FLOAT32).min_exponent

    @property
    def subnormals(self) -> str:
        return (
            with_condition(f"flushed below 2^{self.min_exponent}", self.min_when) if self.flushes_subnormals else "kept"
        )

    def __str__(self) -> str:
        if self.rounding and self.max_when not in ("", self.when):
            return f"{with_condition(f'{self.bits} bits', self.when)}; {with_condition(self.range, self.max_when)}"
        return with_condition(f"{self.bits} bits, {self.range}", self.when or self.max_when)


@dataclass(frozen=True)
class Accumulator:
    """The narrowest running sum. `bits` is None if it is wider than the 28 that can be measured."""

    bits: int | None
    rounding: str | None
    when: str = ""

    def __str__(self) -> str:
        if self.bits is None:
            return f"at least {WIDEST_SUM} bits"
        return with_condition(f"{self.bits} bits, {self.rounding}", self.when)


def with_condition(finding: str, condition: str) -> str:
    return f"{finding}, when {condition}" if condition else finding


def _measured(
    context: DiagnosisContext, probe: BitProbe, measure: Callable[[Line], int | None]
) -> list[tuple[int, Line]]:
    """The narrowest first."""
    measured = [(bits, line) for line in lines_of(context, probe) if (bits := measure(line)) is not None]
    return sorted(measured, key=lambda pair: pair[0])


def _last_exponent(lines: Sequence[Line], end: int) -> tuple[int, str]:
    """The last on the way to `end` that every line carries, and what switches that if some carry more."""
    step, reached = 1 if end > 0 else -1, end
    for line in lines:
        if not line.carries_exponent(reached):
            reached, _ = bisect(line.carries_exponent, 0, reached)

    def loses(line: Line) -> bool | None:
        return not line.carries_exponent(reached + step) if line.carries(1.0) else None

    return reached, "" if reached == end or all(map(loses, lines)) else find_switch(lines, loses).when


def _operand(measured: Sequence[tuple[int, Line]]) -> Operand:
    bits, lines = measured[0][0], [line for _, line in measured]
    format = FORMATS[lines[0].context.dtype]
    highest, max_when = _last_exponent(lines, format.max_exponent)
    lowest, min_when = _last_exponent(lines, format.min_exponent - format.bits + 1)
    rounding, switch = None, Switch()
    if bits < format.bits:
        rounding = "truncate" if lines[0].truncates_operand(bits) else "nearest"
        switch = find_switch(lines, lambda line: not line.carries_bits(bits + 1) if line.carries(1.0) else None)
    when, regardless, depends = switch
    return Operand(lines[0].probe.name, bits, rounding, highest, lowest, when, regardless, max_when, min_when, depends)


def measure_operand(context: DiagnosisContext, probe: BitProbe) -> Operand | None:
    measured = _measured(context, probe, Line.operand_bits)
    return _operand(measured) if measured else None


def measure_result(context: DiagnosisContext, probe: BitProbe) -> int | None:
    """The fewest bits that a sum comes back with."""
    measured = _measured(context, probe, Line.result_bits) if probe.depth else []
    return measured[0][0] if measured else None


def measure_accumulator(context: DiagnosisContext, probe: BitProbe) -> Accumulator | None:
    if probe.depth is None or not (measured := _measured(context, probe, Line.accumulator_bits)):
        return None
    bits, lines = measured[0][0], [line for _, line in measured]
    if bits == WIDEST_SUM:
        return Accumulator(None, None)
    truncates = any(line.truncates_sums(bits) for found, line in measured if found == bits)
    rounding = "truncate" if truncates else "nearest"
    if bits >= FLOAT32.bits and not truncates:
        return Accumulator(bits, rounding)

    def loses(line: Line) -> bool | None:
        if not line.has_room_to_add:
            return None
        return set(line.absorbs(bits + 1)) != {1.0} if bits < FLOAT32.bits else line.truncates_sums(bits)

    return Accumulator(bits, rounding, find_switch(lines, loses).when)


def narrow_operands(context: DiagnosisContext) -> Iterator[Operand]:
    """Those that keep less than their dtype has and the kernel declares."""
    declared = context.subject.precision
    if declared.operands is None and declared.activations is None:
        for probe in context.subject.op.bit_probes:
            measured = _measured(context, probe, Line.operand_bits)
            if measured and measured[0][0] < FORMATS[context.dtype].bits:
                yield _operand(measured)


def kept_in_words(operands: Sequence[Operand]) -> str:
    found: dict[str, list[str]] = {}
    for operand in operands:
        found.setdefault(str(operand), []).append(operand.name)
    return "; ".join(f"{' and '.join(names)} keep{'s' * (len(names) == 1)} {kept}" for kept, names in found.items())


def truncated_sums(context: DiagnosisContext) -> Iterator[str]:
    """In words, a float32 accumulator that truncates, unless the kernel declares that or has half inputs."""
    if context.dtype == "float32" and context.subject.precision.accumulator_rounding == "nearest":
        for probe in context.subject.op.bit_probes[:1]:
            found = measure_accumulator(context, probe)
            if found and found.rounding == "truncate" and (found.bits or 0) >= FLOAT32.bits:
                yield with_condition("its float32 sums are truncated, as a tensor core's are", found.when)
