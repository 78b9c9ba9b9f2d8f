"""`goldref hardware`: short parts that can be resumed, and one report."""

import json
from pathlib import Path

import pytest

from goldref.cli import main
from goldref.kernels.backend import ModelCheck
from goldref.results.storage import read_report
from goldref.run.host import Host
from goldref.tools import hardware
from tests.runs.commands import edges

FEW = ["--op=matmul", *(f"--case={name}" for name in edges(2, 3, 4, 5))]


def visit(*flags):
    return main(["hardware", "results", "--backend=toy", "--emulate", "--shards=1", *FEW, *flags])


def report():
    return read_report(Path("results/report.json"))


@pytest.mark.usefixtures("toy")
def test_it_goes_on_where_it_stopped_and_splits_a_part_that_is_late(monkeypatch):
    pytest.importorskip("mlx")
    started, run_part = [], hardware._Visit._ends_in_time

    def late_unless_split(self, command, log):
        started.append(log.stem)
        command += ["--library=mlx"] * ("survey" in command)  # The quickest to import.
        return log.stem != "suite-1-of-1" and run_part(self, command, log)

    monkeypatch.setattr(hardware._Visit, "_ends_in_time", late_unless_split)
    monkeypatch.setenv("PYTEST_XDIST_AUTO_NUM_WORKERS", "0")
    assert visit("--parts=2") == 1
    assert report().status == "partial"
    assert "not run yet: suite-2-of-2, survey-1-of-2" in report().gaps[0]

    assert visit() == 0
    assert started == ["suite-1-of-1", "suite-1-of-2", "suite-2-of-2", "survey-1-of-2", "survey-2-of-2"]
    (run,) = report().runs
    assert (report().status, run.shards, run.counts) == ("passed", (1, 2), {"pass": 4})
    assert "self-test passed" in run.remarks
    assert "EMULATED" in Path("results/report.html").read_text()
    assert visit("--seed=1") == 2


@pytest.mark.usefixtures("toy")
@pytest.mark.parametrize(("note", "status"), [("", "failed"), ("it has no model of its own", "partial")])
def test_bits_that_differ_from_the_model_fail_unless_that_is_expected(monkeypatch, note, status):
    monkeypatch.setattr(Host, "compare_with_model", lambda _: [ModelCheck("h100", "tf32", 90, 7, "1 for 2", note)])
    assert visit("--parts=0") == 1
    assert report().status == status
    assert "tf32 products: 7 of 90 differ from the h100 model; 1 for 2" in " ".join(report().runs[0].remarks)


@pytest.mark.usefixtures("toy")
def test_a_device_that_cannot_be_opened_leaves_no_green_report(monkeypatch, capsys):
    monkeypatch.setenv("TOY_UNPLUGGED", "1")
    assert main(["hardware", "results", "--backend=toy"]) == 2
    assert "no toy is plugged in" in capsys.readouterr().err
    assert report().status == "partial"


def test_it_overwrites_nothing(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert main(["hardware", str(tmp_path), "--backend=cpu"]) == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.nightly
@pytest.mark.parametrize("place", [["--backend=cpu"], ["--emulate", "--gpu=a100"]], ids=["cpu", "cuda-emulated"])
def test_a_rehearsal(tmp_path, place):
    assert main(["hardware", str(tmp_path), *place, "--op=matmul", "--case=golden-normal", "--shards=1"]) == 0
    remarks = json.dumps([run.remarks for run in read_report(tmp_path / "report.json").runs])
    assert ("bench: op matmul" if "--backend=cpu" in place else "differ from the a100 model") in remarks
