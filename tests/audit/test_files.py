"""The command, its reports, saved cases and captures."""

import json
import shlex
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import goldref
from goldref.cli import main

from .faults import planted
from .model import TOKENS, decoder


def faulty():
    model = decoder("float16", depth=1)
    planted(model, "half_squares", "one_token_is_stale")
    return model, (TOKENS,), decoder("float16", depth=1)


def two_faults():
    model = decoder("float16", depth=1)
    planted(model, "one_token_is_stale", "eps_outside_the_root")
    return model, (TOKENS,), decoder("float16", depth=1)


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])

    def run(*words):
        status = main(list(words))
        return status, "".join(capsys.readouterr())

    return run


def _replay_of(message):
    return shlex.split(message.rpartition("replay: goldref")[2].splitlines()[0])


@pytest.mark.parametrize("name", ["faulty", "two_faults"])
def test_a_saved_case_gives_its_finding_again(run, name):
    finding = goldref.audit(*globals()[name](), cases="my cases").failures[0]
    assert finding.case.parent.name == "my cases"
    assert "output0" in load_file(finding.case)
    status, text = run(*_replay_of(finding.message))
    assert status == 1
    assert finding.message.rpartition("\n  replay")[0] in text


def test_a_case_of_a_wrong_op_runs_again_on_this_backend(run):
    model = decoder(depth=1)
    with planted(model, "backend_has_a_hard_silu") as backend:
        (finding,) = goldref.audit(model, (TOKENS,)).failures
    words = _replay_of(finding.message)
    assert [run(*words)[0], run(*words, "--device=cpu")[0]] == [1, 0]
    with backend:
        assert run(*words, "--device=cpu")[0] == 1


def test_a_capture_is_judged_elsewhere_as_the_run_would_have_been(run):
    model = f"{__name__}:two_faults"
    assert run("audit", model, "--decode=1", "--report=direct.json")[0] == 1
    assert run("audit", model, "--decode=1", "--capture=kept")[0] == 0
    assert "is not empty" in run("audit", model, "--capture=kept")[1]
    Path("kept").rename("moved")
    status, text = run("audit", "--replay=moved", "--report=later.json")
    assert (status, text.count("replay: goldref")) == (1, 2)
    direct, later = (json.loads(Path(f"{x}.json").read_text())["runs"][0]["sheets"] for x in ("direct", "later"))
    assert direct == later
    assert run("report", "later.json", "--report=later.html", "--report=later.xml", "--report=later.md")[0] == 1
    assert "by layer and kind of module" in Path("later.html").read_text()
    Path("moved/000003.safetensors").unlink()
    assert run("audit", "--replay=moved")[0] == 2
    Path("moved/capture.json").unlink()
    assert "stopped early" in run("audit", "--replay=moved")[1]


def _edited(change):
    path = goldref.audit(*two_faults(), modules="*.norm1").failures[0].case
    with safe_open(path, "pt") as file:
        text = file.metadata()["goldref"]
    save_file(load_file(path), "edited.safetensors", {"goldref": change(text)})
    return "--replay=edited.safetensors"


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (lambda x: x.replace('"version": 1', '"version": 2'), 2, "upgrade goldref"),
        (lambda x: "{}", 2, "is not a goldref audit-case"),
        (lambda x: x.replace('"input0"', '"../outside.safetensors"'), 2, "out of the folder"),
        (lambda x: x.replace("aten.rsqrt.default", "aten.from_file.default"), 1, "NOTHING PASSED"),
    ],
)
def test_a_case_that_is_unfit_is_no_pass(run, change, status, cause):
    found, text = run("audit", _edited(change))
    assert (found, cause in text) == (status, True), text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name a model"),
        (["--replay=nothing.safetensors"], "cannot read nothing.safetensors"),
        (["--replay=x", "--decode=2"], "--decode is for running a model"),
        (["missing.py:build"], "cannot import missing.py"),
        (["os:getcwd"], "must return (model, inputs)"),
        (["os:getcwd", "--dtype=float16"], "--dtype is for a model's name"),
    ],
)
def test_the_command_names_what_is_wrong(run, words, cause):
    status, text = run("audit", *words)
    assert (status, cause in text) == (2, True), text


def test_a_modules_name_stays_text(tmp_path):
    name = "/<script>\x1b[2J $(x)"
    model, reference = (nn.Sequential() for _ in range(2))
    model.add_module(name, nn.ReLU())
    reference.add_module(name, nn.GELU())
    report = goldref.audit(model, torch.linspace(-2, 2, 32), reference, cases="cases")
    report.save("page.html")
    assert report.failures[0].module == name
    assert report.failures[0].case.parent == tmp_path / "cases"
    assert "<script>" not in Path("page.html").read_text()
    assert "\x1b" not in str(report)
