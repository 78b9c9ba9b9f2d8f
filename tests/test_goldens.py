"""The stored mpmath answers: what they hold, and what happens when they are wrong."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import goldref
from goldref.golden import store
from goldref.kernels.cpu.matmul import matmul
from goldref.registry import OPS, load_op

SHIPPED = store.ROOT
MEND = "pytest --pyargs goldref.conformance.matmul --snapshot-update"


@pytest.fixture
def golden(tmp_path, monkeypatch):
    shutil.copytree(SHIPPED / "matmul", tmp_path / "matmul")
    monkeypatch.setattr(store, "ROOT", tmp_path)
    return store.path_of("matmul", "golden-normal", "float32")


def check():
    return goldref.check("matmul", matmul, cases="golden-normal", diagnose=False)


def test_each_golden_case_has_a_file_for_each_dtype_and_no_file_is_left_over():
    cases = [case for op in OPS for case in load_op(op).cases("huge") if case.golden]
    paths = {store.path_of(case.op, case.name, dtype) for case in cases for dtype in case.dtypes}
    assert {case.op for case in cases} == set(OPS)
    assert set(SHIPPED.rglob("*.safetensors")) == paths
    assert sum(path.stat().st_size for path in paths) < 10e6
    assert all(store.read(path).digits >= 50 for path in paths)


def test_kernels_are_judged_against_the_stored_outputs(golden):
    before = check().worst_ratio
    with_outputs_times(1 + 2**-34)(golden)
    assert check().worst_ratio != before


def with_outputs_times(factor):
    def rewrite(path):
        stored = store.read(path)
        path.write_bytes(replace(stored, outputs={"c": stored.outputs["c"] * factor}).to_bytes())

    return rewrite


def with_other_inputs(path):
    stored = store.read(path)
    path.write_bytes(replace(stored, inputs={name: np.flip(x) for name, x in stored.inputs.items()}).to_bytes())


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x55"), "do not match their checksum"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'version\\": 1', b'version\\": 9')), "version 9"),
        (with_other_inputs, "is stale: it was computed for other inputs"),
        (with_outputs_times(1 + 1e-8), "is stale: the reference now gives other outputs"),
    ],
)
def test_a_bad_golden_is_an_error_that_gives_the_mend(golden, spoil, problem):
    spoil(golden)
    with pytest.raises(store.GoldenError, match=f"{problem}.*{MEND}"):
        check()


@pytest.mark.parametrize("workers", ["0", "2"])
def test_an_update_restores_the_same_bytes(tmp_path, workers):
    folder = tmp_path / "snapshots"
    shutil.copytree(SHIPPED / "matmul", folder / "matmul")
    missing, damaged, *_ = sorted((folder / "matmul").iterdir())
    missing.unlink()
    damaged.write_bytes(b"junk")
    (tmp_path / "elsewhere.py").write_text(
        "import pathlib, goldref.golden.store as store, goldref.kernels.cpu.backend as cpu\n"
        f"store.ROOT = pathlib.Path({str(folder)!r})\n"
        "cpu._FRAMEWORKS = ()\n"
    )
    command = [sys.executable, "-P", "-m", *MEND.split(), "-p", "elsewhere", "-n", workers]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {x.name: x.read_bytes() for x in (folder / "matmul").iterdir()} == {
        x.name: x.read_bytes() for x in (SHIPPED / "matmul").iterdir()
    }
