import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Tests leave the user's own cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        if "GOLDREF_CACHE_DIR" not in os.environ:
            patch.setenv("GOLDREF_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
