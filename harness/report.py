"""What `check` returns."""

from collections import Counter
from dataclasses import dataclass

from goldref.diagnosis.finding import Diagnosis
from goldref.diagnosis.inquiry import Inquiry
from goldref.diagnosis.reproducer import reproduce
from goldref.judge.subject import Subject
from goldref.judge.verdict import Result, Verdict

_FAILURES_IN_FULL = 3
_FAILURES_BY_NAME = 12


@dataclass(frozen=True, repr=False)
class Report:
    """The results of one kernel in one dtype.

    Attributes:
        results: One for each case, whatever its verdict.
        diagnoses: The causes of the failures, most likely first.
    """

    subject: Subject
    dtype: str
    seed: int
    results: tuple[Result, ...]
    diagnoses: list[Diagnosis]

    @property
    def passed(self) -> bool:
        """No failure, and at least one pass."""
        return not self.failures and self.counts[Verdict.PASS] > 0

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.verdict is Verdict.FAIL]

    @property
    def counts(self) -> Counter[Verdict]:
        return Counter(result.verdict for result in self.results)

    @property
    def worst_ratio(self) -> float | None:
        """The largest error over its limit."""
        return max((result.ratio for result in self.results if result.ratio is not None), default=None)

    def reproducer(self, case_id: str | None = None) -> str:
        """A standalone script that shows the likeliest cause's failure, or that of `case_id`, at its smallest.

        This calls the kernel again, up to a few hundred times.

        Raises:
            UsageError: If there is no such failure, or none that a single call shows.
        """
        inquiry = Inquiry(self.subject, self.dtype, self.seed, self.results)
        wanted = [case_id] if case_id else next((x.case_ids for x in self.diagnoses), None)
        return reproduce([x for x in inquiry.witnesses if wanted is None or x.case.id in wanted])

    def __bool__(self) -> bool:
        """So that `assert goldref.check(...)` cannot pass by accident."""
        return self.passed

    def __repr__(self) -> str:
        return f"<Report {self._headline()}>"

    def _headline(self) -> str:
        outcome = "PASSED" if self.passed else "FAILED" if self.failures else "NOTHING PASSED"
        counts = ", ".join(f"{self.counts[verdict]} {verdict}" for verdict in Verdict if self.counts[verdict])
        return f"{outcome}: {self.subject.op.name} {self.subject.name} in {self.dtype}: {counts}"

    def __str__(self) -> str:
        lines = [self._headline(), f"{self.subject.framework}, seed {self.seed}, {self.subject.declarations}"]
        if self.worst_ratio is not None:
            lines.append(f"worst error: {self.worst_ratio:.3g} of its budget")
        lines += [f"diagnosis: {diagnosis}" for diagnosis in self.diagnoses]

        remarks = Counter(f"note: {note}" for result in self.results for note in result.notes)
        remarks.update(f"unsupported: {x.message}" for x in self.results if x.verdict is Verdict.UNSUPPORTED)
        lines += [f"{remark} ({count} case{'s' * (count > 1)})" for remark, count in remarks.items()]
        if doubtful := [result.case_id for result in self.results if result.verdict is Verdict.INCONCLUSIVE]:
            lines.append(f"inconclusive: {_some_of(doubtful)}")

        lines += [f"\n{failure.case_id}: {failure.message}" for failure in self.failures[:_FAILURES_IN_FULL]]
        if rest := [failure.case_id for failure in self.failures[_FAILURES_IN_FULL:]]:
            lines.append(f"\nalso failed: {_some_of(rest)}")
        return "\n".join(lines)


def _some_of(ids: list[str]) -> str:
    hidden = len(ids) - _FAILURES_BY_NAME
    return ", ".join(ids[:_FAILURES_BY_NAME]) + (f" and {hidden} more" if hidden > 0 else "")
