"""What libraries do on each device that the default precision does not admit."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from goldref.kernels.backend import Kernel

# The M5's, which brought matrix units.
_FIRST_APPLE_GENERATION_WITH_TF32 = 17


def of_hardware(backend: str) -> tuple[str, ...]:
    """For any kernel. Apple's GPUs flush float32 and bfloat16 subnormals."""
    return ("flush-subnormals",) if backend == "metal" else ()


def of_torch_products(backend: str) -> tuple[str, ...]:
    """For a kernel that calls torch's matmul on half types. By default cuBLAS may add its slices in those types."""
    return ("reduced-split-k",) if backend == "cuda" else of_hardware(backend)


def of_torch_efficient_attention(backend: str) -> tuple[str, ...]:
    """The only fused attention that takes float32 on CUDA, and so also what torch picks for it."""
    return ("tf32x3",) if backend == "cuda" else of_hardware(backend)


def of_mlx_float32_products(backend: str, architecture: str) -> tuple[str, ...]:
    """MLX uses TF32 wherever the GPU has it, unless MLX_ENABLE_TF32 is 0. `architecture` is such as applegpu_g17s."""
    if backend == "cpu" or not re.match(r"\s*[+-]?0*[1-9]", os.environ.get("MLX_ENABLE_TF32", "1")):
        return ()
    if backend == "cuda":
        return ("tf32", "tensor-core")
    generation = re.match(r"applegpu_g(\d+)", architecture)
    return () if generation and int(generation[1]) < _FIRST_APPLE_GENERATION_WITH_TF32 else ("tf32",)


def in_float32_only(kernel: Kernel, presets: tuple[str, ...]) -> Iterator[Kernel]:
    """`kernel` with `presets` for float32, and a `-half` twin without them, since they would hide its faults."""
    if not (presets and "float32" in kernel.dtypes):
        yield kernel
        return
    yield replace(kernel, dtypes=("float32",), precision=(*kernel.precision, *presets))
    if halves := tuple(dtype for dtype in kernel.dtypes if dtype != "float32"):
        yield replace(kernel, name=f"{kernel.name}-half", dtypes=halves)
