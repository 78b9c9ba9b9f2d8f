import numpy as np

from goldref.reference import tensor_cores

from .. import products
from ..plain.scaled_matmul import Dequantising, ScaledMatmul
from .subject import subjects_of

subject = subjects_of("scaled_matmul")


class OnFp8Cores(ScaledMatmul):
    """Hopper's or Ada's own bits, with the sum moved to float32 after every `interval` products."""

    def __init__(self, gpu="h100", interval=None):
        super().__init__(self.on_cores)
        self.gpu, self.interval = gpu, interval

    def on_cores(self, a, b):
        if self.elements not in tensor_cores.TENSOR_CORES[self.gpu]:
            return a @ b
        step = self.interval or a.shape[-1]
        parts = ((a[..., k : k + step], b[..., k : k + step, :]) for k in range(0, a.shape[-1], step))
        return sum(tensor_cores.matmul(*part, gpu=self.gpu, dtype=self.elements) for part in parts)


def widened_for_tensor_cores(a, b):
    """Every element fits bfloat16, which is how GPUs without the narrow type multiply it."""
    return tensor_cores.matmul(a, b, gpu="a100", dtype="bfloat16")


def split_k(a, b):
    slices = (x for x in np.array_split(np.arange(len(b)), 5) if x.size)
    return sum(a[:, x] @ b[x] for x in slices)


SUBJECTS = [
    subject("blockwise", ScaledMatmul()),
    subject("dequantised-sequential", Dequantising(products.sequential)),
    subject("split-k-unfused-bias", Dequantising(split_k, narrow=True)),
    subject("bfloat16-cores", ScaledMatmul(widened_for_tensor_cores)),
    subject("hopper-promoted", OnFp8Cores("h100", 128), precision=("fp8-promoted",)),
    subject("ada-fast-accum", OnFp8Cores("ada"), precision=("fp8-fast-accum",)),
]
