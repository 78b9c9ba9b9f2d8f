"""Where and when a run took place."""

import os
import platform
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from operator import attrgetter

from goldref.kernels.backend import Device

_LIBRARIES = {"numpy": "numpy", "torch": "torch", "jax": "jax", "mlx": "mlx.core", "triton": "triton"}
_SETTINGS = (
    "ATEN_CPU_CAPABILITY",
    "JAX_DEFAULT_MATMUL_PRECISION",
    "MLX_ENABLE_TF32",
    "NVIDIA_TF32_OVERRIDE",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "OPENBLAS_CORETYPE",
    "TRITON_INTERPRET",
    "XLA_FLAGS",
)
#: Under `torch.backends`.
_TORCH_FLAGS = (
    "cuda.matmul.fp32_precision",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
    "mkldnn.matmul.fp32_precision",
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def host() -> dict[str, str]:
    return {"goldref": version("goldref"), "python": platform.python_version(), "platform": platform.platform()}


def device_of(framework: str, device: str | None) -> Device:
    """Where a kernel gets its inputs, and the libraries that are loaded. What it does from there is unseen."""
    modules = {name: sys.modules.get(module) for name, module in _LIBRARIES.items()}
    libraries = {name: str(x.__version__) for name, x in modules.items() if x and hasattr(x, "__version__")}
    settings = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    if framework == "torch":
        for path in _TORCH_FLAGS:
            with suppress(AttributeError):  # It is newer than this torch.
                settings[f"torch.{path}"] = str(attrgetter(path)(import_module("torch").backends))
    emulated = "triton" in libraries and settings.get("TRITON_INTERPRET") == "1"
    name = _device_name(framework, device)
    return Device(name, platform.system(), emulated, libraries, settings, shape_variants=("*",) * emulated)


def _device_name(framework: str, device: str | None) -> str:
    name = device or "cpu"
    if framework == "torch" and name.startswith("cuda"):
        name = import_module("torch").cuda.get_device_name(name)
    elif framework == "jax":
        name = import_module("jax").devices((device or "").partition(":")[0] or None)[0].device_kind
    elif framework == "mlx":
        name = import_module("mlx.core").default_device().type.name
    return f"{platform.machine()} CPU" if name == "cpu" else name
