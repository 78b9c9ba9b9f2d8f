"""The metal backend: MSL kernels on an Apple GPU through MLX, or the same source built as C++."""

import os
import platform
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldref.kernels.backend import Backend, BackendUnavailableError, Device, Kernel
from goldref.kernels.metal.shader import SHADERS

if TYPE_CHECKING:
    from goldref.kernels.metal.launch import Launcher

_OPS = ("matmul", "sdpa", "delta_rule", "moe", "polar_express")

# About a fifth of a second of emulation each.
_MAX_WORK = dict.fromkeys(_OPS, 5e7) | {"delta_rule": 1e7, "gdn_layer": 1e7}


class MetalBackend(Backend):
    """Runs the shaders in the folder `shaders`, which may be an edited copy of those that are shipped."""

    name = "metal"
    requires = ("mlx", "platformdirs")
    framework = "mlx"
    _launch: "Launcher"

    def __init__(self, shaders: Path = SHADERS) -> None:
        self._shaders = shaders
        self._emulated = False

    def open(self, *, emulate: bool, worker: int = 0) -> Device:
        """Every worker gets the same device: a Mac has one GPU, which processes share, and MLX reserves no memory."""
        import mlx.core as mx

        from goldref.kernels.metal.launch import MATH_MODE, Launcher, run_on_gpu

        self._emulated = emulate
        libraries = {"mlx": version("mlx")}
        # MLX's own float32 products use TF32 by default, where the GPU has it. The kernels here never do.
        settings = {"MLX_ENABLE_TF32": os.environ.get("MLX_ENABLE_TF32", "unset (on)"), "math_mode": MATH_MODE}
        if emulate:
            from goldref.kernels.metal.compiler import Compiler
            from goldref.kernels.metal.emulator import Emulator

            compiler = Compiler()
            self._launch = Launcher(Emulator(compiler), self._shaders)
            name = f"MSL built as C++ on {platform.machine()}"
            return Device(name, compiler.version, True, libraries, settings, _MAX_WORK)

        if not mx.metal.is_available():
            raise BackendUnavailableError(
                "No Metal GPU: the metal backend needs a Mac with Apple silicon, and an arm64 Python on which "
                '`pip install ".[metal]"` was run in a clone of goldref. '
                "Pass --emulate to run the same kernels on the CPU."
            )
        mx.set_default_device(mx.gpu)
        self._launch = Launcher(run_on_gpu, self._shaders)
        gpu = mx.device_info(mx.gpu)
        name = f"{gpu['device_name']} ({gpu['architecture']})"
        return Device(name, f"Metal on macOS {platform.mac_ver()[0]}", False, libraries, settings)

    def self_test(self) -> None:
        from goldref.kernels.metal.self_test import check_primitives

        check_primitives(self._launch)

    def host(self, kernel: Kernel) -> Kernel:
        if self._emulated:
            raise BackendUnavailableError(
                "The Metal emulator builds only goldref's own shaders, so it cannot run your kernel. "
                "Drop --emulate on a Mac with Apple silicon; for plain MLX operations on the CPU, drop --backend too."
            )
        return kernel

    def kernels(self) -> Sequence[Kernel]:
        from goldref.kernels.metal import gdn_layer, ops

        functions: dict[str, Callable[..., Any]] = {op: partial(getattr(ops, op), self._launch) for op in _OPS}
        functions["gdn_layer"] = gdn_layer.layer_for(self._launch)
        return [
            Kernel(
                name="msl",
                op=op,
                function=function,
                framework="mlx",
                precision=("flush-subnormals",),
                form="recurrent" if op in ("delta_rule", "gdn_layer") else None,
                deterministic=True,
            )
            for op, function in functions.items()
        ]

    def baselines(self) -> Mapping[str, Callable[..., Any]]:
        from goldref.kernels.metal import baselines

        return {op: getattr(baselines, op) for op in _OPS}


BACKEND = MetalBackend()
