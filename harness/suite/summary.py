"""The header, the closing summary and the reports of a run of the suite."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pytest

from goldref.errors import UsageError
from goldref.isolation.explain import explain
from goldref.judge.verdict import Verdict
from goldref.reports.formats import destination, shows_evidence, write_document
from goldref.reports.merge import collate
from goldref.reports.origin import UNOPENED, host, now
from goldref.reports.record import KNOWN, Document, Run, Sheet
from goldref.reports.storage import rebuild
from goldref.reports.text import describe, run_summary
from goldref.suite.known_failures import KnownFailure
from goldref.suite.run import FACTS_KEY, RESULT_PROPERTY, Facts, SuiteRun


class Summary:
    def __init__(self, config: pytest.Config, run: SuiteRun) -> None:
        self._options, self._suite, self._started = config.option, run, now()
        self._paths = [destination(config.invocation_params.dir / name) for name in config.option.report]
        self._sheets: list[Sheet] = []
        self._errors: dict[str, str] = {}
        self._remarks: list[str] = []
        self._finished: set[str] = set()
        self._was_stopped = self._was_interrupted = False
        #: For the terminal, once the session has finished.
        self._lines: list[str] = []

    def _title(self) -> str:
        shard = f", shard {self._options.shard}" * (self._suite.shard.count > 1)
        return f"goldref: {self._options.tier} tier, seed {self._options.seed}{shard}"

    def pytest_report_header(self) -> list[str]:
        return [self._title(), *describe(self._options.backend, self._suite.facts.device)]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors[report.nodeid] = report.longreprtext

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        results = [value for name, value in report.user_properties if name == RESULT_PROPERTY and report.when == "call"]
        self._sheets += [rebuild(Sheet, json.loads(str(value))) for value in results]
        if report.failed and not results:
            self._errors[report.nodeid] = report.longreprtext
        if report.when == "call" or not report.passed:
            self._finished.add(report.nodeid)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest and xdist stop a run with subclasses of their own, as after -x.
        self._was_stopped, self._was_interrupted = True, excinfo.type is KeyboardInterrupt

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if handed := getattr(node, "workeroutput", {}).get(FACTS_KEY):
            # Every worker collects the same tests, so any one's plan is the run's.
            facts, device = rebuild(Facts, json.loads(handed)), self._suite.facts.device
            self._suite.facts = facts if device == UNOPENED else replace(facts, device=device)
            if device not in (UNOPENED, facts.device):
                self._remarks.append(f"a worker differs: {'; '.join(describe(self._options.backend, facts.device))}")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._options.collectonly:
            return
        sheets = self._explained(list(collate(self._sheets)))
        options, facts, shard = self._options, self._suite.facts, self._suite.shard
        ran = session.exitstatus not in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)
        partial = self._was_stopped or not ran or len(self._finished) < session.testscollected
        head = (options.backend, facts.device, options.tier, options.seed, sheets, self._started, host(), partial)
        remarks = tuple(dict.fromkeys([*self._left_out(), *self._stale(sheets), *self._remarks]))
        run = Run(*head, (shard.index,), shard.count, facts.plan, self._errors, remarks)
        if sheets:
            self._lines += [self._title(), run_summary(run), *self._known_failures(sheets)]
            self._lines += ["PARTIAL: this run stopped before it had finished."] * partial
        if sheets and not run.counts[Verdict.PASS]:
            self._lines.append("No case passed, so this run is not a success.")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and facts.planned:
            session.exitstatus = pytest.ExitCode.OK  # They all fell to other shards.
        if self._was_interrupted:
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        try:
            write_document(Document((run,)), self._paths)
            self._lines += [f"wrote {path}" for path in self._paths]
        except UsageError as error:
            self._lines.append(f"ERROR: {error}")
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("goldref")
            terminalreporter.line("\n".join(self._lines))

    def _explained(self, sheets: list[Sheet]) -> tuple[Sheet, ...]:
        options, supervisor, evidence = self._options, self._suite.supervisor, shows_evidence(self._paths)
        diagnoses = [bool(sheet.failures) and not options.no_diagnosis for sheet in sheets]
        curves = [evidence and (is_diagnosed or options.curves) for is_diagnosed in diagnoses]
        try:
            if not self._was_interrupted and any(diagnoses + curves):
                if supervisor.device().name != self._suite.facts.device.name:
                    raise UsageError("this machine's device is not that of the workers")
                for i, sheet in enumerate(sheets):
                    wanted = {"diagnose": diagnoses[i], "illustrate": evidence, "curves": curves[i]}
                    sheets[i] = explain(supervisor, sheet, options.seed, **wanted)
        except UsageError as error:
            self._remarks.append(f"no diagnosis: {error}")
        except KeyboardInterrupt:
            self._was_stopped = self._was_interrupted = True
        return collate(sheets)

    def _left_out(self) -> Iterator[str]:
        if left_out := +Counter(self._suite.facts.left_out):
            by_op = ", ".join(f"{count} of {op}" for op, count in left_out.items())
            yield f"emulation left out {left_out.total()} tests to save time: {by_op}"

    def _covered(self, sheets: tuple[Sheet, ...]) -> Iterator[tuple[KnownFailure, Counter[str]]]:
        """Each known failure, with the outcomes of the cases that it covers."""
        for known in self._suite.known:
            entries = (x for s in sheets for x in s.results if known.covers(s.kernel, s.dtype, x.case_id))
            yield known, Counter(entry.outcome for entry in entries)

    def _known_failures(self, sheets: tuple[Sheet, ...]) -> Iterator[str]:
        for known, outcomes in self._covered(sheets):
            if outcomes[KNOWN] and known.is_in_range:
                yield f"known failure, {outcomes[KNOWN]} case{'s' * (outcomes[KNOWN] > 1)}: {known}"
            elif outcomes[Verdict.FAIL]:
                yield f"known failure, but not for the version installed: {known}"

    def _stale(self, sheets: tuple[Sheet, ...]) -> Iterator[str]:
        """A shard cannot tell, since the cases that fail may be another's."""
        for known, outcomes in self._covered(sheets) if self._suite.shard.count == 1 else ():
            if outcomes[Verdict.PASS] and not outcomes[KNOWN] and known.is_in_range:
                yield f"STALE known failure, none of its {outcomes.total()} cases in this run failed: {known}"
