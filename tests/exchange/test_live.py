"""A program that answers over a pipe: whatever it does to one call costs that case, and is never a pass."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import goldref
from goldref.cli import main
from tests.runs.commands import checks, edges

PROGRAM = Path(__file__).with_name("live_program.py")


def named(manner, program=PROGRAM):
    return f"exec:{shlex.join([sys.executable, '-P', str(program), manner])}"


def checked(manner, **keywords):
    return goldref.check("matmul", named(manner), cases=edges(2, 3, 4), diagnose=False, **keywords)


@pytest.mark.parametrize(("container", "dtype"), [("safetensors", "bfloat16"), ("npy", "bfloat16"), ("npy", "float16")])
def test_a_right_program_passes_in_either_format(container, dtype):
    cases = ["golden-normal", "batched", "repeated-calls"]
    assert goldref.check("matmul", named("right"), cases=cases, format=container, dtype=dtype).counts == {"pass": 3}


@pytest.mark.parametrize(
    ("manner", "check", "words"),
    [
        ("crash", "crash", "killed by SIGSEGV"),
        ("exit", "crash", "exited with status 0"),
        ("no-output", "missing", "did not write outputs/call"),
        ("garbage", "type", "it is not safetensors"),
        ("transposed", "type", "has shape [16, 3]; write [3, 16]"),
        ("float64", "type", "has dtype float64; write float32"),
        ("decline-and-answer", "type", "has outputs too"),
    ],
)
def test_a_mishap_fails_its_case_and_no_other(manner, check, words):
    report = checked(manner)
    assert checks(report) == {2: "pass", 3: check, 4: "pass"}
    assert words in report.failures[0].message
    assert not report.passed


def test_a_hang_ends_at_the_time_limit():
    report = goldref.check("matmul", named("hang"), cases=edges(3), timeout=1)
    assert checks(report) == {3: "timeout"}
    assert [found.kind for found in report.diagnoses] == ["hang"]


def test_a_call_that_is_declined_counts_as_not_tested():
    report = checked("decline")
    assert checks(report) == {2: "pass", 3: "unsupported", 4: "pass"}
    assert "34% not tested" in str(report).splitlines()[0]
    assert "three rows are too many" in str(report)


def test_what_it_prints_is_not_taken_for_an_answer(capsys):
    assert checked("chatter").counts == {"pass": 3}
    assert "a warning" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["true", "echo goldref done"])
def test_a_program_that_computes_nothing_passes_nothing(command):
    report = goldref.check("matmul", f"exec:{command}", cases=edges(2, 3), diagnose=False)
    assert report.counts == {"fail": 2}


@pytest.mark.parametrize("command", ["./absent", "absent-program --live", "", "'unclosed", str(PROGRAM)])
def test_a_program_that_cannot_start_is_a_usage_error(command, capsys):
    assert main(["check", f"exec:{command}", "--op=matmul"]) == 2
    assert capsys.readouterr().err.startswith("goldref: ")


def test_paths_may_hold_spaces_and_accents(tmp_path, monkeypatch):
    (folder := tmp_path / "my kérnels").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    program = shutil.copy(PROGRAM, folder / "a program.py")
    assert goldref.check("matmul", named("right", program), cases=edges(2)).passed
    assert list(folder.iterdir()) == [program]


@pytest.mark.parametrize(("manner", "counts"), [("right", {"pass": 2}), ("forgetful", {"fail": 2})])
def test_state_is_carried_from_call_to_call(manner, counts):
    cases = ["split-at-1", "decode-equals-prefill"]
    assert goldref.check("delta_rule", named(manner), cases=cases, diagnose=False).counts == counts


@pytest.mark.parametrize(
    ("kernel", "keywords"),
    [(named("right"), {"framework": "torch"}), (named("right"), {"gradients": True}), (print, {"format": "npy"})],
)
def test_a_declaration_that_does_not_apply_is_refused(kernel, keywords):
    with pytest.raises(goldref.UsageError, match=next(iter(keywords))):
        goldref.check("matmul", kernel, **keywords)
