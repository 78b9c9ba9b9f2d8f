"""The default backend: the NumPy kernels, and beside them the CPU paths of whichever frameworks are installed."""

import os
import platform
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np

from goldref.kernels.backend import Backend, Device, Kernel, SelfTestError
from goldref.kernels.cpu import (
    delta_rule,
    gdn_layer,
    kda,
    matmul,
    moe,
    paged_attention,
    polar_express,
    scaled_matmul,
    sdpa,
    small_ops,
)
from goldref.kernels.cpu.baselines import BASELINES

_FRAMEWORKS = ("torch", "jax", "mlx")
_EVERY_TYPE = {"quantization": "any"}
_SETTINGS = ("OPENBLAS_CORETYPE", "ATEN_CPU_CAPABILITY", "ONEDNN_DEFAULT_FPMATH_MODE", "XLA_FLAGS", "MLX_ENABLE_TF32")


def _installed_frameworks() -> list[str]:
    return [name for name in _FRAMEWORKS if find_spec(name)]


class CpuBackend(Backend):
    name = "cpu"

    def open(self, *, emulate: bool, worker: int = 0) -> Device:
        # A JAX that sees an accelerator would claim it in every worker, though only its CPU is judged here.
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
        blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
        return Device(
            name=f"{platform.machine()} CPU",
            driver=f"{blas['name']} {blas.get('version', '')}".strip(),
            emulated=False,
            libraries={name: version(name) for name in ("numpy", *_installed_frameworks())},
            settings={name: os.environ[name] for name in _SETTINGS if name in os.environ},
        )

    def self_test(self) -> None:
        # Some BLAS builds choose a wrong code path for a processor that is newer than they are.
        a = np.arange(200 * 200).reshape(200, 200) % 17 - 8
        for dtype in (np.float32, np.float64):
            if not np.array_equal(a.astype(dtype) @ a.astype(dtype), a @ a):
                raise SelfTestError(
                    f"NumPy's BLAS multiplies small {dtype.__name__} integers wrongly; reinstall NumPy."
                )

    def kernels(self) -> Sequence[Kernel]:
        own = [
            Kernel("numpy", "matmul", matmul.matmul, deterministic=True, limits=_EVERY_TYPE),
            Kernel("numpy", "sdpa", sdpa.sdpa, deterministic=True),
            Kernel("numpy-recurrent", "delta_rule", delta_rule.recurrent, deterministic=True),
            Kernel("numpy-chunked", "delta_rule", delta_rule.chunked, deterministic=True),
            Kernel("numpy-recurrent", "kda", kda.recurrent, deterministic=True),
            Kernel("numpy-chunked", "kda", kda.chunked, deterministic=True),
            Kernel("numpy", "moe", moe.moe, deterministic=True, limits=_EVERY_TYPE | {"scheme": "any"}),
            Kernel("numpy", "polar_express", polar_express.polar_express, deterministic=True),
            Kernel("numpy-fused", "gdn_layer", gdn_layer.fused, deterministic=True),
            Kernel("numpy-unfused", "gdn_layer", gdn_layer.unfused, deterministic=True),
            Kernel("numpy", "scaled_matmul", scaled_matmul.scaled_matmul, deterministic=True),
            Kernel("numpy", "paged_attention", paged_attention.paged_attention, deterministic=True),
            *small_ops.KERNELS,
        ]
        adapters = (import_module(f"goldref.kernels.adapters.{name}_ops") for name in _installed_frameworks())
        return own + [kernel for adapter in adapters for kernel in adapter.CPU_KERNELS]

    def baselines(self) -> Mapping[str, Callable[..., Any]]:
        return BASELINES


BACKEND = CpuBackend()
