"""A user's own Triton kernel under `--backend cuda --emulate`, in each command."""

import json
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import goldref
from goldref.cli import main

GEMM = f"{Path(__file__).with_name('triton_users.py')}:gemm"
EMULATED = ["--op=matmul", "--dtype=bfloat16", "--backend=cuda", "--emulate", "--limit=a_batch=none"]
EMULATED += ["--limit=b_batch=none", *(f"--limit={size}=at most 64" for size in "MNK")]


def test_check_runs_it_on_the_gpu_that_is_named(tmp_path, capsys):
    report = tmp_path / "report.json"
    assert main(["check", GEMM, *EMULATED, "--gpu=a100", "--case=normal", "--no-diagnosis", f"--report={report}"]) == 0
    (run,) = json.loads(report.read_text())["runs"]
    assert (run["backend"], run["device"]["emulated"], run["sheets"][0]["framework"]) == ("cuda", True, "torch")
    assert "A100" in run["device"]["name"]
    assert "EMULATED" in capsys.readouterr().err


def test_from_python():
    assert goldref.check("matmul", GEMM, dtype="bfloat16", backend="cuda", emulate=True, cases="normal").passed


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["diff", GEMM, "triton-half", "--b-backend=cuda", "--framework=torch", "--case=normal"], "EQUIVALENT"),
        (["fuzz", GEMM, "--cases=3", "--seed=0"], "PASSED"),
        (["range", GEMM, "--scales", "1", "--no-search"], "pass"),
        pytest.param(["probe", GEMM], "8 bits", marks=pytest.mark.nightly),
    ],
    ids=lambda x: x[0] if isinstance(x, list) else "",
)
def test_the_other_commands(command, words, capsys):
    assert main([*command, *EMULATED, "--no-isolation"]) == 0
    assert words in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--emulate"], "--emulate needs the backend"),
        (["--backend=cuda", "--gpu=a100"], "needs --backend cuda --emulate"),
        (["--backend=cuda", "--emulate", "--gpu=p100"], "'p100'"),
    ],
)
def test_no_flag_is_silently_ignored(flags, cause, capsys):
    assert main(["check", GEMM, "--op=matmul", "--no-isolation", *flags]) == 2
    assert cause in capsys.readouterr().err


def test_under_the_stock_interpreter_the_report_starts_with_what_to_use(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    report = goldref.check("matmul", lambda a, b: a @ b, framework="torch", dtype="bfloat16", shard="1/9")
    assert any("-on-" in result.case_id for result in report.results)
    assert all(words in str(report).splitlines()[1] for words in ("bfloat16 is broken", "--backend cuda --emulate"))
