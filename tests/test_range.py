"""`goldref.measure_range`, the `goldref range` command and the overflow example."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.registry import OPS, load_backend

from .one_case import verdict
from .subjects.faults.moe import HiddenInFloat16

EXAMPLE = Path(__file__).parents[1] / "examples" / "overflow.py"
NARROW = """
import numpy as np
def kernel(a, b):
    return a.astype(np.float16).astype(np.float32) @ b
"""


def test_the_table_and_both_limits_of_a_narrow_plane():
    found = goldref.measure_range("moe", HiddenInFloat16(), dtype="bfloat16", dials="x")
    assert [row.non_finite > 0 for row in found.rows] == [row.peaks["hidden"] > 65504 for row in found.rows]
    assert [row.verdict for row in found.rows][::4] == ["pass", "fail"]
    assert (found.ceiling.site, found.floor.site, found.passed) == ("hidden", "hidden", False)
    assert found.floor.suspects[0].holds < 2**-14


@pytest.mark.parametrize("op", OPS)
def test_any_op_has_a_table(op):
    backend = load_backend("cpu")
    backend.open(emulate=False)
    kernel = next(kernel for kernel in backend.kernels() if kernel.op == op)
    found = goldref.measure_range(op, kernel, scales=[1, 4], search=False)
    assert found.passed, found
    assert found.moving_sites
    assert (found.ceiling, found.floor) == (None, None)


@pytest.mark.parametrize("kernel", [lambda a, b: 0 * (a @ b), lambda a, b: 1 / 0])
def test_a_kernel_that_is_never_right_has_no_range(kernel):
    found = goldref.measure_range("matmul", kernel, dials="a")
    assert not found.passed
    assert "no right answer to start from" in str(found)


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"scales": [1, -2]}, "positive, finite"),
        ({"scales": []}, "one or more"),
        ({"scales": "12"}, "positive, finite"),
        ({"dials": "c"}, "unknown matmul dial"),
        ({"case": "nothing"}, "goldref cases matmul"),
        ({"sizes": {"H": 4}}, "choose from M, N, K"),
        ({"sizes": {"K": 0}}, "positive whole number"),
        ({"case": "q4_k-normal"}, "signature lacks quantization"),
        ({"case": "q4_k-normal", "sizes": {"K": 100}}, "not whole Q4_K blocks"),
    ],
)
def test_bad_arguments_are_named(keywords, complaint):
    with pytest.raises(goldref.UsageError, match=complaint):
        goldref.measure_range("matmul", lambda a, b: a @ b, **keywords)


def test_a_floor_excuses_only_rows_below_it():
    def flushing(a, b):
        return np.where(np.abs(a) < 2**-40, 0, a) @ b

    assert verdict("matmul", flushing, "graded-rows", "float32") == "fail"
    assert verdict("matmul", flushing, "graded-rows", "float32", precision={"floors": {"a": 2**-20}}) == "unsupported"
    assert verdict("matmul", flushing, "graded-rows", "float32", precision={"floors": {"a": 2**-100}}) == "fail"


def test_the_command_writes_json_and_a_plot(tmp_path, capsys):
    (tmp_path / "narrow.py").write_text(NARROW)
    files = ["--json", str(tmp_path / "range.json"), "--plot", str(tmp_path / "range.svg")]
    options = ["--op", "matmul", "--precision", "f16-planes", "--dial", "a", "--size", "K=8", "--scales", "1", "1e5"]
    assert main(["range", f"{tmp_path}/narrow.py:kernel", *options, *files]) == 1
    assert "the largest float16" in capsys.readouterr().out
    written = json.loads((tmp_path / "range.json").read_text())
    assert [row["verdict"] for row in written["rows"]] == ["pass", "fail"]
    assert written["sweeps"][0]["ceiling"]["site"] == "a"
    assert "ceiling at s" in (tmp_path / "range.svg").read_text()
    assert main(["range", "numpy", "--op", "matmul", "--no-search", "--plot", str(tmp_path / "table.svg")]) == 0


def test_the_example_finds_that_the_down_sums_go_first(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    unscaled, fixed, dynamic = re.split(r"^moe \w+ in ", capsys.readouterr().out, flags=re.MULTILINE)[1:]
    assert re.search(r"ceiling at .*: down passes 6.[45]\d*e\+04, the largest float16,", unscaled)
    assert re.search(r"ceiling at .*: down passes 4.1\d*e\+06, the largest float16 times 2\^6,", fixed)
    assert re.search(r"floor at .*: hidden falls", fixed)
    assert "fail" in unscaled
    assert "fail" not in fixed
    assert "no ceiling" in dynamic
    assert "no floor" in dynamic
