import os

import pytest

# These tests judge kernels in pytest's own process, and a JAX that sees an accelerator would claim it in every worker.
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Tests leave the user's own cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        if "GOLDREF_CACHE_DIR" not in os.environ:
            patch.setenv("GOLDREF_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
