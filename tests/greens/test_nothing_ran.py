"""A run that is cut short with status 0, or that selects nothing, is not a pass."""

import pytest

import goldref
from tests.greens.commands import MATMUL, named, own_tests, written
from tests.greens.matmuls import right
from tests.runs.commands import GOLDREF, run

EXITING = "import ctypes\ndef kernel(a, b):\n    ctypes.CDLL(None).exit(0)"


@pytest.mark.parametrize(
    "arguments",
    [
        ["fuzz", "--op=matmul", "--seed=0", "--cases=3"],
        pytest.param(["check", *MATMUL[:2]], marks=pytest.mark.nightly),
        pytest.param(["diff", named(right), *MATMUL[:2]], marks=pytest.mark.nightly),
        ["range", "--op=matmul", "--no-search", "--scales=1"],
        pytest.param(["probe", "--op=matmul"], marks=pytest.mark.nightly),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_native_exit_with_status_0_fails(arguments):
    ended = run([*GOLDREF, arguments[0], written("exiting.py", EXITING) + ":kernel", *arguments[1:]])
    assert ended.returncode == (2 if arguments[0] == "probe" else 1)
    assert "exited with status 0" in ended.stdout


def test_a_native_exit_at_import_is_an_error():
    with pytest.raises(goldref.UsageError, match="exited with status 0"):
        goldref.check("matmul", written("exiting.py", f"{EXITING}\nkernel(0, 0)") + ":kernel", isolate=True)


def test_pythons_own_exit_fails_in_this_process_too():
    def exiting(a, b):
        raise SystemExit(0)

    assert goldref.fuzz("matmul", exiting, seed=0, cases=3).failure.check == "exception"


@pytest.mark.parametrize("entry", [goldref.check, goldref.conformance_tests])
@pytest.mark.parametrize("cases", [list, tuple, lambda: iter([]), str, lambda: ["golden-normal", "golden-nromal"]])
def test_a_selection_of_nothing_is_refused(entry, cases):
    with pytest.raises(goldref.UsageError, match="case"):
        entry("matmul", right, cases=cases())


def test_no_dtypes_are_refused():
    with pytest.raises(goldref.UsageError, match="dtypes is empty"):
        goldref.conformance_tests("matmul", right, dtypes=[])


def test_own_tests_that_all_skip_are_not_green():
    status, text = own_tests('test_it = goldref.conformance_tests("matmul", toy.declining, cases="golden-normal")')
    assert status == 1
    assert "1 failed, 1 skipped" in text
