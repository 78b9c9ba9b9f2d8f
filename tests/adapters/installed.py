"""Skipping what needs a library that is absent, or is not the release that a finding describes."""

import re
from pathlib import Path

import pytest
from packaging.version import Version

from goldref.kernels.adapters.libraries import LIBRARIES

PINNED = dict(re.findall(r"^([\w-]+)\S*?==([\d.]+)", Path(__file__).with_name("requirements.txt").read_text(), re.M))


def require(name, *, pinned=False):
    library = LIBRARIES[name]
    if library.missing:
        pytest.skip(f"needs {' and '.join(library.missing)}")
    if pinned and Version(library.version).base_version != (wanted := PINNED[library.distributions[0]]):
        pytest.skip(f"describes {name} {wanted}, not {library.version}")
    return library
