"""The side that holds the kernels. Whatever it is asked, and whatever it answers, is plain data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from goldref.conformance.gradients import backward_of
from goldref.diagnosis.diagnose import diagnose
from goldref.diagnosis.inquiry import Inquiry
from goldref.judge.case import TIERS, Case
from goldref.judge.op import Op
from goldref.judge.subject import Subject
from goldref.judge.trial import judge
from goldref.kernels.backend import Device
from goldref.reports.evidence import illustrated, range_curves
from goldref.reports.record import Curve, Entry, Finding, Sheet


@dataclass(frozen=True)
class KernelCase:
    """One kernel on one case in one dtype."""

    kernel: str
    op: str
    dtype: str
    framework: str
    declarations: str
    case_id: str
    kind: str
    tier: str
    work: float

    @classmethod
    def of(cls, subject: Subject, dtype: str, case: Case) -> "KernelCase":
        head = (subject.name, subject.op.name, dtype, subject.framework, subject.declarations)
        return cls(*head, case.id, case.kind, case.tier, float(case.work))

    @property
    def name(self) -> str:
        return f"{self.kernel}-{self.dtype}-{self.case_id.partition('/')[2]}"

    def sheet(self, *entries: Entry) -> Sheet:
        return Sheet(self.kernel, self.op, self.dtype, self.framework, self.declarations, entries)


@dataclass(frozen=True)
class Plan:
    """An op's tests, and how many more an emulator could not afford."""

    tests: tuple[KernelCase, ...]
    left_out: int = 0


class Station(ABC):
    """A subclass is made from JSON keywords, and opens its device as it is made."""

    def __init__(self) -> None:
        #: Applied to each Subject that is about to be called.
        self.watched: Callable[[Subject], Subject] = lambda subject: subject
        self._ready = cache(self._prepare)

    @abstractmethod
    def device(self) -> Device:
        """What the kernels run on."""

    @abstractmethod
    def plan(self, op: str) -> Plan:
        """The tests of this op, in the order in which they are best run."""

    @abstractmethod
    def subject(self, kernel: str, op: str) -> Subject:
        """The forward pass of a kernel that `plan` names."""

    def _prepare(self, kernel: str, op: str, backward: bool = False) -> Subject:
        subject = self.subject(kernel, op)
        return self.watched(backward_of(subject) if backward else subject)

    def judge(self, test: KernelCase, seed: int) -> Entry:
        subject = self._ready(test.kernel, test.op)
        if test.case_id not in _cases(subject.op):
            subject = self._ready(test.kernel, test.op, backward=True)
        return Entry(**vars(judge(subject, _cases(subject.op)[test.case_id], test.dtype, seed)))

    def diagnose(self, sheet: Sheet, seed: int) -> tuple[Finding, ...]:
        subject = self._ready(sheet.kernel, sheet.op)
        has_gradients = any(entry.case_id not in _cases(subject.op) for entry in sheet.failures)
        backward = self._ready(sheet.kernel, sheet.op, backward=True) if has_gradients else None
        found = diagnose(subject, sheet.dtype, seed, sheet.results, backward)  # type: ignore[arg-type]
        return tuple(Finding(**vars(diagnosis)) for diagnosis in found)

    def illustrate(self, sheet: Sheet, seed: int, found: Finding) -> Finding:
        subject = self._ready(sheet.kernel, sheet.op)
        return illustrated(found, Inquiry(subject, sheet.dtype, seed, sheet.results))

    def curves(self, sheet: Sheet, seed: int) -> tuple[Curve, ...]:
        return tuple(range_curves(self._ready(sheet.kernel, sheet.op), sheet.dtype, seed))


@cache
def _cases(op: Op) -> dict[str, Case]:
    return {case.id: case for case in op.cases(TIERS[-1])}
