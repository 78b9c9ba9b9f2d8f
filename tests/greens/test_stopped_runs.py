"""However a run ends, the last run's green report is gone, and so are the processes that it started."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import goldref
from tests.greens.commands import CASES, MATMUL, command, json_in, named, results_in, written
from tests.greens.matmuls import right
from tests.runs.commands import GOLDREF, PYTEST, run, suite_command, wait_until

pytestmark = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="looks for processes in /proc")

#: It answers so many calls, then starts a process as a compiler would be started, and waits for it.
STALLING = """
    import itertools, os, pathlib, subprocess
    calls = itertools.count()

    def kernel(a, b):
        if next(calls) == {answers}:
            helper = subprocess.Popen(["sleep", "600"])
            pathlib.Path("pids").write_text(f"{{os.getpid()}} {{helper.pid}}")
            pathlib.Path("pids").rename("stalled")
            helper.wait()
        return a @ b
"""
OWN_TESTS = f"""
    import goldref
    test_it = goldref.conformance_tests("matmul", "mine.py:kernel", cases={CASES}, isolate=True, report="report.json")
"""
COMMANDS = {
    "check": [*GOLDREF, "check", "mine.py:kernel", *MATMUL, "--report=report.json"],
    "fuzz": [*GOLDREF, "fuzz", "mine.py:kernel", "--op=matmul", "--seed=0", "--report=report.json"],
    "diff": [*GOLDREF, "diff", named(right), "mine.py:kernel", *MATMUL, "--report=report.json", "--json=figures.json"],
    "range": [*GOLDREF, "range", "mine.py:kernel", "--op=matmul", "--json=figures.json"],
    "suite": suite_command("--report=report.json"),
    "own tests": [*PYTEST, "test_own.py"],
}
NIGHTLY = pytest.mark.nightly


@pytest.fixture(autouse=True)
def _after_a_green_run(toy, monkeypatch):
    assert goldref.check("matmul", right, cases=CASES, diagnose=False, report="report.json").passed
    written("figures.json", '{"passed": true}')
    written("test_own.py", OWN_TESTS)
    with (toy / "toy.py").open("a") as file:
        file.write("\nimport os, runpy\nmine = runpy.run_path('mine.py')['kernel']\n")
    monkeypatch.setenv("TOY_KERNELS", "mine")


def is_alive(pid):
    """A zombie is dead, though where nothing reaps orphans it keeps its id."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@contextmanager
def stalled(name, answers):
    """The command's process, once its kernel has stalled. Afterwards, no process of the kernel's may be left."""
    written("mine.py", STALLING.format(answers=answers))
    pids = []
    with subprocess.Popen(COMMANDS[name]) as process:
        try:
            wait_until(lambda: Path("stalled").exists() or process.poll() is not None)
            pids = list(map(int, Path("stalled").read_text().split()))
            yield process
            wait_until(lambda: not any(map(is_alive, pids)))
        finally:
            process.kill()
            for pid in filter(is_alive, pids):
                os.kill(pid, signal.SIGKILL)


def assert_nothing_is_green(name):
    if name != "range":
        status, text = command("report", "report.json")
        assert (status, "PARTIAL" in text) == (1, True)
    if name in ("diff", "range"):
        assert json_in("figures.json")["passed"] is False


@pytest.mark.parametrize(
    "name", ["check", "fuzz", "suite", *(pytest.param(x, marks=NIGHTLY) for x in ("diff", "range"))]
)
def test_sigterm_leaves_a_partial_report_of_what_was_judged(name):
    with stalled(name, answers=1) as process:
        process.terminate()
        assert process.wait(120) != 0
    assert_nothing_is_green(name)
    assert name == "range" or "pass" in [x["verdict"] for x in results_in("report.json")]


@pytest.mark.parametrize(
    "name", ["check", "range", "own tests", *(pytest.param(x, marks=NIGHTLY) for x in ("fuzz", "diff", "suite"))]
)
def test_sigkill_in_the_first_call_leaves_nothing_green(name):
    with stalled(name, answers=0) as process:
        process.kill()
    assert_nothing_is_green(name)


@NIGHTLY
def test_sigterm_leaves_a_partial_report_of_own_tests():
    with stalled("own tests", answers=1) as process:
        process.terminate()
    assert_nothing_is_green("own tests")


@pytest.mark.parametrize("name", COMMANDS)
def test_an_import_error_leaves_nothing_green(name):
    written("mine.py", "import a_library_that_is_not_installed")
    words = COMMANDS[name]
    if words[: len(GOLDREF)] == GOLDREF:
        status, text = command(*words[len(GOLDREF) :], "--no-isolation")
    else:
        status, text = (ended := run(words)).returncode, ended.stdout
    assert status > 1
    assert "a_library_that_is_not_installed" in text
    assert_nothing_is_green(name)


@pytest.mark.parametrize("mistake", ["--case=no-such-case", "--limit=K=odd", "--known-failures=absent", "--shard=3/2"])
def test_a_mistake_in_the_arguments_leaves_nothing_green(mistake):
    assert command("check", named(right), *MATMUL, "--report=report.json", "--no-isolation", mistake).status == 2
    assert_nothing_is_green("check")


def test_an_import_error_in_the_function_leaves_nothing_green():
    with pytest.raises(goldref.UsageError, match="cannot import"):
        goldref.check("matmul", "absent.py:kernel", report="report.json")
    assert_nothing_is_green("check")
