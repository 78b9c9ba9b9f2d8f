"""The header and the closing summary of a run of the suite."""

import json
from collections import Counter, defaultdict
from typing import Any

import pytest

from goldref.judge.verdict import Verdict
from goldref.registry import OPS
from goldref.suite.device import describe
from goldref.suite.diagnoses import Record, diagnose_in_child, diagnose_records
from goldref.suite.run import RESULT_PROPERTY, SuiteRun
from goldref.terminal import table

_KNOWN = "known"
_COLUMNS = (Verdict.PASS, Verdict.FAIL, _KNOWN, Verdict.INCONCLUSIVE, Verdict.UNSUPPORTED)


class Summary:
    def __init__(self, config: pytest.Config, run: SuiteRun) -> None:
        self._options, self._run = config.option, run
        self._records: list[Record] = []
        self._was_interrupted = False

    def pytest_report_header(self) -> list[str]:
        options = self._options
        return [f"goldref: {options.tier} tier, seed {options.seed}", *describe(options.backend, self._run.device)]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            for name, value in report.user_properties:
                if name == RESULT_PROPERTY:
                    record = json.loads(str(value))
                    self._records.append(record | {"verdict": _KNOWN} if hasattr(report, "wasxfail") else record)

    def pytest_keyboard_interrupt(self) -> None:
        self._was_interrupted = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        # Every worker collects the same tests, so any one's count is the run's.
        self._run.left_out |= Counter(getattr(node, "workeroutput", {}).get("goldref_left_out", {}))

    @property
    def _nothing_passed(self) -> bool:
        return bool(self._records) and all(record["verdict"] != Verdict.PASS for record in self._records)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._nothing_passed and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._records:
            return
        terminalreporter.section("goldref")
        for line in (
            *self.pytest_report_header(),
            self._table(),
            *self._remarks(),
            *self._known_failures(),
            *self._diagnoses(),
        ):
            terminalreporter.line(line)
        if self._nothing_passed:
            terminalreporter.line("No case passed, so this run is not a success.", red=True)

    def _table(self) -> str:
        groups: dict[tuple[str, int, str], list[Record]] = defaultdict(list)
        for record in self._records:
            groups[record["kernel"], OPS.index(_op(record)), record["dtype"]].append(record)
        rows = []
        for (kernel, op, dtype), records in sorted(groups.items()):
            counts = Counter(record["verdict"] for record in records)
            worst = max((record["ratio"] for record in records if record["ratio"] is not None), default=None)
            cells = (counts[column] or "-" for column in _COLUMNS)
            rows.append((kernel, OPS[op], dtype, *cells, "-" if worst is None else f"{worst:.2g}"))
        return "\n" + table(("kernel", "op", "dtype", *_COLUMNS, "error/budget"), rows, labels=3) + "\n"

    def _remarks(self) -> list[str]:
        declared = {(x["kernel"], _op(x), x["declarations"]) for x in self._records}
        lines = [
            f"declared: {kernel} {op}: {text}" for kernel, op, text in sorted(declared) if text != "precision default"
        ]
        notes = {(x["kernel"], _op(x), note) for x in self._records for note in x["notes"]}
        lines += [f"note: {kernel} {op}: {note}" for kernel, op, note in sorted(notes)]
        if left_out := +self._run.left_out:
            by_op = ", ".join(f"{count} of {op}" for op, count in left_out.items())
            lines.append(f"emulation left out {left_out.total()} tests to save time: {by_op}")
        return lines

    def _diagnoses(self) -> list[str]:
        options, failed = self._options, any(record["verdict"] == Verdict.FAIL for record in self._records)
        if not failed or options.no_diagnosis or self._was_interrupted:
            return []
        if self._run.distributes:
            return diagnose_in_child(options.backend, options.emulate, options.seed, self._records)
        return diagnose_records(options.backend, options.seed, self._records)

    def _known_failures(self) -> list[str]:
        lines = []
        for entry in self._run.known:
            verdicts = Counter(
                x["verdict"] for x in self._records if entry.covers(x["kernel"], x["dtype"], x["case_id"])
            )
            if verdicts[_KNOWN] and entry.is_in_range:
                lines.append(f"known failure, {verdicts[_KNOWN]} cases: {entry}")
            elif verdicts[Verdict.FAIL]:
                lines.append(f"known failure, but not for the version installed: {entry}")
            elif verdicts[Verdict.PASS] and entry.is_in_range:
                lines.append(f"STALE known failure, none of its {verdicts.total()} cases in this run failed: {entry}")
        return lines


def _op(record: Record) -> str:
    return record["case_id"].partition("/")[0]
