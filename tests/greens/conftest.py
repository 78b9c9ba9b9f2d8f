import pytest

from tests.runs.conftest import toy as toy


@pytest.fixture(autouse=True)
def _in_an_empty_folder(toy):
    """Tests write their files where they stand, and can name the toy kernels."""
