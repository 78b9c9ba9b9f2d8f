"""One kernel on one case: the checks that procedures are written in, and the one path from a case to a verdict."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from goldref.judge.compare import OutputResult, compare, compare_bits
from goldref.judge.comparison import describe_mismatch
from goldref.judge.constants import DRAWS, RERUNS
from goldref.judge.expectation import Observation
from goldref.judge.float_state import standard_floats
from goldref.judge.goldens import golden_outputs
from goldref.judge.record import Check, Record
from goldref.judge.subject import Subject
from goldref.judge.tiling import Tiling, TooLargeError
from goldref.judge.unlisted import declined
from goldref.judge.verdict import FailureError, Result, UnsupportedError, Verdict
from goldref.ops.call import Call, Outputs, same_bytes
from goldref.ops.case import Case
from goldref.ops.draw import Draw
from goldref.reference.formats import Array


class Mode(Enum):
    #: The first failure ends the case.
    VERDICT = auto()
    #: It goes on past a wrong output, since the others may be right.
    EACH_OUTPUT = auto()
    #: It makes every call that it might need, and compares nothing with the reference.
    DRY_RUN = auto()


@dataclass
class Trial:
    """Each check writes what it found into the record, and raises FailureError or UnsupportedError to end the case."""

    subject: Subject
    record: Record
    seed: int = 0
    #: Fewer draws give a narrower budget, and so a quicker pass, but a failure that proves nothing.
    most_draws: int = DRAWS
    mode: Mode = Mode.VERDICT
    #: The stored exact outputs of the case's own call.
    golden: Outputs | None = None
    #: The calls since the last check.
    _unchecked: int = 0

    @property
    def case(self) -> Case:
        return self.record.case

    @cached_property
    def draw(self) -> Draw:
        """Randomness for the procedure, apart from that of the inputs."""
        return Draw(f"{self.case.id} procedure", self.seed, self.record.inputs.dtype)

    def redrawn(self, **sizes: int) -> Call:
        """Other inputs of the case's family."""
        case = self.subject.fitted(self.case.resized(**sizes))
        return replace(case, name=f"{self.case.name} redrawn").build(self.record.inputs.dtype, self.seed)

    def note(self, text: str) -> None:
        self.record.notes.append(text)

    def run(self, call: Call, *, hold: bool = False) -> Outputs:
        """The kernel's outputs. If it is to `hold` them, `subject.reread` shows what later calls did to them."""
        outputs = self.subject.run(call, hold=hold)
        self.record.calls.append((call, outputs))
        self._unchecked += 1
        return outputs

    def conforms(
        self, call: Call, outputs: Outputs | None = None, *, observe: Observation | None = None, context: str = ""
    ) -> Outputs:
        """The outputs, from the kernel unless they are given, are finite and within the budget of `call`."""
        Tiling(self.subject.op, call, self.subject.conventions).require_affordable()
        if outputs is not None and self.subject.calling.narrows_state and self._unchecked > 1:
            # The state was rounded between these calls, which the budget of one whole call does not allow for.
            pieces, self._unchecked = self.record.calls[-self._unchecked :], 0
            for number, piece in enumerate(pieces, 1):
                self.conforms(*piece, context=f"{context}, in call {number} of {len(pieces)}")
            return outputs
        given = self.run(call) if outputs is None else outputs
        # One hopeless output ends the draws, so a verdict on each needs a comparison of each.
        names = self._names(call) if self.mode is Mode.EACH_OUTPUT and not observe else [None]
        keywords = {"observe": observe, "golden": self._golden(call), "most_draws": self.most_draws}
        found = (x for name in names for x in compare(self.subject, call, given, only=name, **keywords))  # type: ignore[arg-type]
        check = Check(call, given, context, bool(observe), [])
        self._write(check, self._passes_of_twin(check) or found)
        return given

    def exactly(self, call: Call, *, only: Collection[str] | None = None) -> None:
        """The outputs, or `only` those named, are correctly rounded, if the declared precision allows that."""
        names = self._names(call)
        check = Check(call, self.run(call), "", False, [])
        golden, refitted = self._golden(call), self.case.refitted
        self._write(check, compare_bits(self.subject, call, check.outputs, golden, only or names, refitted=refitted))
        if len(check.results) < len(names) or self.mode is Mode.EACH_OUTPUT:
            self.conforms(call, check.outputs)

    def same_bits(self, call: Call, other: Call, claim: str, align: Callable[[Outputs, Outputs], Outputs]) -> None:
        """`call` conforms, and `other` gives the same bits once `align(its outputs, call's)` undoes the change."""
        first = self.conforms(call)
        second = self.run(other)
        aligned = align(second, first)
        if not (mismatch := self.mismatch(call, aligned, first)):
            return
        try:
            self.conforms(call, aligned, context=claim)
        except FailureError as failure:
            raise FailureError(failure.check, str(failure), other) from None
        reruns = [(call, first), (other, second)] * RERUNS
        if any(self.mismatch(again, self.run(again), earlier) for again, earlier in reruns):
            self.drifted(call, mismatch)
        elif self.mode is not Mode.DRY_RUN:
            raise FailureError("relation", f"{claim}, but the results differ in {mismatch}", other)

    def mismatch(self, call: Call, outputs: Outputs, expected: Outputs) -> str:
        """Where two results differ at all, or "" if they do not."""
        for name, output, wanted in zip(self._names(call), outputs, expected, strict=True):
            wrong: Array = (output != wanted) & ~(np.isnan(output) & np.isnan(wanted))
            if wrong.any():
                return describe_mismatch(name, wrong, output, wanted)
        return ""

    def drifted(self, call: Call, mismatch: str) -> None:
        """Equal calls gave other bits, all within budget. Atomic sums do that, so only a broken promise fails."""
        if self.subject.deterministic:
            raise FailureError("repeatable", f"it is declared deterministic, but two calls differ in {mismatch}", call)
        self.note("bits drift between equal calls, within budget")

    def _names(self, call: Call) -> list[str]:
        return [spec.name for spec in self.subject.op.outputs(call)]

    def _passes_of_twin(self, check: Check) -> list[OutputResult]:
        """Those of the last check, if it differs only in layouts, as one on views mostly does."""
        last = self.record.checks[-1] if self.record.checks else None
        if not last or check.observed or last.observed or not last.call.shares_values_with(check.call):
            return []
        # Only a comparison with the budget has a ratio.
        passes = [x._replace(message="") for x in last.results if x.verdict is Verdict.PASS and x.ratio is not None]
        is_whole = len(passes) == len(last.results) == len(last.outputs) == len(check.outputs)
        return passes if is_whole and all(map(same_bytes, last.outputs, check.outputs)) else []

    def _golden(self, call: Call) -> Outputs | None:
        return self.golden if self.golden and call.fingerprint == self.record.inputs.fingerprint else None

    def _write(self, check: Check, results: Iterable[OutputResult]) -> None:
        self.record.checks.append(check)
        self._unchecked = 0
        for found in () if self.mode is Mode.DRY_RUN else results:
            found = found._replace(message=f"{check.context}: " * bool(check.context) + found.message)
            check.results.append(found)
            if found.check and self.mode is Mode.VERDICT:
                raise FailureError(found.check, found.message, check.call)


def _built(subject: Subject, case: Case, dtype: str, seed: int) -> tuple[Case, Call]:
    plain = replace(case, adapt=None) if case.adapt else case
    fitted = subject.within_limits(plain)
    # Some families need their own sizes. The case is then unsupported.
    if fitted is plain or not (call := subject.op.try_build(fitted, dtype, seed)):
        fitted, call = plain, plain.build(dtype, seed)
    if subject.calling.adapts and (adapted := subject.calling.adapted(call)) is not call:
        return replace(fitted, golden=False, refitted=True), adapted
    return fitted, call


@standard_floats()
def examine(
    subject: Subject, case: Case, dtype: str, seed: int, most_draws: int = DRAWS, mode: Mode = Mode.VERDICT
) -> Record:
    """Run one case."""
    case, call = _built(subject, case, dtype, seed)
    golden = golden_outputs(subject, case, call) if case.golden and mode is not Mode.DRY_RUN else None
    record = Record(case, call, subject.op.is_backward)
    try:
        with subject.executor.on_case(case):
            case.procedure(Trial(subject, record, seed, most_draws, mode, golden), call)
    except (FailureError, UnsupportedError) as ending:
        # Its frames hold every array of the case, and this one would hold the record that holds them.
        record.ending = ending.with_traceback(None)
    except TooLargeError:
        if not case.refitted:
            raise
        record.ending = UnsupportedError("within its limits, the case is too large to judge")
    if subject.op.open_options and case.sizes and record.result().verdict in (Verdict.FAIL, Verdict.UNSUPPORTED):
        with subject.executor.on_case(case):
            record.ending = declined(subject, record.call) or record.ending
    return record


def examine_call(subject: Subject, call: Call, outputs: Outputs | None = None, most_draws: int = DRAWS) -> Record:
    """Whether `outputs`, or else the kernel's, are within the budget of a call that belongs to no case."""

    given = iter([outputs])  # They answer this call only, and not a tamed one.

    def conforms(trial: Trial, call: Call) -> None:
        trial.conforms(call, next(given, None))

    case = Case(subject.op.name, "these-inputs", "ordinary", lambda *_: call, None, procedure=conforms)
    return examine(subject, case, call.dtype, 0, most_draws)


@standard_floats()
def advisory(subject: Subject, record: Record, seed: int = 0) -> str | None:
    """What the inputs of a failed case have that no model has, if the case does not fail without it."""
    if not (tamed := subject.op.tamed(record.inputs, subject.conventions)):
        return None
    case = replace(record.case, family=lambda *_: tamed.call, options={}, golden=False)
    return None if examine(subject, case, tamed.call.dtype, seed).result().verdict is Verdict.FAIL else tamed.cause


def judge(subject: Subject, case: Case, dtype: str, seed: int) -> Result:
    """The result of one case."""
    record = examine(subject, case, dtype, seed)
    result = record.result()
    return replace(result, advisory=advisory(subject, record, seed)) if result.verdict is Verdict.FAIL else result
