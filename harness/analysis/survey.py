"""Judging other libraries' kernels: what fails and why, and where a pass is owed to a lenient default."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from goldref.diagnosis.diagnose import diagnose
from goldref.diagnosis.finding import Diagnosis
from goldref.judge.case import Case
from goldref.judge.subject import Subject
from goldref.judge.trial import judge
from goldref.judge.verdict import Result, Verdict
from goldref.kernels.backend import Kernel
from goldref.registry import load_op
from goldref.terminal import with_progress


class Selection(NamedTuple):
    """Which cases to run. Without `patterns`, the quick tier has only those that a kernel can afford to compile."""

    tier: str = "quick"
    patterns: Sequence[str] = ()

    def cases(self, kernel: Kernel, dtype: str) -> list[Case]:
        subject = Subject.of(load_op(kernel.op), kernel)
        cases = [x for x in subject.op.cases(self.tier) if dtype in x.dtypes and subject.takes_on(x)]
        if self.patterns:
            return [case for case in cases if any(matches(case, pattern) for pattern in self.patterns)]
        return [case for case in cases if self.tier != "quick" or re.fullmatch(kernel.quick_cases, case.name)]


def matches(case: Case, pattern: str) -> bool:
    return fnmatchcase(case.id, pattern) or fnmatchcase(case.name, pattern)


@dataclass(frozen=True)
class Finding:
    """A cost of a legitimate algorithm: these cases pass, and would fail if the kernel claimed the better one."""

    text: str
    case_ids: tuple[str, ...]


@dataclass(frozen=True)
class Entry:
    """What a survey learnt of one kernel in one dtype."""

    kernel: Kernel
    dtype: str
    declarations: str
    results: Sequence[Result]
    diagnoses: Sequence[Diagnosis]
    findings: Sequence[Finding]


class _Standard(NamedTuple):
    """A claim that few kernels make, and the kind of case that tells whether one could."""

    kind: str
    cause: str
    declaration: str
    claim: Callable[[Subject], Subject | None]


_STANDARDS = (
    _Standard(
        "narrow-accumulator",
        "long sums lose digits, as one running total does",
        'precision="blocked-sums"',
        lambda subject: subject.declaring(declared=[subject.precision, "blocked-sums"]),
    ),
    _Standard(
        "unstable",
        "it loses digits that a token-by-token kernel keeps, as the chunked form does",
        'form="recurrent"',
        lambda subject: subject.declaring(form="recurrent") if "recurrent" in subject.op.forms else None,
    ),
)


def survey_kernel(kernel: Kernel, dtype: str, cases: Sequence[Case], seed: int, label: str) -> Entry:
    subject = Subject.of(load_op(kernel.op), kernel)
    results = [judge(subject, case, dtype, seed) for case in with_progress(cases, label)]
    passed = [case for case, result in zip(cases, results, strict=True) if result.verdict is Verdict.PASS]
    findings = list(_findings(subject, dtype, seed, passed))
    return Entry(kernel, dtype, subject.declarations, results, diagnose(subject, dtype, seed, results), findings)


def _findings(subject: Subject, dtype: str, seed: int, passed: Sequence[Case]) -> Iterator[Finding]:
    for standard in _STANDARDS:
        if not (stricter := standard.claim(subject)):
            continue
        results = (judge(stricter, case, dtype, seed) for case in passed if case.kind == standard.kind)
        if missed := [x for x in results if x.verdict is Verdict.FAIL and x.ratio and x.nmse]:
            worst = max(missed, key=lambda x: x.ratio or 0)
            text = (
                f"{standard.cause}: the relative error on {worst.case_id} is {math.sqrt(worst.nmse or 0):.1e}, which "
                f"passes, but is {worst.ratio:.3g} times the budget of {standard.declaration}"
            )
            yield Finding(text, tuple(x.case_id for x in missed))
