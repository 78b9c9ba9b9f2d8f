"""An op's cases as tests in the user's own pytest run. It needs no plugin, option, marker or fixture."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import pytest

from goldref.api import select_cases, whole_seed
from goldref.conformance.gradients import backward_of
from goldref.declare import Declarations, KernelLike, declare
from goldref.diagnosis import diagnose as diagnosis
from goldref.errors import UsageError, require_choice
from goldref.judge.case import Case
from goldref.judge.subject import Subject
from goldref.judge.trial import judge
from goldref.judge.verdict import Result, Verdict
from goldref.reference.formats import DTYPES
from goldref.suite.known_failures import read_known_failures

#: The last test of each dtype. Skips alone leave a run green, and a kernel that declines everything has not conformed.
SOME_CASE_PASSES = "some-case-passes"


def conformance_tests(
    op: str,
    kernel: KernelLike,
    *,
    dtypes: str | Iterable[str] = "float32",
    seed: int = 0,
    tier: str = "quick",
    cases: str | Iterable[str] | None = None,
    gradients: bool = False,
    known_failures: str | PathLike[str] | None = None,
    name: str | None = None,
    diagnose: bool = True,
    **declarations: Unpack[Declarations],
) -> Callable[..., None]:
    """A pytest test for each dtype and case. Assign it to a name that starts with `test_`, at the top of a module.

    Unsupported and inconclusive cases are skipped, with the reason. Other arguments are as for `check`.

    Args:
        dtypes: One or several of "float32", "float16" and "bfloat16".
        known_failures: A known-failures file. The cases that it lists for this kernel are expected to fail.
        name: The kernel's name in that file; by default, the function's own.
        diagnose: Find the cause of each dtype's first failure in each process.
    """
    forward = declare(op, kernel, **declarations)
    forward = forward.declaring(name=name) if name else forward
    backward = backward_of(forward) if gradients else None
    seed, dtypes = whole_seed(seed), list(dict.fromkeys([dtypes] if isinstance(dtypes, str) else dtypes))
    if not dtypes:
        raise UsageError(f"dtypes is empty; choose from {', '.join(DTYPES)}")
    for dtype in dtypes:
        require_choice("dtype", dtype, DTYPES)
    known = [x for x in read_known_failures(Path(known_failures)) if x.is_in_range] if known_failures else []

    subjects: dict[Case, Subject] = {case: x for x in (forward, backward) if x for case in x.op.cases(tier)}
    available = [case for case in subjects if set(case.dtypes) & set(dtypes)]
    selected = select_cases(forward.op, available, " or ".join(dtypes), tier, cases)
    chosen = [case for case in selected if cases is not None or subjects[case].takes_on(case)]
    undiagnosed = set(dtypes if diagnose else ())

    def parameters(dtype: str) -> list[Any]:
        tests = []
        for case in (case for case in chosen if dtype in case.dtypes):
            # Not strict, since a pattern may cover cases that pass. Those show as XPASS, and so does a stale entry.
            reasons = [entry.reason for entry in known if entry.covers(forward.name, dtype, case.id)]
            marks = [pytest.mark.xfail(reason=x, raises=pytest.fail.Exception, strict=False) for x in reasons[:1]]
            tests.append(pytest.param((dtype, case, bool(marks)), id=f"{dtype}-{case.name}", marks=marks))
        return [*tests, pytest.param((dtype, None, False), id=f"{dtype}-{SOME_CASE_PASSES}")] if tests else []

    def explained(result: Result) -> str:
        lines = [result.message, f"declared: {forward.declarations}; seed {seed}"]
        if result.dtype in undiagnosed:
            undiagnosed.remove(result.dtype)
            lines += [f"diagnosis: {x}" for x in diagnosis.diagnose(forward, result.dtype, seed, [result], backward)]
        return "\n  ".join(lines)

    def some_case_passes(dtype: str) -> None:
        cheapest_first = sorted((case for case in chosen if dtype in case.dtypes), key=lambda case: case.work)
        if not any(judge(subjects[case], case, dtype, seed).verdict is Verdict.PASS for case in cheapest_first):
            pytest.fail(f"none of the {len(cheapest_first)} {dtype} cases of {op} passes", pytrace=False)

    # One argument with a name of our own, so that it overrides no fixture of the user's, such as `dtype`.
    @pytest.mark.parametrize("goldref_case", [test for dtype in dtypes for test in parameters(dtype)])
    def test_conformance(goldref_case: tuple[str, Case | None, bool]) -> None:
        dtype, case, is_known = goldref_case
        if case is None:
            some_case_passes(dtype)
            return
        result = judge(subjects[case], case, dtype, seed)
        if result.verdict is Verdict.FAIL:
            pytest.fail(result.message if is_known else explained(result), pytrace=False)
        if result.verdict is not Verdict.PASS:
            pytest.skip(f"{result.verdict}: {result.message}")

    return test_conformance
