"""One kernel on one case: the checks that procedures are written in, and the verdict that they add up to."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from goldref.judge.call import Call, Outputs
from goldref.judge.case import Case
from goldref.judge.comparison import describe_mismatch
from goldref.judge.draw import Draw
from goldref.judge.expectation import DRAWS, Expectation, Observation, expect
from goldref.judge.goldens import golden_outputs
from goldref.judge.subject import Subject
from goldref.judge.verdict import FailureError, Result, UnsupportedError, Verdict
from goldref.reference.formats import FLOAT32, Array, widen
from goldref.reference.precision import Precision

_RERUNS = 3


@dataclass
class Trial:
    """Each check raises FailureError or UnsupportedError, or else records what it found."""

    subject: Subject
    case: Case
    dtype: str
    seed: int
    #: Stored exact outputs, by the fingerprint of their call.
    goldens: dict[str, Outputs] = field(default_factory=dict)
    #: Fewer draws give a narrower budget, and so a quicker pass, but a failure that proves nothing.
    most_draws: int = DRAWS
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)
    nmses: list[float] = field(default_factory=list)

    @cached_property
    def draw(self) -> Draw:
        """Randomness for the procedure, apart from that of the inputs."""
        return Draw(f"{self.case.id} procedure", self.seed, self.dtype)

    def redrawn(self, **sizes: int) -> Call:
        """Other inputs of the case's family."""
        case = self.subject.fitted(self.case.resized(**sizes))
        return replace(case, name=f"{self.case.name} redrawn").build(self.dtype, self.seed)

    def run(self, call: Call) -> Outputs:
        """The kernel's outputs as float64, once their types, shapes and dtypes have been checked."""
        return tuple(map(widen, self.subject.read(call, self.subject.invoke(call))))

    def expectation(self, call: Call, observe: Observation | None = None) -> Expectation:
        return expect(self.subject, call, observe, self.goldens.get(call.fingerprint))

    def conforms(
        self, call: Call, outputs: Outputs | None = None, *, observe: Observation | None = None, context: str = ""
    ) -> Outputs:
        """The outputs, from the kernel unless they are given, are finite and within the budget of `call`."""
        given = self.run(call) if outputs is None else outputs
        settled, judged = self.subject.op.interpret(call, given, self.subject.conventions)
        expectation = self.expectation(settled, observe)
        prefix = context and f"{context}: "
        with np.errstate(invalid="ignore"):
            comparisons = expectation.compare(judged, self.most_draws)
        for comparison in comparisons:
            if comparison.is_vacuous:
                self.doubts.append(
                    f"{prefix}the budget of {comparison.target.name} would accept zeros "
                    f"(NMSE limit {comparison.nmse_limit:.2g}): honest rounding alone destroys this answer"
                )
        comparisons = [comparison for comparison in comparisons if not comparison.is_vacuous]

        for target, output, *_ in comparisons:
            if (wrong := np.isfinite(output) != target.finite).any():
                lost = "is not finite" if (wrong & target.finite).any() else "hides a NaN that should reach it"
                where = describe_mismatch(target.name, wrong, output, target.exact)
                self._fail(expectation, "finite", f"{prefix}{target.name} {lost} in {where}", call)
                return given
        for comparison in comparisons:
            exceeded = [check for check, ratio in comparison.ratios.items() if ratio > 1]
            if not (exceeded and self._out_of_range(expectation, call)):
                self.ratios.append(comparison.ratio)
                self.nmses.append(comparison.nmse)
            if exceeded:
                self._fail(expectation, exceeded[0], f"{prefix}{comparison}", call)
        return given

    def exactly(self, call: Call, *, only: Collection[str] | None = None) -> None:
        """The outputs, or `only` those named, are correctly rounded, if the declared precision allows that."""
        outputs = self.run(call)
        expectation = self.expectation(call)
        is_as_written = self.subject.precision == Precision() and not self.case.refitted
        declared = None if is_as_written else expectation.undithered()
        needs_budget = False
        for index, (target, output) in enumerate(zip(expectation.targets, outputs, strict=True)):
            expected = target.format.round(target.exact)
            reachable = declared is None or (
                np.array_equal(declared[index], expected) and expected.any() == target.exact.any()
            )
            if self.case.refitted:  # Other sizes may bring sums that round, and the model may be right by luck.
                reachable = reachable and np.array_equal(FLOAT32.round(target.exact), target.exact)
            if not reachable or (only is not None and target.name not in only):
                needs_budget = True
            elif (wrong := output != expected).any():
                where = describe_mismatch(target.name, wrong, output, expected)
                check = "exact" if np.isfinite(output).all() else "finite"
                self._fail(expectation, check, f"{target.name} should be exact, but differs in {where}", call)
        if needs_budget:
            self.conforms(call, outputs)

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
        reruns = [(call, first), (other, second)] * _RERUNS
        if any(self.mismatch(again, self.run(again), earlier) for again, earlier in reruns):
            self.drifted(call, mismatch)
        else:
            raise FailureError("relation", f"{claim}, but the results differ in {mismatch}", other)

    def mismatch(self, call: Call, outputs: Outputs, expected: Outputs) -> str:
        """Where two results differ at all, or "" if they do not."""
        for spec, output, wanted in zip(self.subject.op.outputs(call), outputs, expected, strict=True):
            wrong: Array = (output != wanted) & ~(np.isnan(output) & np.isnan(wanted))
            if wrong.any():
                return describe_mismatch(spec.name, wrong, output, wanted)
        return ""

    def drifted(self, call: Call, mismatch: str) -> None:
        """Equal calls gave other bits, all within budget. Atomic sums do that, so only a broken promise fails."""
        if self.subject.deterministic:
            raise FailureError("repeatable", f"it is declared deterministic, but two calls differ in {mismatch}", call)
        self.notes.append("bits drift between equal calls, within budget")

    def _out_of_range(self, expectation: Expectation, call: Call) -> str:
        """Why no kernel can be blamed here, if that is so. Raises if it is this kernel's own limit that is passed."""
        for site, peak in expectation.peaks.items():
            if peak > (ceiling := self.subject.precision.ceilings.get(site.name, np.inf)):
                raise UnsupportedError(f"{site.name} reaches {peak:.3g}, above its declared ceiling of {ceiling:.3g}")
        for site, trough in expectation.troughs.items() if self.subject.precision.floors else ():
            if trough < (floor := self.subject.precision.floors.get(site.name, 0.0)):
                raise UnsupportedError(f"{site.name} falls to {trough:.3g}, below its declared floor of {floor:.3g}")
        for site, peak in expectation.peaks.items():
            if peak > site.default_format(call.dtype).largest:
                return f"the exact {site.name} reaches {peak:.3g}, which its default format cannot hold"
        return ""

    def _fail(self, expectation: Expectation, check: str, message: str, call: Call) -> None:
        if not (excuse := self._out_of_range(expectation, call)):
            raise FailureError(check, message, call)
        self.doubts.append(excuse)


def judge(subject: Subject, case: Case, dtype: str, seed: int) -> Result:
    """Run one case. This is the one path from a case to a verdict."""
    result = examine(subject, case, dtype, seed)[0]
    if result.verdict is Verdict.FAIL:
        case, call = _built(subject, case, dtype, seed)
        if tamed := subject.op.tamed(call, subject.conventions):
            real = replace(case, family=lambda *_: tamed.call, options={}, golden=False)
            if examine(subject, real, dtype, seed)[0].verdict is not Verdict.FAIL:
                return replace(result, advisory=tamed.cause)
    return result


def _built(subject: Subject, case: Case, dtype: str, seed: int) -> tuple[Case, Call]:
    if (fitted := subject.fitted(case)) is not case:
        # Some families need their own sizes, as quantised weights need whole blocks. The case is then unsupported.
        with suppress(ArithmeticError, LookupError, ValueError):
            call = fitted.build(dtype, seed)
            subject.op.outputs(call)
            return fitted, call
    return case, case.build(dtype, seed)


def examine(subject: Subject, case: Case, dtype: str, seed: int, most_draws: int = DRAWS) -> tuple[Result, Call]:
    """`judge`, with the call that failed, or else the case's own."""
    case, call = _built(subject, case, dtype, seed)
    trial = Trial(subject, case, dtype, seed, most_draws=most_draws)
    if case.golden and (outputs := golden_outputs(subject, case, call)):
        trial.goldens[call.fingerprint] = outputs
    check = None
    try:
        case.procedure(trial, call)
    except UnsupportedError as reason:
        return Result(case.id, case.kind, dtype, Verdict.UNSUPPORTED, str(reason)), call
    except FailureError as failure:
        verdict, check, message = Verdict.FAIL, failure.check, f"{failure}\n  inputs: {failure.call}"
        call = failure.call
    else:
        verdict, message = (Verdict.INCONCLUSIVE, trial.doubts[0]) if trial.doubts else (Verdict.PASS, "")
    ratio, nmse = max(trial.ratios, default=None), max(trial.nmses, default=None)
    notes = tuple(dict.fromkeys(trial.notes))
    return Result(case.id, case.kind, dtype, verdict, message, check, ratio, nmse, notes), call
