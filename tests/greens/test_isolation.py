"""`check` and `conformance_tests` can ask for a process of the kernel's own, and for a report."""

import pytest

import goldref
from tests.greens.commands import CASES, command, json_in, own_tests, results_in, written
from tests.runs.commands import GOLDREF, run

VERDICTS = {"matmul/golden-normal": None, "matmul/edge-M2-N15-K64": None, "matmul/edge-M3-N16-K65": "crash"}


def checks_in(name):
    return {x["case_id"]: x["check"] for x in results_in(name)}


def test_check_survives_a_crash():
    report = goldref.check("matmul", "toy:crashing", cases=CASES, isolate=True, diagnose=False, report="report.json")
    assert not report.passed
    assert checks_in("report.json") == VERDICTS


def test_a_function_that_another_process_cannot_import_is_refused():
    with pytest.raises(goldref.UsageError, match="cannot be isolated"):
        goldref.check("matmul", lambda a, b: a @ b, isolate=True)


@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_script_can_isolate_its_own_function_under_a_main_guard(is_guarded):
    guard = "if __name__ == '__main__': " * is_guarded
    call = f"print(goldref.check('matmul', kernel, cases={CASES}, isolate=True))"
    ended = run([GOLDREF[0], written("script.py", f"import goldref\ndef kernel(a, b): return a @ b\n{guard}{call}")])
    assert ("PASSED" if is_guarded else 'if __name__ == "__main__"') in ended.stdout


@pytest.mark.parametrize("flags", [[], ["-n2"]], ids=["alone", "xdist"])
def test_own_tests_survive_a_crash_and_share_a_report(flags):
    module = f"""
        def mine(a, b):
            return toy.crashing(a, b)

        shared = dict(cases={CASES}, report=["report.json", "report.xml"], diagnose=False)
        test_mine = goldref.conformance_tests("matmul", mine, isolate=True, **shared)
        test_good = goldref.conformance_tests("matmul", toy.good, **shared)
    """
    status, text = own_tests(module, *flags)
    assert (status, "1 failed, 7 passed" in text) == (1, True)
    runs = json_in("report.json")["runs"]
    found = {x["kernel"]: {y["case_id"]: y["check"] for y in x["results"]} for run in runs for x in run["sheets"]}
    assert found == {"mine": VERDICTS, "good": dict.fromkeys(VERDICTS)}
    assert not any(run["partial"] for run in runs)


def test_own_tests_that_pass_leave_a_green_report():
    call = f'goldref.conformance_tests("matmul", toy.good, cases={CASES}, report="report.json")'
    assert own_tests(f"test_it = {call}").status == 0
    assert command("report", "report.json").status == 0


def test_a_crash_that_takes_an_xdist_worker_with_it_leaves_no_green_report():
    call = f'goldref.conformance_tests("matmul", toy.crashing, cases={CASES}, report="report.json")'
    assert own_tests(f"test_it = {call}", "-n1").status == 1
    assert command("report", "report.json").status == 1
