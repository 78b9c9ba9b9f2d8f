"""The GPUs whose tensor cores goldref models, and which of them the emulator stands in for."""

import os
from typing import NamedTuple

from goldref.kernels.backend import BackendUnavailableError

GPU_VARIABLE = "GOLDREF_EMULATED_GPU"
DEFAULT_GPU = "h100"


class Gpu(NamedTuple):
    """`model` is its name in `goldref.tensor_cores`. Host code sizes its launches by the last three fields."""

    model: str
    name: str
    arch: int
    processors: int
    shared_memory: int

    @property
    def has_bfloat16(self) -> bool:
        """And tf32, which came with it."""
        return self.arch >= 80


GPUS = {
    gpu.model: gpu
    for gpu in (
        Gpu("v100", "V100", 70, 80, 96 * 1024),
        Gpu("a100", "A100", 80, 108, 163 * 1024),
        Gpu("ada", "Ada", 89, 128, 99 * 1024),
        Gpu("h100", "H100", 90, 132, 227 * 1024),
        Gpu("b200", "B200", 100, 148, 227 * 1024),
    )
}


def emulated_gpu() -> Gpu:
    model = os.environ.get(GPU_VARIABLE) or DEFAULT_GPU
    if model.lower() not in GPUS:
        raise BackendUnavailableError(f"{GPU_VARIABLE} is {model!r}; the GPUs that can be emulated: {', '.join(GPUS)}")
    return GPUS[model.lower()]


def nearest_gpu(arch: int) -> Gpu:
    """The modelled GPU closest in compute capability. On a tie, the older one."""
    return min(GPUS.values(), key=lambda gpu: abs(gpu.arch - arch))
