"""The pytest plugin of a run of the suite: its options, and its share of the machine."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from goldref.errors import UsageError
from goldref.judge.case import TIERS
from goldref.kernels.backend import BackendUnavailableError
from goldref.registry import BACKENDS, load_backend
from goldref.suite.run import SuiteRun
from goldref.suite.summary import Summary

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("goldref")
    group.addoption("--backend", default="cpu", help=f"whose kernels to judge: {', '.join(BACKENDS)} (default: cpu)")
    group.addoption("--emulate", action="store_true", help="run the backend's kernels without its hardware")
    group.addoption("--tier", default="quick", choices=TIERS, help="which cases to run (default: quick)")
    group.addoption("--seed", default=0, type=int, help="seed of the inputs (default: 0)")
    group.addoption("--no-diagnosis", action="store_true", help="do not call failing kernels again to find the cause")
    group.addoption(
        "--known-failures", action="append", default=[], type=Path, metavar="FILE", help="a further known-failures file"
    )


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
    workers = 0 if is_worker else len(getattr(config.option, "tx", None) or ())
    if workers:
        # Workers inherit these. Left alone, the BLAS of each would start a thread for every core.
        for name in _THREAD_VARIABLES:
            os.environ.setdefault(name, str(max(1, (os.cpu_count() or 1) // workers)))
    with _stopping_the_run():
        run = SuiteRun(config, distributes=workers > 0)
    config.pluginmanager.register(run, "goldref-run")
    if not is_worker:
        config.pluginmanager.register(Summary(config, run), "goldref-summary")
