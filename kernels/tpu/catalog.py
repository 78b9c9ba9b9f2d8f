"""The Pallas kernels, and what each declares."""

from collections.abc import Callable
from functools import partial
from typing import Any

from goldref.kernels.backend import Kernel
from goldref.kernels.tpu.delta_forms import chunked, recurrent
from goldref.kernels.tpu.delta_rule import delta_rule
from goldref.kernels.tpu.gdn_layer import layer_for
from goldref.kernels.tpu.matmul import matmul, matmul_in_passes
from goldref.kernels.tpu.moe import moe
from goldref.kernels.tpu.polar_express import polar_express
from goldref.kernels.tpu.products import BFLOAT16_PASSES
from goldref.kernels.tpu.sdpa import sdpa
from goldref.kernels.tpu.target import Target

#: The TPU compiler rejects float16 vectors.
DTYPES = ("float32", "bfloat16")


def kernels_for(target: Target) -> list[Kernel]:
    def kernel(name: str, op: str, function: Callable[..., Any], *presets: str, form: str | None = None) -> Kernel:
        return Kernel(
            name,
            op,
            function,
            framework="jax",
            dtypes=("float32",) if presets else DTYPES,
            precision=(*presets, "flush-subnormals"),
            form=form,
            deterministic=True,
        )

    return [
        kernel("pallas", "matmul", partial(matmul, target)),
        *(kernel(f"pallas-{n}", "matmul", partial(matmul_in_passes, target, n), n) for n in BFLOAT16_PASSES),
        kernel("pallas", "sdpa", partial(sdpa, target)),
        kernel("pallas-recurrent", "delta_rule", partial(delta_rule, target, recurrent), form="recurrent"),
        kernel("pallas-chunked", "delta_rule", partial(delta_rule, target, chunked)),
        kernel("pallas", "moe", partial(moe, target)),
        kernel("pallas", "polar_express", partial(polar_express, target)),
        kernel("pallas", "gdn_layer", layer_for(target)),
    ]
