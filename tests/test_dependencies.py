"""What pyproject.toml promises about other packages is what tox tests, and bootstrap.py notices what is missing."""

import importlib
import os
import pkgutil
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import goldref

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def requirements(path):
    return [Requirement(line) for line in (ROOT / path).read_text().splitlines() if not line.startswith("#")]


def versions(found, operator):
    return {
        (canonicalize_name(x.name), Version(spec.version))
        for x in found
        for spec in x.specifier
        if spec.operator == operator
    }


def test_the_lowest_environment_pins_every_lower_bound():
    extras = [line for name, lines in EXTRAS.items() if name not in ("lint", "cuda") for line in lines]
    declared = versions(map(Requirement, [*PROJECT["dependencies"], *extras]), ">=")
    pinned = versions(requirements("tests/lowest.txt"), "==")
    assert declared == {pin for pin in pinned if pin[0] != "pytest-benchmark"}


def test_every_release_of_triton_that_is_admitted_is_tested():
    (triton,) = (x for x in map(Requirement, EXTRAS["cuda"]) if x.name == "triton")
    tested = {Version(x).release[:2] for x in re.findall(r"triton==(\S+)", (ROOT / "tox.ini").read_text())}
    assert tested == {(3, minor) for minor in range(100) if f"3.{minor}" in triton.specifier}
    assert not triton.marker.evaluate({"sys_platform": "darwin"})


def test_every_module_imports():
    """At the lowest versions, this finds the names that they lack. Only adapters and backends need a framework."""
    names = [module.name for module in pkgutil.walk_packages(goldref.__path__, "goldref.")]
    for package in ("conformance", "golden", "kernels", "reference"):  # An editable install keeps these elsewhere.
        path = importlib.import_module(f"goldref.{package}").__path__
        names += [x.name for x in pkgutil.iter_modules(path, f"goldref.{package}.")]
    assert "goldref.reference.sdpa" in names
    for name in names:
        if not name.startswith("goldref.kernels."):
            importlib.import_module(name)


def test_an_old_pytest_benchmark_does_not_stop_a_parallel_run(tmp_path):
    """This stand-in warns while pytest is configured, as the real one does before 5.3 under xdist."""
    package = tmp_path / "old_benchmark-5.1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: old-benchmark\nVersion: 5.1.0\n")
    (package / "entry_points.txt").write_text("[pytest11]\nbenchmark = old_benchmark\n")
    (tmp_path / "old_benchmark.py").write_text(
        "import warnings, pytest\n@pytest.hookimpl(trylast=True)\ndef pytest_configure():\n    warnings.warn('xdist')\n"
    )
    (tmp_path / "test_it.py").write_text("def test_it():\n    pass\n")

    def status(*options):
        command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "--noconftest", "-n1", *options]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run([*command, "test_it.py"], cwd=tmp_path, env=environment, capture_output=True).returncode

    assert (status(), status("-o", "addopts=")) == (pytest.ExitCode.OK, pytest.ExitCode.INTERNAL_ERROR)


def test_a_parallel_run_that_ends_early_says_why():
    command = [sys.executable, "-P", "-m", "pytest", "-n2", "conformance/absent.py"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "Traceback" not in run.stderr
    assert run.returncode != pytest.ExitCode.OK


@pytest.mark.parametrize(
    ("backend", "module", "variables", "reason"),
    [
        ("metal", "mlx", {"CXX": "no-such-compiler"}, "no-such-compiler"),
        ("vulkan", "wgpu", {"VK_DRIVER_FILES": "none.json", "VK_ICD_FILENAMES": "none.json"}, "lavapipe"),
    ],
)
def test_the_probe_of_bootstrap_says_what_is_missing(tmp_path, backend, module, variables, reason):
    pytest.importorskip(module)
    bootstrap = runpy.run_path(str(ROOT / "bootstrap.py"))

    def probe(name, **variables):
        command = [sys.executable, "-P", "-c", bootstrap["PROBE"], name]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    missing = probe(backend, **variables)
    assert missing.returncode == bootstrap["MISSING"]
    assert reason in missing.stderr
    if os.environ.get("CI"):  # Elsewhere it may really be missing.
        assert probe(backend).returncode == 0
