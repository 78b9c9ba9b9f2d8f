"""Judging other libraries' kernels: what fails and why, and where a pass is owed to a lenient default."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from goldref.errors import UsageError
from goldref.isolation.station import KernelCase, Plan, Station
from goldref.isolation.supervisor import Supervisor
from goldref.judge.case import Case
from goldref.judge.subject import Subject
from goldref.judge.verdict import Verdict
from goldref.kernels.adapters.libraries import LIBRARIES
from goldref.kernels.adapters.place import Place
from goldref.kernels.backend import Device, Kernel
from goldref.registry import load_backend, load_op
from goldref.reports.record import Sheet

#: A stricter budget has its own honest spread, so only an error this many times over it is worth a reader's time.
_NOTABLE = 2.0


class _Standard(NamedTuple):
    """A claim that few kernels make, the kind of case that tells whether one could, and what it means if not."""

    kind: str
    meaning: str
    claim: Callable[[Subject], Subject]
    applies: Callable[[str], bool] = lambda op: True


_STANDARDS = {
    'precision="blocked-sums"': _Standard(
        "narrow-accumulator",
        "long sums drift, as one running total does",
        lambda subject: subject.declaring(declared=[subject.precision, "blocked-sums"]),
    ),
    'form="recurrent"': _Standard(
        "unstable",
        "it loses digits as the chunked form does",
        lambda subject: subject.declaring(form="recurrent"),
        lambda op: "recurrent" in load_op(op).forms,
    ),
}
#: Joins a kernel's name to a standard that it is to be held to.
_CLAIMING = " claiming "


def matches(case: Case, pattern: str) -> bool:
    return fnmatchcase(case.id, pattern) or fnmatchcase(case.name, pattern)


class LibraryStation(Station):
    """One library's kernels, or with no library just the device. `kernels` and `cases` are glob patterns."""

    def __init__(
        self, library: str | None, backend: str, emulate: bool, tier: str, kernels: list[str], cases: list[str]
    ) -> None:
        super().__init__()
        self._tier, self._patterns = tier, cases
        host = load_backend(backend)
        self._device = host.open(emulate=emulate)
        host.self_test()
        try:
            found = LIBRARIES[library].kernels(Place(backend, emulate)) if library else []
        except Exception as error:
            raise UsageError(f"{type(error).__name__}: {error}") from error
        self._kernels = {(x.name, x.op): x for x in found if any(fnmatchcase(x.name, name) for name in kernels)}

    def device(self) -> Device:
        return self._device

    def subject(self, kernel: str, op: str) -> Subject:
        name, _, standard = kernel.partition(_CLAIMING)
        subject = Subject.of(load_op(op), self._kernels[name, op])
        return _STANDARDS[standard].claim(subject) if standard else subject

    def plan(self, op: str) -> Plan:
        tests, left_out = [], 0
        for kernel in (x for x in self._kernels.values() if x.op == op):
            subject = self.subject(kernel.name, op)
            for dtype in kernel.dtypes:
                cases = [x for x in subject.op.cases(self._tier) if dtype in x.dtypes and subject.takes_on(x)]
                due = [KernelCase.of(subject, dtype, case) for case in cases if self._is_due(kernel, case)]
                tests += due
                left_out += 0 if self._patterns else len(cases) - len(due)
        return Plan(tuple(tests), left_out)

    def _is_due(self, kernel: Kernel, case: Case) -> bool:
        if self._patterns:
            return any(matches(case, pattern) for pattern in self._patterns)
        return self._tier != "quick" or bool(re.fullmatch(kernel.quick_cases, case.name))


@dataclass(frozen=True)
class Cost:
    """What a legitimate algorithm costs: these cases pass, and would fail if the kernel made a stricter claim.

    Attributes:
        error: The relative error on the first of the cases, which is the worst.
        ratio: That error over the budget of the claim.
    """

    kernel: str
    op: str
    dtype: str
    claim: str
    case_ids: tuple[str, ...]
    error: float
    ratio: float

    def __str__(self) -> str:
        return (
            f"{self.kernel} {self.op} {self.dtype}: {_STANDARDS[self.claim].meaning}: a relative error of "
            f"{self.error:.1e} on {self.case_ids[0]} passes, but is {self.ratio:.0f} times the budget of {self.claim}"
        )


def costs(supervisor: Supervisor, tests: Sequence[KernelCase], sheet: Sheet, seed: int) -> Iterator[Cost]:
    """Hold the `tests` that passed in `sheet` to each stricter standard."""
    passed = [test for test, entry in zip(tests, sheet.results, strict=True) if entry.verdict is Verdict.PASS]
    for claim, standard in _STANDARDS.items():
        telling = (x for x in passed if x.kind == standard.kind and standard.applies(x.op))
        entries = (supervisor.judge(replace(x, kernel=x.kernel + _CLAIMING + claim), seed) for x in telling)
        missed = [(x.ratio, x.nmse or 0.0, x.case_id) for x in entries if x.ratio and x.ratio > _NOTABLE]
        if missed := sorted(missed, reverse=True):
            ratio, nmse, _ = missed[0]
            yield Cost(*sheet.key, claim, tuple(case_id for *_, case_id in missed), math.sqrt(nmse), ratio)
