"""The pytest plugin of a run of the suite: its options, and its share of the machine."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from goldref.errors import UsageError
from goldref.isolation.supervisor import DEFAULT_TIMEOUT, NO_ISOLATION_HELP, TIMEOUT_HELP, seconds
from goldref.judge.case import TIERS
from goldref.kernels.backend import BackendUnavailableError
from goldref.registry import BACKENDS, load_backend
from goldref.reports.formats import REPORT_HELP
from goldref.reports.shard import SHARD_HELP
from goldref.suite.run import SuiteRun
from goldref.suite.summary import Summary

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("goldref")
    group.addoption("--backend", default="cpu", help=f"whose kernels to judge: {', '.join(BACKENDS)} (default: cpu)")
    group.addoption("--emulate", action="store_true", help="run the backend's kernels without its hardware")
    group.addoption("--tier", default="quick", choices=TIERS, help="which cases to run (default: quick)")
    group.addoption("--seed", default=0, type=int, help="seed of the inputs (default: 0)")
    group.addoption("--no-diagnosis", action="store_true", help="do not call failing kernels again to find the cause")
    # xdist sends the options to its workers, and can send only plain types.
    files: dict[str, Any] = {"action": "append", "default": [], "metavar": "FILE"}
    group.addoption("--known-failures", **files, help="a further known-failures file")
    group.addoption("--report", **files, help=REPORT_HELP)
    group.addoption(
        "--curves", action="store_true", help="report every kernel's range curves, not only a failing one's"
    )
    group.addoption("--shard", default="1/1", metavar="I/N", help=SHARD_HELP)
    # pytest-timeout has a --timeout of its own, which then applies to the whole test.
    names = ["--case-timeout", *["--timeout"] * (not pluginmanager.has_plugin("timeout"))]
    group.addoption(*names, default=DEFAULT_TIMEOUT, type=seconds, metavar="SECONDS", help=TIMEOUT_HELP)
    group.addoption("--no-isolation", action="store_true", help=NO_ISOLATION_HELP)


@contextmanager
def _stopping_the_run() -> Iterator[None]:
    try:
        yield
    except (UsageError, BackendUnavailableError) as error:
        raise pytest.UsageError(str(error)) from error


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    """Before xdist counts its workers, hold them to as many as may share the device."""
    if getattr(config.option, "numprocesses", None):
        with _stopping_the_run():
            limit = load_backend(config.option.backend).max_workers(emulate=config.option.emulate)
        if limit is not None:
            config.option.maxprocesses = min(limit, config.option.maxprocesses or limit)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "op(name): parametrise a goldref test over that op's kernels or goldens")
    if config.option.help:
        return
    is_worker = hasattr(config, "workerinput")
    workers = [] if is_worker else _workers(config)
    if local := sum("popen" in spec.split("//") for spec in workers):
        # Workers inherit these. Left alone, the BLAS of each would start a thread for every core.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        for name in _THREAD_VARIABLES:
            os.environ.setdefault(name, str(max(1, cores // local)))
    with _stopping_the_run():
        run = SuiteRun(config, distributes=bool(workers))
        config.add_cleanup(run.supervisor.close)
        config.pluginmanager.register(run, "goldref-run")
        if not is_worker:
            config.pluginmanager.register(Summary(config, run), "goldref-summary")
        if local or not workers:  # A controller of other machines needs no device of its own.
            run.open()


def _workers(config: pytest.Config) -> list[str]:
    """xdist's specification of each worker that this process will start."""
    if getattr(config.option, "dist", "no") == "no" or not config.option.tx or config.option.collectonly:
        return []
    from xdist.workermanage import parse_tx_spec_config

    return parse_tx_spec_config(config)
