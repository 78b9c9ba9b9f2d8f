"""`goldref.equivalent` and `goldref diff`."""

import json
import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.kernels.cpu.delta_rule import chunked, recurrent
from goldref.kernels.cpu.matmul import matmul
from goldref.kernels.cpu.sdpa import sdpa
from tests.subjects import products
from tests.subjects.faults.delta_rule import FinalStateInBfloat16, FinalStateMissesLastToken
from tests.subjects.plain.delta_rule import DeltaRule
from tests.subjects.plain.matmul import Matmul

EXAMPLE = Path(__file__).parents[1] / "examples" / "fused_layer.py"


def outcomes(op, a, b, cases="normal", **keywords):
    return list(goldref.equivalent(op, a, b, cases=cases, **keywords).outcomes.values())


def with_output_times(factor):
    def scaled(*arrays, **options):
        out, state = recurrent(*arrays, **options)
        return out * np.float32(factor), state

    return scaled


def test_a_kernel_is_bit_identical_with_itself():
    report = goldref.equivalent("delta_rule", chunked, chunked, cases=["normal", "after-poison", "repeated-calls"])
    assert report
    assert report.outcomes == {"out": "bit-identical", "final_state": "bit-identical"}
    assert report.distances == {"out": 0, "final_state": 0}


def test_two_honest_algorithms_are_both_within_budget():
    report = goldref.equivalent("delta_rule", recurrent, chunked, cases=["normal", "golden-normal", "split-at-1"])
    assert report
    assert set(report.outcomes.values()) == {"both within budget"}
    assert all(0 < x.distance < 1e-5 and 0 < x.a.ratio < 1 and 0 < x.b.ratio < 1 for x in report.differences)


def test_each_output_has_its_own_outcome():
    assert outcomes("delta_rule", DeltaRule(), FinalStateMissesLastToken()) == ["bit-identical", "b wrong"]
    assert outcomes("delta_rule", with_output_times(1.01), chunked) == ["a wrong", "both within budget"]
    assert outcomes("delta_rule", with_output_times(1.01), FinalStateMissesLastToken()) == ["a wrong", "b wrong"]


def test_an_inexact_output_does_not_take_the_others_with_it():
    report = goldref.equivalent("delta_rule", DeltaRule(), FinalStateInBfloat16(), cases="idle-state-T1")
    assert list(report.outcomes.values()) == ["bit-identical", "b wrong"]


def test_one_ulp_is_wrong_where_the_answer_must_be_exact():
    def nudged(*arrays, **options):
        out, state = recurrent(*arrays, **options)
        return out, np.nextafter(state, np.inf)

    assert outcomes("delta_rule", recurrent, nudged, "idle-state-T1") == ["bit-identical", "b wrong"]


def test_the_same_fault_in_both_is_no_pass():
    report = goldref.equivalent("delta_rule", with_output_times(1.01), with_output_times(1.01), cases="normal")
    assert not report
    assert (report.outcomes["out"], report.distances["out"]) == ("both wrong", 0)


def test_the_distance_is_relative_and_nan_is_infinitely_far():
    for factor, distance in ((2, 0.5), (0, 1), (math.nan, math.inf)):
        report = goldref.equivalent("delta_rule", recurrent, with_output_times(factor), cases="normal")
        assert report.distances["out"] == pytest.approx(distance)


def test_an_exception_counts_against_every_output():
    def broken(*arrays, **options):
        raise IndexError("tile 3")

    report = goldref.equivalent("delta_rule", broken, recurrent, cases="normal")
    assert set(report.outcomes.values()) == {"a wrong"}
    assert "IndexError: tile 3" in str(report)


def test_each_kernel_has_its_own_declarations():
    tf32 = Matmul(products.tf32)
    assert outcomes("matmul", matmul, tf32, "golden-*") == ["b wrong"]
    assert outcomes("matmul", matmul, tf32, "golden-*", a_declares={"precision": "tf32"}) == ["b wrong"]
    assert outcomes("matmul", matmul, tf32, "golden-*", b_declares={"precision": "tf32"}) == ["both within budget"]
    assert outcomes("matmul", tf32, matmul, "golden-*", precision="tf32", a_declares={"precision": None}) == ["a wrong"]


def test_a_layout_is_undone_before_bits_are_compared():
    def tokens_first(q, k, v, *, scale):
        return sdpa(*(x.swapaxes(1, 2) for x in (q, k, v)), scale=scale).swapaxes(1, 2)

    assert outcomes("sdpa", sdpa, tokens_first, b_declares={"conventions": {"layout": "BLHD"}}) == ["bit-identical"]


def test_two_right_kernels_that_mean_different_things_are_not_equivalent():
    def top_left(q, k, v, *, scale, causal=False):
        return sdpa(q, k, v, scale=scale, mask=np.tri(q.shape[2], k.shape[2], dtype=bool) if causal else None)

    declared = {"conventions": {"alignment": "top-left"}}
    report = goldref.equivalent("sdpa", sdpa, top_left, cases=["normal", "causal", "window"], b_declares=declared)
    assert [x.outcome for x in report.differences] == ["bit-identical", "different conventions", "unsupported"]
    assert not report
    assert "b unsupported: its signature lacks window (1 case)" in str(report)


def test_nothing_compared_is_no_pass():
    report = goldref.equivalent("sdpa", sdpa, lambda q, k, v, *, scale: v, cases="window")
    assert not report
    assert report.headline.startswith("UNDECIDED")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"a_declares": "tf32"}, "as a dict"),
        ({"b_declares": {"precison": "tf32"}}, "Did you mean 'precision'"),
        ({"dtype": "fp16"}, "unknown dtype"),
        ({"seed": 0.5}, "give an integer"),
        ({"cases": "nothing-*"}, "matches 'nothing-"),
    ],
)
def test_bad_arguments_are_explained(keywords, message):
    with pytest.raises(goldref.UsageError, match=message):
        goldref.equivalent("matmul", matmul, matmul, **keywords)


def test_the_command_writes_a_table_json_and_a_plot(tmp_path, capsys):
    (tmp_path / "cheap.py").write_text("def matmul(a, b):\n    return a.astype('f2').astype('f4') @ b\n")
    kernels = ["goldref.kernels.cpu.matmul:matmul", f"{tmp_path / 'cheap.py'}:matmul"]
    command = ["diff", *kernels, "--op", "matmul", "--case", "normal*"]
    assert main([*command, "--json", str(tmp_path / "d.json"), "--plot", str(tmp_path / "d.svg")]) == 1
    assert "b is wrong, first in matmul/normal" in capsys.readouterr().out
    written = json.loads((tmp_path / "d.json").read_text())
    assert (written["format"], written["passed"], written["outcomes"]) == ("goldref-diff", False, {"c": "b wrong"})
    assert written["differences"][0]["a"]["ratio"] < 1 < written["differences"][0]["b"]["ratio"]
    assert "b wrong" in (tmp_path / "d.svg").read_text()
    assert main([*command, "--a-precision", "tf32"]) == 1
    assert main([*command, "--b-precision", "tf32"]) == 0


def test_the_example_clears_the_fusion_and_convicts_the_botched_one(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [str(EXAMPLE), "--small"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [x.partition(":")[0] for x in lines if "EQUIVALENT" in x] == ["EQUIVALENT"] * 3 + ["NOT EQUIVALENT"]
    wrong = {x.split()[0] for x in lines if " b wrong " in x}
    assert wrong == {"out", "recurrent_state"}  # The gates do not reach the conv state.
