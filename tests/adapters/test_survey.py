"""`goldref survey` finds the faults that current releases have, and says what it could not judge."""

import json
import shlex

import pytest

from goldref.cli import main
from goldref.kernels.adapters.libraries import LIBRARIES, Library
from goldref.tools.survey import command
from tests.adapters.installed import require


@pytest.fixture
def survey(tmp_path):
    """Its exit status and its JSON. It runs in this process unless told otherwise, to import each library once."""

    def run(arguments, *, isolated=False):
        path = tmp_path / "survey.json"
        status = main(["survey", f"--json={path}", *shlex.split(arguments), *["--no-isolation"] * (not isolated)])
        return status, json.loads(path.read_text()) if path.exists() else None

    return run


FAULTS = [
    ("ggml", "ggml", "float16", "all-ones-long", "precision", "a float16 accumulator"),
    ("mlx", "mlx", "bfloat16", "two-close-large-scores", "precision", "`scores` is held in 8 bits"),
    ("mlx", "mlx", "float16", "scores-above-65504", "range", "scores passes 6.5"),
    ("torch", "torch", "float32", "nan-query-Lk3", "mask-sentinel", "a NaN query"),
    ("torch", "torch-muon", "bfloat16", "classic-muon", "side-effect", "changed its input x"),
    ("mlx", "mlx-muon", "float16", "classic-muon-scale-20", "range", "max |x| goes from 24.4 to 48.8"),
    ("mlx", "mlx-muon", "float16", "classic-muon-scale-1e-05", "range", "max |x| goes from 0.000"),
    ("optax", "optax-muon", "float16", "classic-muon-zero-gives-zero", "range", "a matrix of zeros gives NaN"),
    ("onnxruntime", "onnxruntime", "float16", "two-close-large-scores", "precision", "`scores` is held in 11 bits"),
]


def test_takes_the_flag_that_a_diagnosis_out_of_time_names(survey):
    require("torch", pinned=True)
    one = "--library torch --kernel torch --dtype float32 --case nan-query-Lk3"
    (sheet,) = survey(f"{one} --diagnosis-seconds 1e-9")[1]["run"]["sheets"]
    assert "allow more with --diagnosis-seconds" in sheet["diagnoses"][0]["text"]


@pytest.mark.parametrize(("library", "kernel", "dtype", "case", "kind", "words"), FAULTS)
def test_finds_and_diagnoses(survey, library, kernel, dtype, case, kind, words):
    require(library, pinned=True)
    status, found = survey(f"--library {library} --kernel {kernel} --dtype {dtype} --case {case} --strict")
    (sheet,) = found["run"]["sheets"]
    assert status == 1
    assert sheet["diagnoses"][0]["kind"] == kind
    assert words in sheet["diagnoses"][0]["text"]


@pytest.mark.parametrize(
    ("library", "kernel", "rival", "case", "claim", "least"),
    [
        ("mlx", "mlx", "torch", "all-but-flat-very-long", "blocked-sums", 1e-4),
        ("transformers", "transformers-chunked", "transformers-recurrent", "one-gate-of-minus-*", "recurrent", 1e-3),
    ],
)
def test_reports_the_cost_of_an_algorithm_without_failing_it(survey, library, kernel, rival, case, claim, least):
    require(library, pinned=True)
    require("torch")
    libraries = f"--library {library} --library torch --kernel {kernel} --kernel {rival}"
    status, found = survey(f"{libraries} --dtype float32 --case {case} --strict")
    (finding,) = found["findings"]
    assert (status, len(found["run"]["sheets"]), finding["kernel"]) == (0, 2, kernel)
    assert claim in finding["claim"]
    assert least < finding["error"] < 10 * least


def test_a_known_failure_is_diagnosed_and_its_rerun_command_works(survey, tmp_path, capsys):
    require("mlx", pinned=True)
    page = tmp_path / "survey.html"
    status, found = survey(f"--library mlx --dtype float16 --case classic-muon-scale-20 --report {page}", isolated=True)
    assert status == 0
    shown = capsys.readouterr().out
    assert "diagnosis: mlx-muon polar_express float16, 1 failed: range" in shown
    assert "known failure, 1 of 1 cases: mlx-muon" in shown
    assert "mlx-muon" in page.read_text()
    rerun = found["run"]["sheets"][0]["results"][0]["message"].partition("rerun: goldref survey ")[2]
    assert survey(f"{rerun} --strict")[0] == 1


def test_says_what_is_absent_or_broken_and_judges_the_rest(survey, tmp_path, monkeypatch, capsys):
    require("ggml")
    require("mlx")
    (tmp_path / "ggml.py").write_text("import os\nos.abort()\n")
    monkeypatch.syspath_prepend(tmp_path)
    absent = Library(("goldref-absent",), ())
    monkeypatch.setattr(command, "LIBRARIES", {"absent": absent, "ggml": LIBRARIES["ggml"], "mlx": LIBRARIES["mlx"]})
    status, found = survey("--op matmul --case normal", isolated=True)
    assert status == 2
    assert found["not_installed"] == {"absent": ["goldref-absent"]}
    assert "SIGABRT" in found["not_loaded"]["ggml"]
    assert {x["verdict"] for sheet in found["run"]["sheets"] for x in sheet["results"]} == {"pass"}
    assert "not installed: absent (pip install goldref-absent)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "not installed: absent"),
        ("--library absent", "pip install goldref-absent"),
        ("--case no-such-case", "no case in the quick tier matches 'no-such-case'"),
        ("--known-failures nowhere.toml", "cannot read the known failures"),
    ],
)
def test_judging_nothing_is_no_success(survey, monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(command, "LIBRARIES", {"absent": Library(("goldref-absent",), ())})
    assert survey(arguments) == (2, None)
    assert message in capsys.readouterr().err


def test_only_unsupported_cases_are_no_success(survey):
    require("mlx")
    assert survey("--library mlx --case paper-1-steps")[0] == 1
