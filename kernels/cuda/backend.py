"""The cuda backend: Triton kernels on torch tensors, on an NVIDIA GPU or through Triton's interpreter."""

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from goldref.kernels.backend import Backend, BackendUnavailableError, Device, Kernel, ModelCheck
from goldref.kernels.cuda.gpus import Gpu, emulated_gpu
from goldref.kernels.gdn_layer import compose

EMULATE_HINT = "or pass --emulate to run the same kernels through Triton's interpreter"
STOCK_INTERPRETER = (
    "TRITON_INTERPRET is set, and the stock interpreter's bfloat16 is broken: it adds and multiplies the bit patterns. "
    "Unset it and use --backend cuda --emulate, which runs a repaired one with a GPU's own arithmetic"
)
#: Multiply-adds of the largest case to interpret.
MAX_EMULATED_WORK = {"matmul": 1e8, "sdpa": 3e7, "delta_rule": 1e7, "moe": 3e7, "polar_express": 1e8, "gdn_layer": 2e4}
MAX_EMULATED_WORK |= {"kda": 1e5, "paged_attention": 1e6, "scaled_matmul": 3e5}
#: The interpreter's cost is per operation on a tile, so even small cases add up to more than a CI run can spare.
ROTATED = ("matmul", "delta_rule", "moe", "polar_express", "gdn_layer", "kda", "paged_attention", "scaled_matmul")
#: Long sums of one sign or with a large common part, which show how tensor cores cut each product.
SHAPE_VARIANTS = (
    "matmul/positive-on-*",
    "matmul/graded-rows-on-*",
    "matmul/subnormal-*-on-whole-tiles",
    "sdpa/scores-above-65504-on-*",
    "sdpa/common-shift-64-on-*",
    "sdpa/large-products-on-*",
    "sdpa/large-flat-values-on-*",
    "sdpa/peaked-on-*",
    "delta_rule/one-repeated-key-on-*",
    "moe/positive-on-*",
    "polar_express/gentle-on-*",
)
#: FP8 came with Ada, and no recording shows how the B200 adds it.
MODELLED_FP8 = ("ada", "h100")
#: Each worker's CUDA context takes about half a GiB, and `-n auto` on a large host would fill the card with them.
WORKERS_PER_GPU = 16
#: Switches of `torch.backends.cuda.matmul`. They change the baselines, and never the Triton kernels.
MATMUL_FLAGS = ("fp32_precision", "allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")
#: Variables that change what Triton compiles, or what cuBLAS does in the baselines.
ENVIRONMENT = ("TRITON_PTXAS_PATH", "NVIDIA_TF32_OVERRIDE")


def _claim_gpu(worker: int) -> int:
    """Make the worker's share of the visible GPUs current, since Triton launches there, and return its index."""
    import torch

    if torch.version.cuda is None:
        raise BackendUnavailableError(
            f"torch {torch.__version__} was built without CUDA: install a CUDA build on a machine with an NVIDIA GPU, "
            + EMULATE_HINT
        )
    if not torch.cuda.is_available():
        raise BackendUnavailableError(
            f"no NVIDIA GPU is visible: install its driver and check CUDA_VISIBLE_DEVICES, {EMULATE_HINT}"
        )
    index = worker % torch.cuda.device_count()
    gpu = torch.cuda.get_device_properties(index)
    if gpu.major < 8:
        raise BackendUnavailableError(
            f"{gpu.name} is sm_{gpu.major}{gpu.minor}, and bfloat16 and tf32 need sm_80: use a newer GPU, "
            + EMULATE_HINT
        )
    torch.cuda.set_device(index)
    return index


def _driver_version() -> str:
    """The newest CUDA that the driver supports. torch knows only the one that it was built with."""
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return f"NVIDIA, for CUDA {version.value // 1000}.{version.value % 1000 // 10}"


class CudaBackend(Backend):
    name = "cuda"
    requires = ("torch", "triton")
    framework = "torch"

    def __init__(self) -> None:
        self._device: str | None = None
        self._emulated: Gpu | None = None
        self._has_fp8 = False

    def max_workers(self, *, emulate: bool) -> int | None:
        if emulate:
            return None
        import torch

        # Counting starts no context. With no GPU, `open` is the one to say so.
        return WORKERS_PER_GPU * torch.cuda.device_count() or None

    def open(self, *, emulate: bool, worker: int = 0) -> Device:
        import torch
        import triton

        if triton.knobs.runtime.interpret:
            raise BackendUnavailableError(STOCK_INTERPRETER)
        libraries = {"torch": str(torch.__version__), "triton": triton.__version__}
        self._emulated = emulated_gpu() if emulate else None
        if self._emulated:
            self._device, self._has_fp8 = "cpu", self._emulated.model in MODELLED_FP8
            name = f"{self._emulated.name} (sm_{self._emulated.arch}) on the CPU"
            return Device(name, "Triton's interpreter", True, libraries, {}, MAX_EMULATED_WORK, ROTATED, SHAPE_VARIANTS)

        index = _claim_gpu(worker)
        self._device = f"cuda:{index}"
        gpu = torch.cuda.get_device_properties(index)
        self._has_fp8 = (gpu.major, gpu.minor) >= (8, 9)
        settings = {f"torch.{flag}": str(getattr(torch.backends.cuda.matmul, flag)) for flag in MATMUL_FLAGS}
        settings |= {name: os.environ[name] for name in ENVIRONMENT if name in os.environ}
        return Device(f"{gpu.name} (sm_{gpu.major}{gpu.minor})", _driver_version(), False, libraries, settings)

    def _on_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self._device is None:
            raise RuntimeError("the cuda backend must be opened first")
        if not self._emulated:
            return function
        from goldref.kernels.cuda.emulator import emulated

        return emulated(function, self._emulated)

    def self_test(self) -> None:
        from goldref.kernels.cuda.self_test import check_primitives

        self._on_device(check_primitives)(self._device)

    def importing(self) -> AbstractContextManager[object]:
        if not self._emulated:
            return nullcontext()
        from goldref.kernels.cuda.emulator import emulating

        return emulating(self._emulated)

    def host(self, kernel: Kernel) -> Kernel:
        function = self._on_device(kernel.function)
        if kernel.framework == "torch":
            return replace(kernel, function=function, device="cpu" if self._emulated else kernel.device or self._device)
        if self._emulated and kernel.framework != "numpy":
            raise BackendUnavailableError(
                f"the cuda emulator runs Triton kernels that are launched from torch, not from {kernel.framework}; "
                "drop --emulate and use a GPU"
            )
        # NumPy arrays stay on the host, and the kernel copies them itself.
        return replace(kernel, function=function)

    def compare_with_model(self) -> Sequence[ModelCheck]:
        from goldref.kernels.cuda.measure_cores import compare

        return self._on_device(compare)(self._device)

    def kernels(self) -> Sequence[Kernel]:
        from goldref.kernels.cuda import (
            attention,
            delta_rule,
            gdn_graph,
            gdn_layer,
            matmul,
            moe,
            paged_attention,
            polar_express,
            scaled_matmul,
        )

        def kernel(name: str, op: str, function: Callable[..., Any], **declared: Any) -> Kernel:
            return self.host(Kernel(name, op, function, "torch", deterministic=True, **declared))

        def by_dtype(whole: Kernel) -> list[Kernel]:
            """Float32 products run on the ordinary cores and half ones on tensor cores, so each has a name."""
            half = replace(whole, name=f"{whole.name}-half", dtypes=("float16", "bfloat16"))
            return [replace(whole, dtypes=("float32",)), half]

        parts = gdn_layer.parts_on(self._device)
        layers = {"triton-fused": compose(parts), "triton-unfused": compose(parts, fused=False)}
        if self._device != "cpu":
            layers["triton-fused-graph"] = gdn_graph.graphed(parts)
        fp8 = {"precision": ("fp8-promoted",), "limits": {"scheme": scaled_matmul.SCHEMES}}
        return [
            *by_dtype(kernel("triton", "matmul", matmul.matmul)),
            kernel("triton-tf32", "matmul", matmul.matmul_tf32, dtypes=("float32",), precision=("tf32", "tensor-core")),
            *by_dtype(kernel("triton", "sdpa", attention.sdpa)),
            *by_dtype(kernel("triton-split", "paged_attention", paged_attention.paged_attention)),
            kernel("triton-recurrent", "delta_rule", delta_rule.recurrent_delta_rule, form="recurrent"),
            *by_dtype(kernel("triton-chunked", "delta_rule", delta_rule.chunked_delta_rule)),
            kernel("triton-recurrent", "kda", delta_rule.recurrent_kda, form="recurrent"),
            *by_dtype(kernel("triton-chunked", "kda", delta_rule.chunked_kda)),
            *[kernel("triton-fp8", "scaled_matmul", scaled_matmul.scaled_matmul, **fp8)] * self._has_fp8,
            *by_dtype(kernel("triton", "moe", moe.moe)),
            *by_dtype(kernel("triton", "polar_express", polar_express.polar_express)),
            *(twin for name, layer in layers.items() for twin in by_dtype(kernel(name, "gdn_layer", layer))),
        ]

    def baselines(self) -> Mapping[str, Callable[..., Any]]:
        import torch

        from goldref.kernels.cuda import baselines

        return {
            "matmul": torch.matmul,
            "sdpa": baselines.sdpa,
            "paged_attention": baselines.paged_attention,
            "delta_rule": baselines.delta_rule,
            "kda": baselines.delta_rule,
            "scaled_matmul": baselines.scaled_matmul,
            "moe": baselines.moe,
            "polar_express": baselines.polar_express,
        }


BACKEND = CudaBackend()
