"""How fast is a kernel beside its framework's own op? Only a kernel that conforms is timed."""

import statistics
from dataclasses import dataclass, replace
from functools import cached_property, partial

from goldref.errors import UsageError
from goldref.judge.expectation import expect
from goldref.judge.subject import Subject
from goldref.judge.trial import Trial
from goldref.judge.verdict import FailureError, UnsupportedError, Verdict
from goldref.ops.call import Call, Outputs
from goldref.ops.registry import load_op
from goldref.results.model import Document
from goldref.results.text import kernel_text
from goldref.run.journal import Journal, run
from goldref.run.plan import KernelCase, plan
from goldref.run.runner import Runner, sheet_of


@dataclass(frozen=True)
class Timing:
    """The seconds of one call in each round, and the NMSE of a sample of what that call returns."""

    rounds: tuple[float, ...]
    nmse: float

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)


@dataclass(frozen=True)
class Measurement:
    """What became of one kernel. It is timed only if its verdict is a pass.

    Attributes:
        message: Why the kernel, or else its baseline, was not timed.
        error_over_budget: The worst over the quick tier and the sample of the timed call.
        failed_cases: The ids of the quick tier's cases that it failed.
        known_failure: Whether every one of those is a known failure, which does not fail the run.
    """

    op: str
    kernel: str
    verdict: Verdict
    message: str = ""
    error_over_budget: float | None = None
    timing: Timing | None = None
    baseline: Timing | None = None
    failed_cases: tuple[str, ...] = ()
    known_failure: bool = False

    @property
    def speed(self) -> float | None:
        """Relative to the baseline, so above 1 is faster."""
        return self.baseline.seconds / self.timing.seconds if self.timing and self.baseline else None


class Bench:
    """One op's benchmark at one size, with the baseline, if there is one, for a backend's kernels."""

    def __init__(self, op: str, size: str, baseline: Subject | None, runner: Runner, journal: Journal) -> None:
        if (benchmark := load_op(op).benchmark) is None:
            raise UsageError(f"{op} has no benchmark; name another op, or leave it out")
        self._benchmark, self._baseline, self._runner, self._journal = benchmark, baseline, runner, journal
        self.case, (self._dtype,) = benchmark.case(size), runner.options.dtypes

    @cached_property
    def call(self) -> Call:
        return self.case.build(self._dtype, self._runner.options.seed)

    def measure(self, subject: Subject) -> Measurement:
        outcome, journal = partial(Measurement, subject.op.name, subject.name), self._journal
        run(plan([subject], self._runner.options), self._runner, journal, curves=False)
        sheet, sample = journal.sheets[-1], self._benchmark.sample_call(self.call)
        quick = Document((replace(journal.run, sheets=(sheet,), partial=False, remarks=()),))
        failed = tuple(x.case_id for x in sheet.results if x.verdict is Verdict.FAIL and not x.advisory)
        if failed and not sheet.failures:  # It still does not conform, so it is not timed.
            reasons = "; ".join(dict.fromkeys(x.known for x in sheet.results if x.known))
            return outcome(Verdict.FAIL, f"known failure: {reasons}", sheet.worst_ratio, None, None, failed, True)
        if not quick.passed:
            verdict = Verdict.FAIL if failed else Verdict.UNSUPPORTED
            return outcome(verdict, kernel_text(quick), sheet.worst_ratio, failed_cases=failed)

        # The baseline goes first, in case it takes the process with it. It is not judged, since it declares nothing.
        rivals, rounds, message = {}, [], ""
        try:
            if baseline := self._baseline:
                pairs = zip(expect(baseline, sample).targets, self._held_sample(baseline), strict=True)
                rivals[baseline.executor] = max((target.errors(x).total / target.length) ** 2 for target, x in pairs)
        except (FailureError, UnsupportedError) as error:
            message = f"the baseline was not timed: {error}"

        def conforms_and_is_timed(trial: Trial, call: Call) -> None:
            """A large call takes other tiles and other paths than the quick tier does, so it is judged as well."""
            trial.conforms(sample, self._held_sample(subject))
            rounds.extend(subject.executor.time(list(rivals)))

        case = replace(self.case, family=lambda *_: self.call, options={}, procedure=conforms_and_is_timed)
        result = self._runner.judge(KernelCase(subject, case, self._dtype))
        journal.add(sheet_of(subject, self._dtype, result, left_out=sheet.left_out))
        if result.verdict is not Verdict.PASS:
            return outcome(result.verdict, f"at the timed size, {result.message}", result.ratio)
        own, *others = map(Timing, rounds, [result.nmse or 0.0, *rivals.values()])
        worst = max(sheet.worst_ratio or 0.0, result.ratio or 0.0)
        return outcome(Verdict.PASS, message, worst, own, others[0] if others else None)

    def _held_sample(self, subject: Subject) -> Outputs:
        return self._benchmark.sample_outputs(subject.run(self.call, hold=True))
