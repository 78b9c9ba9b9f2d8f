"""Where and when a run took place."""

import os
import platform
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version

from goldref.judge.subject import Subject
from goldref.kernels.backend import Device

#: The backend of kernels that belong to none.
LOCAL = "local"
#: Stands in for the device of a run that stopped before any worker had named it.
UNOPENED = Device("unknown device", "not opened", emulated=False)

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


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def host() -> dict[str, str]:
    return {"goldref": version("goldref"), "python": platform.python_version(), "platform": platform.platform()}


def device_of(subjects: Iterable[Subject]) -> Device:
    """Where these kernels get their inputs, and the libraries that are loaded. What they do from there is unseen."""
    names = dict.fromkeys(_device_name(subject) for subject in subjects)
    modules = {name: sys.modules.get(module) for name, module in _LIBRARIES.items()}
    libraries = {name: str(x.__version__) for name, x in modules.items() if x and hasattr(x, "__version__")}
    settings = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    emulated = "triton" in libraries and settings.get("TRITON_INTERPRET") == "1"
    return Device(", ".join(names) or "none", platform.system(), emulated, libraries, settings)


def _device_name(subject: Subject) -> str:
    name = subject.device or "cpu"
    if subject.framework == "torch" and name.startswith("cuda"):
        name = import_module("torch").cuda.get_device_name(name)
    elif subject.framework == "jax":
        name = import_module("jax").devices((subject.device or "").partition(":")[0] or None)[0].device_kind
    elif subject.framework == "mlx":
        name = import_module("mlx.core").default_device().type.name
    return f"{platform.machine()} CPU" if name == "cpu" else name
