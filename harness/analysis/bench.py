"""How fast is a kernel beside its framework's own op? Only a kernel that conforms is timed."""

import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from typing import Any

from goldref.analysis.timing import Job, time_in_turns
from goldref.api import check
from goldref.declare import declare
from goldref.errors import UsageError
from goldref.judge.call import Call, Outputs
from goldref.judge.expectation import expect
from goldref.judge.subject import Subject
from goldref.judge.trial import Trial
from goldref.judge.verdict import FailureError, UnsupportedError, Verdict
from goldref.kernels.backend import Kernel
from goldref.reference.formats import widen
from goldref.registry import load_op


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
    """One op's benchmark at one size, with the baseline for a backend's kernels."""

    def __init__(
        self,
        kernels: Sequence[Kernel],
        baselines: Mapping[str, Callable[..., Any]],
        *,
        op: str,
        dtype: str,
        size: str,
        seed: int = 0,
    ) -> None:
        if (benchmark := load_op(op).benchmark) is None:
            raise UsageError(f"{op} has no benchmark; name another op, or leave it out")
        self._benchmark, self._dtype, self._seed = benchmark, dtype, seed
        self.case = benchmark.case(size)
        first = next(kernel for kernel in kernels if kernel.op == op)
        self._baseline = None
        if op in baselines:
            self._baseline = declare(op, baselines[op], framework=first.framework, device=first.device)

    @cached_property
    def call(self) -> Call:
        return self.case.build(self._dtype, self._seed)

    @cached_property
    def _sample(self) -> Call:
        return self._benchmark.sample_call(self.call)

    def measure(self, kernel: Kernel) -> Measurement:
        outcome = partial(Measurement, kernel.op, kernel.name)
        report = check(kernel.op, kernel, dtype=self._dtype, seed=self._seed, **self._affordable(kernel))
        if not report.passed:
            verdict = Verdict.FAIL if report.failures else Verdict.UNSUPPORTED
            failed = tuple(failure.case_id for failure in report.failures)
            return outcome(verdict, str(report), report.worst_ratio, failed_cases=failed)

        # A large call takes other tiles and other paths than the quick tier does, so it is judged as well.
        trial = Trial(report.subject, self.case, self._dtype, self._seed)
        try:
            job, outputs = self._prepare(report.subject)
            trial.conforms(self._sample, outputs)
        except UnsupportedError as reason:
            return outcome(Verdict.UNSUPPORTED, f"at the timed size, {reason}")
        except FailureError as failure:
            return outcome(Verdict.FAIL, f"at the timed size, {failure}", max(trial.ratios, default=None))
        if trial.doubts:
            return outcome(Verdict.INCONCLUSIVE, f"at the timed size, {trial.doubts[0]}")
        passed = outcome(Verdict.PASS, "", max(report.worst_ratio or 0.0, *trial.ratios))
        return self._timed(passed, job, max(trial.nmses))

    def _affordable(self, kernel: Kernel) -> dict[str, Any]:
        """The keywords of `check` that keep to the cases which the suite's quick tier gives this kernel."""
        cases = [case for case in load_op(kernel.op).cases() if self._dtype in case.dtypes]
        due = [case.id for case in cases if re.fullmatch(kernel.quick_cases, case.name)]
        return {"cases": due} if len(due) < len(cases) else {}

    def _timed(self, passed: Measurement, job: Job, nmse: float) -> Measurement:
        try:
            contenders = [(job, nmse), *self._prepared_baseline]
        except (FailureError, UnsupportedError) as error:
            contenders, passed = [(job, nmse)], replace(passed, message=f"the baseline was not timed: {error}")
        jobs, nmses = zip(*contenders, strict=True)
        own, *others = map(Timing, time_in_turns(jobs), nmses)
        return replace(passed, timing=own, baseline=others[0] if others else None)

    @cached_property
    def _prepared_baseline(self) -> list[tuple[Job, float]]:
        """Its job and its NMSE, if there is a baseline. It is measured but not judged: it declares nothing."""
        if self._baseline is None:
            return []
        job, outputs = self._prepare(self._baseline)
        pairs = zip(expect(self._baseline, self._sample).targets, outputs, strict=True)
        return [(job, max((target.errors(x).total / target.length) ** 2 for target, x in pairs))]

    def _prepare(self, subject: Subject) -> tuple[Job, Outputs]:
        """Call it as the judge does. Return a job that repeats just the kernel's part of that, and the sample."""
        calls = []

        @wraps(subject.function, updated=())
        def recording(*arrays: Any, **options: Any) -> Any:
            calls.append(partial(subject.function, *arrays, **options))
            return calls[-1]()

        outputs = subject.read(self.call, subject.declaring(function=recording).invoke(self.call))
        return Job(calls[-1], subject.arrays.wait), tuple(map(widen, self._benchmark.sample_outputs(outputs)))
