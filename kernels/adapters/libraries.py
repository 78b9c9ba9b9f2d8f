"""The libraries that have adapters. None is imported until its kernels are asked for."""

import warnings
from dataclasses import replace
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple

from goldref.kernels.adapters.place import Place
from goldref.kernels.backend import Kernel


class Library(NamedTuple):
    """One library.

    Attributes:
        distributions: Its own, and then any others that its adapter needs.
        adapters: Modules of this package, each with a function `kernels(place)`.
    """

    distributions: tuple[str, ...]
    adapters: tuple[str, ...]

    @property
    def version(self) -> str:
        return version(self.distributions[0])

    @property
    def missing(self) -> list[str]:
        return [name for name in self.distributions if not _is_installed(name)]

    def kernels(self, place: Place) -> list[Kernel]:
        """Off the CPU each name ends in the backend's, so that no known failure of one device excuses another's."""
        suffix = "" if place.backend == "cpu" or place.emulate else f"-{place.backend}"
        with warnings.catch_warnings(action="ignore"):  # Such as that there is no GPU.
            modules = [import_module(f"{__package__}.{name}") for name in self.adapters]
            found = [kernel for module in modules for kernel in module.kernels(place)]
        return [replace(kernel, name=kernel.name + suffix, library=self.distributions[0]) for kernel in found]


def _is_installed(distribution: str) -> bool:
    try:
        version(distribution)
    except PackageNotFoundError:
        return False
    return True


LIBRARIES = {
    "torch": Library(("torch",), ("torch_ops", "torch_flex", "torch_muon", "torch_scaled_mm", "torch_small_ops")),
    "jax": Library(("jax",), ("jax_ops", "jax_pallas", "jax_paged", "jax_small_ops")),
    "optax": Library(("optax",), ("optax_ops",)),
    "mlx": Library(("mlx",), ("mlx_ops", "mlx_quantized", "mlx_small_ops")),
    "mlx-lm": Library(("mlx-lm", "mlx"), ("mlx_lm_ops",)),
    "transformers": Library(("transformers", "torch"), ("transformers_ops",)),
    "fla": Library(("fla-core", "torch", "triton"), ("fla_ops",)),
    "onnxruntime": Library(("onnxruntime", "onnx"), ("onnxruntime_ops",)),
    "ggml": Library(("ggml-python",), ("ggml_ops",)),
}
