"""Where the adapters are to run."""

from collections.abc import Mapping
from typing import NamedTuple


class Place(NamedTuple):
    """A backend, and whether it is emulated. Only kernels that were written for a backend can emulate it."""

    backend: str = "cpu"
    emulate: bool = False

    def device(self, names: Mapping[str, str]) -> str | None:
        """A library's name for this hardware, given its `names` by backend, or None if it has none."""
        return None if self.emulate and self.backend != "cpu" else names.get(self.backend)

    def interprets(self, backend: str) -> bool:
        """Whether kernels that were written for `backend` are to run in an interpreter."""
        return self.backend == "cpu" or (self.emulate and self.backend == backend)


TORCH_DEVICES = {"cpu": "cpu", "cuda": "cuda", "metal": "mps"}
