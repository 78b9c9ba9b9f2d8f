import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """An empty working folder, and the toy backend installed for any process that starts there."""
    site, work = tmp_path / "site", tmp_path / "work"
    (info := site / "toy-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[goldref.backends]\ntoy = toy:Toy\n")
    shutil.copy(Path(__file__).with_name("toy.py"), site)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    # Other packages' plugins would take a third of each run's time.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "goldref.plugin,xdist.plugin,syrupy")
    work.mkdir()
    monkeypatch.chdir(work)
    return site
