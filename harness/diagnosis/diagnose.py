"""Grouping a kernel's failures by cause."""

from collections.abc import Sequence

from goldref.diagnosis.finding import Diagnosis
from goldref.judge.subject import Subject
from goldref.judge.verdict import Result, Verdict


def diagnose(subject: Subject, dtype: str, seed: int, results: Sequence[Result]) -> list[Diagnosis]:
    """The causes of the failures among `results`, most likely first."""
    failed = tuple(result.case_id for result in results if result.verdict is Verdict.FAIL)
    return [Diagnosis("unknown", "no cause was confirmed", failed)] if failed else []
