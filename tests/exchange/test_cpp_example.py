"""The C++ example is built, answers a whole export and passes; broken, it fails."""

import shutil
import subprocess
from pathlib import Path

import pytest

from goldref.cli import main
from tests.exchange.programs import exported

EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def judged(folder, *cases, flags=("--features=causal",), edit=("", "")):
    source = shutil.copytree(EXAMPLE, folder / "source") / "attention.cpp"
    assert edit[0] in source.read_text()
    source.write_text(source.read_text().replace(*edit))
    subprocess.run(["g++", "-std=c++17", "-O2", "-Wall", "-Werror", "-o", folder / "attention", source], check=True)
    exported(folder / "cases", "sdpa", *cases, flags=["--format=npy", *flags])
    subprocess.run([folder / "attention", folder / "cases"], check=True)
    return main(["judge", str(folder / "cases")])


def test_it_passes_and_declines_what_it_lacks(tmp_path, capsys):
    assert judged(tmp_path, flags=()) == 0
    report = capsys.readouterr().out
    assert int(report.partition(" pass,")[0].split()[-1]) > 100
    assert "the program declined: it has no mask" in report


def test_with_its_causal_mask_misaligned_it_fails(tmp_path, capsys):
    assert judged(tmp_path, "causal-Lq*", edit=("i + 1 + keys - queries", "i + 1")) == 1
    assert "alignment = top-left" in capsys.readouterr().out


def test_without_subtracting_the_peak_it_fails(tmp_path, capsys):
    assert judged(tmp_path, "golden-*", edit=("std::exp(weights[j] - peak)", "std::exp(weights[j])")) == 1
    assert "out is not finite" in capsys.readouterr().out
