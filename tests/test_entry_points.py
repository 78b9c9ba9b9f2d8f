"""Other packages register kernels and backends. Each test installs one: a module and a real dist-info folder."""

import os
import subprocess
import sys

import pytest

from goldref.cli import main
from goldref.errors import UsageError
from goldref.kernels.backend import BackendUnavailableError
from goldref.registry import load_backend
from goldref.run.host import Host, Setup

KERNELS = """
import goldref

GOOD = goldref.Kernel("good", "matmul", lambda a, b: a @ b, dtypes=("float32",))
KERNELS = [GOOD, goldref.Kernel("doubled", "matmul", lambda a, b: 2 * a @ b, dtypes=("float32",))]
CLASHING = goldref.Kernel("numpy", "matmul", lambda a, b: a @ b)
MISSPELT = goldref.Kernel("good", "matmull", lambda a, b: a @ b)


class Abacus(goldref.Backend):
    name = "abacus"

    def open(self, *, emulate, worker=0):
        return goldref.Device("beads", "fingers", emulate)

    def self_test(self):
        pass

    def kernels(self):
        return [GOOD]


class Needy(Abacus):
    requires = ("a_module_that_is_not_there",)


BACKEND = Abacus()
"""
CASE = "golden-normal"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def installed(group, line, source=KERNELS, package="acme"):
        site = tmp_path / f"site-{package}"
        info = site / f"{package}_kernels-1.2.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}-kernels\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[goldref.{group}]\n{line}\n")
        (site / f"{package}.py").write_text(source)
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    monkeypatch.chdir(tmp_path)
    yield installed
    sys.modules.pop("acme", None)


@pytest.fixture(autouse=True)
def _without_the_frameworks(monkeypatch):
    monkeypatch.setattr("goldref.kernels.cpu.backend._installed_frameworks", list)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


def check(kernel, backend, *, isolated=False):
    """In this process unless `isolated`, so that a test can see what was imported."""
    flags = [f"--backend={backend}", f"--case={CASE}", "--no-diagnosis", *["--no-isolation"] * (not isolated)]
    return main(["check", kernel, "--op=matmul", *flags])


def suite(*flags):
    command = [sys.executable, "-P", "-m", "pytest", "--pyargs", "goldref.conformance", "--no-diagnosis", *flags]
    return subprocess.run([*command, "-k", f"float32-{CASE}"], capture_output=True, text=True, check=False)


def test_kernels_under_a_new_name_make_a_backend(install, capsys):
    install("kernels", "acme = acme:KERNELS")
    assert (check("good", "acme", isolated=True), check("doubled", "acme")) == (0, 1)
    assert "acme-kernels 1.2" in capsys.readouterr().err


def test_kernels_under_a_backends_name_join_it(install):
    install("kernels", "cpu = acme:GOOD")
    libraries = {x.name: x.library for x in load_backend("cpu").kernels() if x.op == "matmul"}
    assert libraries == {"numpy": "goldref", "good": "acme-kernels"}


@pytest.mark.parametrize("target", ["BACKEND", "Abacus"])
def test_a_whole_backend(install, capsys, target):
    install("backends", f"abacus = acme:{target}")
    assert check("good", "abacus") == 0
    assert "beads (fingers)" in capsys.readouterr().err


def test_the_suite_runs_registered_kernels(install):
    install("kernels", "acme = acme:KERNELS")
    run = suite("--backend=acme")
    assert run.returncode == 1
    assert "1 failed, 1 passed" in run.stdout
    assert f"test_matmul[doubled-float32-{CASE}]" in run.stdout


def test_the_suite_runs_a_registered_backend_in_a_worker(install):
    install("backends", "abacus = acme:BACKEND")
    run = suite("--backend=abacus", "-n", "1")
    assert run.returncode == 0, run.stdout + run.stderr
    assert "beads (fingers)" in run.stdout


@pytest.mark.parametrize(
    ("group", "line", "source", "cause"),
    [
        ("kernels", "acme = acme:KERNELS", "raise ImportError('no libacme.so')", "no libacme.so"),
        ("kernels", "acme = acme:KERNELS", "raise SystemExit(3)", "SystemExit"),
        ("kernels", "acme = acme:KERNELS", "KERNELS = [print]", "not a goldref.Kernel"),
        ("kernels", "acme = acme:KERNELS", "KERNELS = []", "not a goldref.Kernel"),
        ("kernels", "acme = acme:ABSENT", KERNELS, "ABSENT"),
        ("kernels", "acme = acme:MISSPELT", KERNELS, "unknown op 'matmull'"),
        ("backends", "acme = acme:BACKEND", "def (", "SyntaxError"),
        ("backends", "acme = acme:GOOD", KERNELS, "not a goldref.Backend"),
        ("backends", "acme = acme:Needy", KERNELS, "needs a_module_that_is_not_there"),
    ],
    ids=lambda text: text if len(text) < 40 else "",
)
def test_a_broken_entry_point_is_named_only_when_it_is_asked_for(install, capsys, group, line, source, cause):
    install(group, line, source)
    assert check("numpy", "cpu") == 0
    assert "acme" not in sys.modules
    assert check("good", "acme") == 2
    error = capsys.readouterr().err
    assert "acme-kernels" in error
    assert cause in error


def test_a_broken_entry_point_stops_the_suite_without_a_traceback(install):
    install("kernels", "acme = acme:ABSENT")
    run = suite("--backend=acme")
    assert run.returncode == pytest.ExitCode.USAGE_ERROR
    assert "acme-kernels has a broken entry point" in run.stderr
    assert "Traceback" not in run.stdout + run.stderr


def test_a_kernel_cannot_take_anothers_name(install):
    install("kernels", "cpu = acme:CLASHING")
    with pytest.raises(BackendUnavailableError, match=r"acme-kernels.*already has a matmul kernel named numpy"):
        Host(Setup("cpu")).device()


def test_a_backend_cannot_take_anothers_name(install):
    install("backends", "cuda = acme:BACKEND")
    with pytest.raises(UsageError, match="goldref and acme-kernels each register a backend cuda"):
        load_backend("cuda")


def test_a_misspelt_backend_is_offered_the_registered_ones(install, capsys):
    install("backends", "abacus = acme:BACKEND")
    with pytest.raises(SystemExit, match="2"):
        check("good", "abacas")
    assert "Did you mean 'abacus'?" in capsys.readouterr().err


def test_the_plugin_imports_nothing_heavy():
    code = "import sys, goldref.plugin; print(*(x for x in sys.modules if x.startswith(('goldref', 'numpy'))))"
    run = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True)
    assert sorted(run.stdout.split()) == ["goldref", "goldref.plugin"]
