"""What `check` returns."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike

from goldref.diagnosis.finding import Diagnosis
from goldref.diagnosis.inquiry import Inquiry
from goldref.diagnosis.reproducer import reproduce
from goldref.errors import UsageError
from goldref.judge.subject import Subject
from goldref.judge.verdict import Result, Verdict
from goldref.kernels.backend import Device
from goldref.reports.evidence import illustrated, range_curves
from goldref.reports.formats import destination, shows_evidence, write_document
from goldref.reports.origin import LOCAL, device_of, host, now
from goldref.reports.record import Document, Entry, Finding, Run, Sheet
from goldref.reports.text import sheet_headline, sheet_text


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
    tier: str = "quick"
    started: str = field(default_factory=now, compare=False)

    @property
    def passed(self) -> bool:
        """No failure, and at least one pass."""
        return not self.failures and self.counts[Verdict.PASS] > 0

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.verdict is Verdict.FAIL and not result.advisory]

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

    def save(self, *paths: str | PathLike[str], evidence: bool = True) -> None:
        """Write it as .json, .xml (JUnit), .md or .html; `save_reports` says more."""
        save_reports([self], *paths, evidence=evidence)

    def sheet(self, *, evidence: bool = False) -> Sheet:
        """It as plain data. `evidence` calls the kernel again, for reproducers, heat maps and range curves."""
        subject, findings = self.subject, [Finding(**vars(found)) for found in self.diagnoses]
        if evidence:
            inquiry = Inquiry(subject, self.dtype, self.seed, self.results)
            findings = [illustrated(found, inquiry) for found in findings]
        curves = range_curves(subject, self.dtype, self.seed) if evidence else ()
        head = (subject.name, subject.op.name, self.dtype, subject.framework, subject.declarations)
        return Sheet(*head, tuple(Entry(**vars(result)) for result in self.results), tuple(findings), tuple(curves))

    def __bool__(self) -> bool:
        """So that `assert goldref.check(...)` cannot pass by accident."""
        return self.passed

    def __repr__(self) -> str:
        return f"<Report {sheet_headline(self.sheet())}>"

    def __str__(self) -> str:
        return sheet_text(self.sheet(), self.seed)


def save_reports(
    reports: Iterable[Report],
    *paths: str | PathLike[str],
    backend: str = LOCAL,
    device: Device | None = None,
    evidence: bool = True,
    partial: bool = False,
) -> None:
    """Write several Reports as one file in each format named: .json, .xml (JUnit), .md or .html.

    Args:
        backend: The name of their row in the backend by op matrix.
        device: Where they ran; by default, where this process put their inputs.
        evidence: Call the kernels again for the reproducers, heat maps and range curves that JSON and HTML hold.
        partial: Mark the files as those of a run that stopped early.

    Raises:
        UsageError: If a suffix names no format, or a file cannot be written.
    """
    destinations = [destination(path) for path in paths]
    if not destinations:
        raise UsageError("name a file to write, such as report.html")
    groups: dict[tuple[str, int], list[Report]] = defaultdict(list)
    for report in reports:
        groups[report.tier, report.seed].append(report)
    runs = []
    for (tier, seed), group in groups.items():
        sheets = tuple(report.sheet(evidence=evidence and shows_evidence(destinations)) for report in group)
        where = device or device_of(report.subject for report in group)
        runs.append(Run(backend, where, tier, seed, sheets, min(x.started for x in group), host(), partial))
    write_document(Document(tuple(runs)), destinations)
