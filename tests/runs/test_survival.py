"""A kernel that takes its process down costs one case."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import goldref
from goldref.cli import main
from goldref.judge import compare
from goldref.judge.expectation import expect
from goldref.results.storage import read_report
from tests.runs.commands import GOLDREF, check_arguments, checks, edges, run, sheets, suite, suite_command, wait_until

pytestmark = pytest.mark.usefixtures("toy")

ROWS = (2, 3, 4, 5, 7, 8)
ONE_CASE_EACH = {2: "pass", 3: "crash", 4: "crash", 5: "timeout", 7: "poison", 8: "pass"}


def check(kernel, *flags, rows=(2, 3)):
    return main(check_arguments(kernel, "--report=report.json", *flags, rows=rows))


def test_each_mishap_costs_one_case_and_is_named():
    assert check("wild", "--timeout=1", "--no-diagnosis", rows=ROWS) == 1
    sheet = sheets()["wild"]
    assert checks(sheet) == ONE_CASE_EACH
    segfault, leaving, hang, poison = (entry.message for entry in sheet.failures)
    assert all(words in segfault for words in ("SIGSEGV", "in _segfault", "inputs: a [3, 65]"))
    assert "exited with status 0" in leaving
    assert all(words in hang for words in ("time limit of 1 s", "in _spin_in_c"))
    assert "illegal memory access" in poison
    assert not read_report(Path("report.json")).warnings


@pytest.mark.nightly
@pytest.mark.parametrize("workers", ["0", "1"])
def test_under_pytest_too_even_where_one_process_owns_the_device(workers):
    result = suite("wild", "-n", workers, "--case-timeout=1", "--report=report.md", rows=ROWS, TOY_EXCLUSIVE="1")
    assert result.returncode == 1
    assert "4 failed, 2 passed" in result.stdout
    assert all(f"1 failed: {kind}: " in result.stdout for kind in ("crash", "hang", "state"))
    assert "FAILED: 2 pass, 4 fail" in Path("report.md").read_text()


@pytest.mark.parametrize("workers", ["0", pytest.param("1", marks=pytest.mark.nightly)])
def test_a_crash_costs_neither_pytest_nor_a_worker(workers):
    result = suite("crashing", "-n", workers, "--max-worker-restart=0", "--no-diagnosis", rows=(2, 3, 4))
    assert "1 failed, 2 passed" in result.stdout
    assert "SIGSEGV" in result.stdout


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("poisonous_at_once", {2: "exception", 3: "pass", 4: "pass"}),
        ("quietly_poisonous", {2: "pass", 3: "finite", 4: "pass"}),
    ],
)
def test_poison_is_contained_before_any_pass_and_without_an_exception(kernel, expected):
    check(kernel, "--no-diagnosis", rows=(2, 3, 4))
    assert checks(sheets()[kernel]) == expected


@pytest.mark.nightly
def test_a_reproducer_is_found_around_calls_that_crash():
    assert main(check_arguments("fragile", "--reproducer=script.py", rows=(2,))) == 1
    script = run([GOLDREF[0], "script.py"])
    assert script.returncode == 1
    assert "AssertionError: got" in script.stdout


def test_a_diagnosis_that_keeps_crashing_costs_no_verdict(capsys):
    assert main(check_arguments("crashing_under_inquiry", "--report=report.md", rows=(2,))) == 1
    printed = capsys.readouterr().out
    assert "cut short: its process was killed by SIGSEGV" in printed
    assert "times over its budget" in Path("report.md").read_text()


def test_a_kernels_prints_go_to_standard_error_and_corrupt_nothing(capsys):
    assert check("noisy", "--no-diagnosis") == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("PASSED: matmul noisy in float32: 2 pass")
    assert "half a line" in printed.err


@pytest.mark.parametrize(
    ("source", "words"), [("import os; os.abort()", "killed by SIGABRT"), ("1 / 0", "ZeroDivisionError")]
)
def test_a_module_that_cannot_be_imported_could_not_run(source, words, capsys):
    Path("broken.py").write_text(source)
    assert main(["check", "broken.py:kernel", "--op=matmul", "--report=report.json"]) == 2
    assert words in capsys.readouterr().err
    assert read_report(Path("report.json")).status == "partial"


def test_the_rerun_command_reruns_that_case_with_its_declarations(capsys):
    check("doubled", "--no-diagnosis", "--no-isolation", "--seed=5", "--precision=tf32", "--deterministic")
    first, _, command = sheets()["doubled"].failures[0].message.partition("\n  rerun: goldref ")
    capsys.readouterr()
    assert main(shlex.split(command)) == 1
    printed = capsys.readouterr().out
    assert first in printed
    assert "in float32: 1 fail" in printed


@pytest.mark.nightly
def test_the_time_limit_is_for_the_kernel_and_not_for_the_judge(monkeypatch):
    monkeypatch.setattr(compare, "expect", lambda *arguments: time.sleep(0.3) or expect(*arguments))
    assert main(["check", "toy:good", "--op=matmul", "--case=repeated-calls", "--timeout=1"]) == 0


def is_alive(pid):
    """A zombie that nobody has reaped is not."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


def stalled(command):
    environment = os.environ | {"TOY_KERNELS": "stalling"}
    # A shell starts background jobs with SIGINT ignored, and a preexec_fn would fork a process that has JAX's threads.
    heeding = "import os, signal as s, sys; s.signal(s.SIGINT, s.SIG_DFL); os.execvp(sys.argv[1], sys.argv[1:])"
    process = subprocess.Popen([sys.executable, "-c", heeding, *command], env=environment, start_new_session=True)
    wait_until(lambda: Path("stalled").exists() or process.poll() is not None)
    return process, int(Path("stalled").read_text())


@pytest.mark.parametrize(
    ("command", "status"),
    [
        pytest.param([*GOLDREF, *check_arguments("stalling", rows=ROWS)], 130, id="check"),
        pytest.param(suite_command(rows=ROWS), 2, id="pytest"),
        pytest.param(suite_command("-n", "1", rows=ROWS), 2, id="xdist", marks=pytest.mark.nightly),
    ],
)
def test_ctrl_c_leaves_a_partial_report_and_no_process(command, status):
    process, kernel = stalled([*command, "--report=report.json"])
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(120) == status
    assert read_report(Path("report.json")).status == "partial"
    assert checks(sheets()["stalling"]) == {2: "pass", 3: "pass"}
    assert main(["report", "report.json"]) == 1
    wait_until(lambda: not is_alive(kernel))


@pytest.mark.nightly
def test_the_kernel_does_not_outlive_a_supervisor_that_is_killed():
    process, kernel = stalled([*GOLDREF, *check_arguments("stalling", "--timeout=0", rows=(4,))])
    process.kill()
    process.wait()
    wait_until(lambda: not is_alive(kernel))


@pytest.mark.parametrize("timeout", ["-1", "nan", "inf", "soon"])
def test_a_senseless_timeout_is_refused(timeout, capsys):
    with pytest.raises(SystemExit, match="2"):
        check("good", f"--timeout={timeout}")
    assert "--timeout" in capsys.readouterr().err


def test_a_plain_function_is_called_in_this_process():
    callers = []

    def kernel(a, b):
        callers.append(os.getpid())
        return a @ b

    assert goldref.check("matmul", kernel, cases=edges(2))
    assert callers == [os.getpid()]
