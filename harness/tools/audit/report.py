"""What `audit` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from goldref.diagnosis.finding import Diagnosis
from goldref.errors import UsageError
from goldref.judge.verdict import Result, Verdict
from goldref.reference.precision import Precision
from goldref.results.audits import audit_text
from goldref.results.formats import destination, write_document
from goldref.results.model import LOCAL, Document, KernelResults, Run
from goldref.results.modules import ModuleResult, share_judged
from goldref.results.origin import host, now
from goldref.results.text import headline, printable
from goldref.tools.audit.observation import Audited


@dataclass(frozen=True)
class Finding:
    """The first wrong call of one module.

    Attributes:
        module: Its name in `named_modules`, so "" for the model itself.
        kind: Its class.
        op: The ATen op, if the backend got one wrong.
        step: 0 for the first forward pass, and then the decode step.
        check, ratio: As in a Result.
        case: The file that replays it.
    """

    module: str
    message: str
    kind: str
    op: str | None
    step: int
    check: str
    ratio: float | None
    diagnoses: tuple[Diagnosis, ...]
    case: Path | None

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, repr=False)
class AuditReport:
    """The results of one model on one input.

    Attributes:
        failures: One for each module at fault, in the order of execution.
        output: What the model returned.
    """

    document: Document
    failures: list[Finding]
    output: object = None

    @classmethod
    def of(
        cls,
        audited: Audited,
        precision: Precision,
        findings: list[Finding],
        modules: Sequence[ModuleResult],
        results: Sequence[Result],
        causes: Sequence[Diagnosis],
    ) -> "AuditReport":
        # Failures come first, in the order in which they happened, which is not that in which their modules started.
        places = {x.module or ModuleResult.ROOT: n for n, x in enumerate(findings)}
        results = sorted(results, key=lambda x: places.get(x.case_id, len(places)))
        head = (printable(audited.name), "audit", audited.dtype, "torch", f"precision {precision}")
        sheet = KernelResults(*head, tuple(results), tuple(causes), caveats=audited.caveats, modules=tuple(modules))
        return cls(Document((Run(LOCAL, audited.device, "quick", 0, (sheet,), now(), host()),)), findings)

    @property
    def _sheet(self) -> KernelResults:
        return self.document.runs[0].sheets[0]

    @property
    def passed(self) -> bool:
        """No failure, and some module judged in full."""
        return self.document.passed

    @property
    def modules(self) -> tuple[ModuleResult, ...]:
        """Each that computed something, with its headroom."""
        return self._sheet.modules

    @property
    def not_judged(self) -> dict[str, str]:
        """By module, why some of its work has no verdict."""
        reasons = {x.case_id: x.message for x in self._sheet.results if x.verdict is Verdict.UNSUPPORTED}
        return {x.name: reasons[x.label] for x in self.modules if x.label in reasons}

    @property
    def coverage(self) -> float:
        """The share of those modules' calls that were judged in full."""
        return share_judged(self.modules)

    def save(self, *paths: str | PathLike[str]) -> None:
        """Write it as .json, .xml (JUnit), .md or .html."""
        if not paths:
            raise UsageError("name a file to write, such as audit.html")
        write_document(self.document, [destination(path) for path in paths])

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        first = f"; first at {self.failures[0].message.splitlines()[0]}" if self.failures else ""
        return f"<AuditReport {headline(self.document)}{first}>"

    def __str__(self) -> str:
        return audit_text(self.document)
