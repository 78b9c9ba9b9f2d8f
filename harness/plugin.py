"""Loaded into every pytest run on the machine, so it imports nothing heavy and adds no option of its own."""

from pathlib import Path

import pytest

_SUITE = "goldref.conformance"


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Bring in the suite's options, such as --backend, only if this run names the suite."""
    installed = Path(__file__).parent / "conformance"
    if any(arg.startswith(_SUITE) or Path(arg.partition("::")[0]).absolute().is_relative_to(installed) for arg in args):
        early_config.pluginmanager.import_plugin("goldref.suite.options")
