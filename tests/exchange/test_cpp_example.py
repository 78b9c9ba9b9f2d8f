"""The C++ example is built, and passes both on an export and live; broken, it fails."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from goldref.cli import main
from tests.exchange.programs import exported

EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"
#: Each fault is switched on by its name in $FAULT, so that one build serves every test.
FAULTS = {
    "top-left": ("i + 1 + keys - queries", "i + 1"),
    "no-peak": ("std::exp(weights[j] - peak)", "std::exp(weights[j])"),
    "no-total": ("weights[j] / total", "weights[j]"),
}

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    source = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("cpp") / "the example") / "attention.cpp"
    text = source.read_text()
    for name, (right, wrong) in FAULTS.items():
        assert right in text
        text = text.replace(right, f'(fault == "{name}" ? {wrong} : {right})')
    switch = '#include <cstdlib>\n#include <string>\nconst std::string fault = getenv("FAULT") ? getenv("FAULT") : "";'
    source.write_text(f"{switch}\n{text}")
    subprocess.run(["g++", "-std=c++17", "-O2", "-Wall", "-Werror", "-o", source.with_suffix(""), source], check=True)
    return source.with_suffix("")


def judged(program, folder, *cases, flags=("--features=causal",)):
    exported(folder, "sdpa", *cases, flags=["--format=npy", *flags])
    subprocess.run([program, folder], check=True)
    return main(["judge", str(folder)])


def name_of(program, *before):
    return f"exec:{shlex.join([*before, str(program), '--live'])}"


def live(command, program, *flags):
    return main([command, name_of(program), *flags, "--op=sdpa", "--format=npy", "--features=causal"])


def test_it_passes_and_declines_what_it_lacks(program, tmp_path, capsys):
    assert judged(program, tmp_path, "[!x]*", flags=()) == 0
    report = capsys.readouterr().out
    assert int(report.partition(" pass,")[0].split()[-1]) > 100
    assert "the program declined: it has no mask" in report


def test_with_its_causal_mask_misaligned_it_fails(program, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FAULT", "top-left")
    assert judged(program, tmp_path, "causal-Lq*") == 1
    assert "alignment = top-left" in capsys.readouterr().out


def test_without_subtracting_the_peak_it_fails(program, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FAULT", "no-peak")
    assert judged(program, tmp_path, "golden-*") == 1
    assert "out is not finite" in capsys.readouterr().out


def test_live_it_passes(program, capsys):
    assert live("check", program, "--case=golden-*", "--case=repeated-calls") == 0
    assert "PASSED: sdpa attention in float32: 4 pass, 4 unsupported" in capsys.readouterr().out


def test_live_its_fault_is_diagnosed_and_the_cure_passes(program, capsys, monkeypatch):
    monkeypatch.setenv("FAULT", "top-left")
    cases = ["--case=golden-normal", "--case=causal-Lq2-Lk130", "--case=causal-Lq70-Lk21"]
    assert live("check", program, *cases) == 1
    assert "diagnosis: convention" in (text := capsys.readouterr().out)
    assert "alignment = top-left" in text
    assert main(shlex.split(text.partition("rerun: goldref ")[2].splitlines()[0])) == 1
    assert live("check", program, *cases, "--convention=alignment=top-left") == 0


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("no-peak", 1)])
def test_live_its_range_is_measured(program, tmp_path, monkeypatch, fault, status):
    monkeypatch.setenv("FAULT", fault)
    assert live("range", program, "--no-search", "--scales", "1", "30", f"--json={tmp_path / 'range.json'}") == status
    rows = json.loads((tmp_path / "range.json").read_text())["rows"]
    assert [bool(row["non_finite"]) for row in rows] == [False, bool(fault)]


def test_live_it_is_probed(program, tmp_path):
    assert live("probe", program, f"--json={tmp_path / 'probe.json'}") == 0
    assert json.loads((tmp_path / "probe.json").read_text())["operands"]["v"]["bits"] == 24


def test_live_it_is_compared_with_a_python_kernel_and_with_a_broken_build(program, capsys):
    own = ["--op=sdpa", "--case=golden-normal", "--case=golden-shifted", "--a-format=npy", "--a-features=causal"]
    assert main(["diff", name_of(program), "goldref.kernels.cpu.sdpa:sdpa", *own]) == 0
    assert capsys.readouterr().out.startswith("EQUIVALENT")
    assert main(["diff", name_of(program), name_of(program, "env", "FAULT=no-peak"), *own, "--b-format=npy"]) == 1
    assert "b is wrong, first in sdpa/golden-shifted" in capsys.readouterr().out


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("no-total", 1)])
def test_live_it_is_fuzzed(program, monkeypatch, capsys, fault, status):
    monkeypatch.setenv("FAULT", fault)
    assert live("fuzz", program, "--seed=0", "--cases=12", "--seconds=3600") == status
    assert ("diagnosis: " in capsys.readouterr().out) == bool(fault)
