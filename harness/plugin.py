"""Loaded into every pytest run on the machine, so it imports nothing heavy and adds no option of its own."""

from importlib import import_module
from pathlib import Path
from typing import Any

import pytest

_SUITE = "goldref.conformance"
#: The user property in which a test of `conformance_tests` hands over its result, and the files that it is for.
REPORT_PROPERTY = "goldref-report"


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Bring in the suite's options, such as --backend, only if this run names the suite."""
    installed = Path(__file__).parent / "conformance"
    if any(arg.startswith(_SUITE) or Path(arg.partition("::")[0]).absolute().is_relative_to(installed) for arg in args):
        early_config.pluginmanager.import_plugin("goldref.tools.suite.options")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Collector())


class _Collector:
    _reports: Any = None
    _has_lost_a_test = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_lost_a_test |= report.when not in ("setup", "call", "teardown")  # Its xdist worker crashed.
        if report.when == "call" and (text := dict(report.user_properties).get(REPORT_PROPERTY)):
            self._reports = self._reports or import_module("goldref.testing").Reports()
            self._reports.add(text)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._reports:
            has_ended = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            is_cut_short = session.shouldfail or session.shouldstop or self._has_lost_a_test
            self._reports.write(partial=bool(is_cut_short or not has_ended))
