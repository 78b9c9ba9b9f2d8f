"""An op's cases as tests in the user's own pytest run. It needs no option, marker or fixture."""

import atexit
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

import pytest

from goldref.declare import Declarations, KernelLike, backend_of, loaded
from goldref.diagnosis.time_limit import DEFAULT_SECONDS
from goldref.files import parsed
from goldref.judge.verdict import Result, Verdict
from goldref.ops.registry import OpLike
from goldref.plugin import REPORT_PROPERTY
from goldref.results.formats import write_document
from goldref.results.merge import collate, pooled
from goldref.results.model import Document, KernelResults, Run
from goldref.results.text import excuse
from goldref.run.explain import diagnosed
from goldref.run.journal import Journal
from goldref.run.known_failures import account
from goldref.run.options import Options, Paths
from goldref.run.plan import KernelCase, plan
from goldref.run.runner import Runner, sheet_of
from goldref.run.worker import Worker

#: The last test of each dtype. Skips alone leave a run green, and a kernel that declines everything has not conformed.
SOME_CASE_PASSES = "some-case-passes"
NO_STALE_ENTRY = "no-known-failure-is-stale"


def conclude(result: Result, *more: str) -> None:
    """End a pytest test as its result says. A known failure or an advisory is an expected one."""
    __tracebackhide__ = True
    if result.outcome == Verdict.FAIL:
        pytest.fail("\n  ".join([result.message, *more]), pytrace=False)
    if result.verdict is not Verdict.PASS:
        (pytest.xfail if result.verdict is Verdict.FAIL else pytest.skip)(excuse(result))


def conformance_tests(
    op: OpLike,
    kernel: KernelLike,
    *,
    dtypes: str | Iterable[str] = "float32",
    seed: int = 0,
    tier: str = "quick",
    cases: str | Iterable[str] | None = None,
    gradients: bool = False,
    known_failures: Paths = None,
    name: str | None = None,
    diagnose: bool = True,
    diagnosis_seconds: float = DEFAULT_SECONDS,
    strict: bool = False,
    fail_stale: bool = False,
    report: Paths = None,
    **declarations: Unpack[Declarations],
) -> Callable[..., None]:
    """A pytest test for each dtype and case. Assign it to a name that starts with `test_`, at the top of a module.

    Unsupported and inconclusive cases are skipped, with the reason. Other arguments are as for `check`.

    Args:
        dtypes: One or several of "float32", "float16" and "bfloat16".
        name: The kernel's name in known failures and reports; by default, the function's own.
        diagnose: Find the cause of each dtype's first failure in each process.
        report: Files to write. Several calls may name the same one.
    """
    chosen: dict[str, Any] = {"seed": seed, "tier": tier, "cases": cases, "gradients": gradients, "strict": strict}
    options = Options.of(
        dtypes, **chosen, known_failures=known_failures, report=report, diagnosis_seconds=diagnosis_seconds
    )
    if Worker.is_child:  # It imports the test module only to find the kernel.
        return lambda: None
    Journal(replace(options, report=tuple(filter(Path.exists, options.report)))).save()  # An earlier run's is void.
    with loaded(op, kernel, **declarations) as subject:
        subject = subject.declaring(name=name) if name else subject
        planned, journal = plan([subject], options), Journal(options, backend_of(kernel, declarations))
        journal.note(device=subject.executor.device(), plan=planned.digest)
    atexit.register(subject.executor.close)
    runner, undiagnosed = Runner(options), set(options.dtypes if diagnose else ())
    judged: dict[KernelCase, KernelResults] = {}

    def judge(test: KernelCase) -> KernelResults:
        sheet = sheet_of(subject, test.dtype, runner.judge(test), left_out=planned.left_out[subject, test.dtype])
        is_first = bool(sheet.failures) and test.dtype in undiagnosed
        undiagnosed.difference_update([test.dtype] * is_first)
        judged[test] = diagnosed(subject, sheet, options) if is_first else sheet
        return judged[test]

    def some_case_passes(dtype: str) -> None:
        """Another process may have run the cases, so each pass's are judged here, cheapest first, until one passes."""
        if dtype not in subject.dtypes:
            pytest.fail(f"{dtype} is not among the dtypes of {subject.name}", pytrace=False)
        for backward in {test.backward for test in planned.tests}:
            tests = [x for x in planned.tests if (x.dtype, x.backward) == (dtype, backward)]
            tests.sort(key=lambda x: (x.case.kind != "ordinary", x.case.work))
            sheet = sheet_of(subject, dtype)
            for test in tests:
                sheet = replace(sheet, results=sheet.results + (judged.get(test) or judge(test)).results)
                if not sheet.untested:
                    break
            if tests and sheet.untested:
                pytest.fail(f"{subject.op.name} in {dtype}: {sheet.untested}", pytrace=False)

    def hand_over(request: pytest.FixtureRequest, **found: Any) -> None:
        if options.report:
            fields = [list(map(str, options.report)), asdict(Document((replace(journal.run, **found),)))]
            request.node.user_properties.append((REPORT_PROPERTY, json.dumps(fields)))

    def no_entry_is_stale(request: pytest.FixtureRequest) -> None:
        tests = [x for x in planned.tests if any(y.covers(subject.name, x.dtype, x.case.id) for y in runner.known)]
        if stale := account(runner.known, [judged.get(test) or judge(test) for test in tests])[1]:
            hand_over(request, errors=dict.fromkeys(stale, "remove or narrow the entry"))
            pytest.fail("\n".join(stale), pytrace=False)

    def parameters(dtype: str) -> list[Any]:
        tests = []
        for test in (test for test in planned.tests if test.dtype == dtype):
            # Not strict, since a pattern may cover cases that pass. Those show as XPASS, and so does a stale entry.
            reasons = [x.reason for x in runner.known if x.covers(subject.name, dtype, test.case.id) and x.is_in_range]
            marks = [pytest.mark.xfail(reason=x, raises=pytest.xfail.Exception, strict=False) for x in reasons[:1]]
            tests.append(pytest.param(test, id=f"{dtype}-{test.case.name}", marks=marks))
        is_due = tests or dtype not in subject.dtypes
        return [*tests, pytest.param(dtype, id=f"{dtype}-{SOME_CASE_PASSES}")] if is_due else []

    every = [test for dtype in options.dtypes for test in parameters(dtype)]

    # An argument with a name of our own, so that it overrides no fixture of the user's, such as `dtype`.
    @pytest.mark.parametrize("goldref_case", every + [pytest.param(None, id=NO_STALE_ENTRY)] * fail_stale)
    def test_conformance(goldref_case: KernelCase | str | None, request: pytest.FixtureRequest) -> None:
        if not isinstance(goldref_case, KernelCase):
            return some_case_passes(goldref_case) if goldref_case else no_entry_is_stale(request)
        sheet = judge(goldref_case)
        hand_over(request, sheets=(sheet,))
        details = [*subject.caveats, f"declared: {subject.declarations}; seed {seed}"]
        return conclude(sheet.results[0], *details, *(f"diagnosis: {x}" for x in sheet.diagnoses))

    return test_conformance


class Reports:
    """Gathers the results of such tests, from whichever process ran them, into the files that they name."""

    def __init__(self) -> None:
        self._runs: dict[Path, dict[str, Run]] = defaultdict(dict)

    def add(self, text: str) -> None:
        names, fields = json.loads(text)
        (run,) = parsed(Document, fields).runs
        for path in map(Path, names):
            is_first, earlier = path not in self._runs, self._runs[path].get(run.plan)
            self._runs[path][run.plan] = pooled([earlier, run]) if earlier else run
            if is_first:  # No earlier run's report is left, however this one ends.
                self.write(partial=True)

    def write(self, *, partial: bool) -> None:
        for path, runs in self._runs.items():
            whole = (replace(run, sheets=collate(run.sheets), partial=partial) for run in runs.values())
            write_document(Document(tuple(whole)), [path])
