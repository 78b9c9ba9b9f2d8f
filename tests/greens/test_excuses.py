"""Known failures and baselines excuse what they name, and nothing else."""

import pytest

import goldref
from tests.greens.commands import CASES, MATMUL, command, in_process, known_failures, named, own_tests, written
from tests.greens.matmuls import (
    declining_three_rows,
    raising_at_three_rows,
    right,
    through_half,
    wrong_at_three_rows,
)
from tests.runs.commands import suite


def checked(function, entry, **keywords):
    """The kernel is always called "mine", as if it had been edited since the entry was written."""
    kernel = goldref.Kernel("mine", "matmul", function)
    return goldref.check("matmul", kernel, cases=CASES, known_failures=known_failures("mine", **entry), **keywords)


def test_a_known_failure_is_counted_apart():
    report = checked(wrong_at_three_rows, {"cases": ["edge-M3-*"]})
    assert (report.passed, report.counts, report.failures) == (True, {"pass": 2, "known": 1}, [])
    assert "it is being looked into" in str(report)


@pytest.mark.parametrize(
    "entry", [{"cases": ["edge-M2-*"]}, {"dtypes": ["float16"]}, {"op": "sdpa"}, {"library": "numpy", "versions": "<1"}]
)
def test_an_entry_for_something_else_excuses_nothing(entry):
    assert checked(wrong_at_three_rows, entry, diagnose=False).counts == {"pass": 2, "fail": 1}


def test_an_entry_may_name_its_checks():
    assert checked(raising_at_three_rows, {"checks": ["exception"]}).counts == {"pass": 2, "known": 1}
    assert checked(wrong_at_three_rows, {"checks": ["exception"]}, diagnose=False).counts == {"pass": 2, "fail": 1}


@pytest.mark.parametrize("diagnose", [True, False])
@pytest.mark.parametrize("entry", [{"diagnoses": ["precision"]}, {"precision.operands": "float16"}], ids=str)
def test_an_entry_may_name_its_diagnosis_or_its_precision(entry, diagnose):
    assert checked(through_half, entry, diagnose=diagnose).counts == {"known": 3}
    assert checked(wrong_at_three_rows, entry, diagnose=diagnose).counts == {"pass": 2, "fail": 1}


@pytest.mark.parametrize("entry", [{"diagnoses": ["precision"]}, {"precision.operands": "float16"}], ids=str)
def test_a_new_fault_does_not_hide_behind_a_known_loss_of_precision(entry):
    def with_both(a, b):
        return through_half(a, b) * (2 if a.shape[-2] == 3 else 1)

    assert "matmul/edge-M3-N16-K65" in [x.case_id for x in checked(with_both, entry).failures]


@pytest.mark.parametrize("entry", [{"checks": ["nsme"]}, {"diagnoses": ["x"]}, {"precision": "tf33"}, {"checks": []}])
def test_a_narrowing_that_makes_no_sense_is_refused(entry):
    with pytest.raises(goldref.UsageError, match="entry 1"):
        checked(right, entry)


def test_a_stale_entry_is_pointed_out_and_can_fail_the_run():
    assert "STALE" in str(report := checked(right, {}))
    assert report.passed
    assert not checked(right, {}, fail_stale=True, report="report.json", diagnose=False).passed
    assert command("report", "report.json").status == 1
    assert checked(wrong_at_three_rows, {}, fail_stale=True).passed


def test_an_entry_whose_cases_did_not_run_is_not_stale():
    assert checked(right, {"cases": ["subnormal-*"]}, fail_stale=True).passed
    assert all(checked(wrong_at_three_rows, {}, fail_stale=True, shard=f"{i}/3").passed for i in (1, 2, 3))


@pytest.mark.parametrize("arguments", [["check"], ["diff", "toy:good"]], ids=lambda x: x[0])
def test_the_commands_take_known_failures(arguments):
    flags = [*MATMUL, f"--known-failures={known_failures('wrong_at_three_rows')}", "--fail-stale"]
    assert in_process(*arguments, named(wrong_at_three_rows), *flags).status == 0
    known_failures("right")
    status, text = in_process(*arguments, named(right), *flags)
    assert (status, "STALE" in text) == (1, True)
    assert in_process(*arguments, named(right), *flags[:-1]).status == 0


def test_a_search_goes_on_past_a_known_failure():
    def searched(**keywords):
        return goldref.fuzz("matmul", through_half, seed=0, cases=6, seconds=3600, **keywords)

    search = searched(known_failures=known_failures("through_half", checks=["nmse", "worst-row", "exact", "finite"]))
    assert (search.failure, search.counts.total()) == (None, 6)
    assert search.counts["known"]


def test_a_stale_entry_fails_own_tests_and_their_report():
    keywords = f"cases={CASES}, known_failures={known_failures('good')!r}, fail_stale=True, report='report.json'"
    status, text = own_tests(f'test_it = goldref.conformance_tests("matmul", toy.good, {keywords})')
    assert (status, "STALE" in text) == (1, True)
    assert command("report", "report.json").status == 1


def test_a_stale_entry_fails_the_suite():
    ended = suite("good", "--no-isolation", f"--known-failures={known_failures('good')}", "--fail-stale")
    assert (ended.returncode, "STALE" in ended.stdout) == (1, True)


def version(function):
    """One name for whichever function is the current version of a kernel."""
    path = function.__code__.co_filename
    source = f"import runpy\nf = runpy.run_path({path!r})[{function.__name__!r}]\ndef kernel(a, b): return f(a, b)"
    return written(f"{function.__name__}.py", source) + ":kernel"


@pytest.mark.parametrize(
    ("before", "after", "flags", "status", "words"),
    [
        (wrong_at_three_rows, wrong_at_three_rows, MATMUL, 0, "no change"),
        (wrong_at_three_rows, right, MATMUL, 0, "fixed"),
        (right, right, [*MATMUL, "--case=normal"], 0, "NO WORSE"),
        (right, wrong_at_three_rows, MATMUL, 1, "new failure"),
        (declining_three_rows, wrong_at_three_rows, MATMUL, 1, "new failure"),
        (right, declining_three_rows, MATMUL, 1, "lost"),
        (wrong_at_three_rows, declining_three_rows, MATMUL, 1, "lost"),
        (right, right, MATMUL[:-1], 1, "lost"),
    ],
    ids=["same", "fixed", "more", "broken", "newly wrong", "declined", "failure declined", "fewer"],
)
def test_a_gate_fails_only_what_is_worse(before, after, flags, status, words):
    in_process("check", version(before), *MATMUL, "--no-diagnosis", "--report=before.json")
    gate = ["--baseline=before.json", "--gate"]
    checking = in_process("check", version(after), *flags, "--no-diagnosis", "--report=after.json", *gate)
    for ending in (checking, command("report", "after.json", *gate)):
        assert (ending.status, words in ending.text) == (status, True)


def test_without_the_gate_an_old_failure_still_fails():
    arguments = ["check", named(wrong_at_three_rows), *MATMUL, "--no-diagnosis"]
    in_process(*arguments, "--report=before.json")
    assert in_process(*arguments, "--baseline=before.json").status == 1


@pytest.mark.parametrize(
    "flags", [[], ["--baseline=absent.json"], ["--baseline=before.json", "--report=before.json"]], ids=str
)
def test_a_gate_without_a_sound_baseline_is_refused(flags):
    in_process("check", named(right), *MATMUL, "--no-diagnosis", "--report=before.json")
    assert in_process("check", named(right), *MATMUL, "--gate", *flags).status == 2
    assert command("report", "before.json").status == 0


def test_a_gate_in_the_suite():
    flags = ["--no-isolation", "--no-diagnosis"]
    assert suite("good doubled", *flags, "--report=before.json").returncode == 1
    gate = [*flags, "--baseline=before.json", "--gate"]
    assert suite("good doubled", *gate).returncode == 0
    assert suite("good", *gate).returncode == 1
