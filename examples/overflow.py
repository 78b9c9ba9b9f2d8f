"""Where does it overflow?

A routed feed-forward with Q4_K weights keeps silu(gate) * up and its down sums in float16: first as they are, then
times 2^-6, then with a scale for each row. This gives the table, the ceiling and the floor of each.

    python examples/overflow.py [--size small|real] [--vulkan [--emulate]]

The real size is Qwen3-30B-A3B's, and gives the tables alone.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import goldref
from goldref.kernels.cpu.blocks import decode
from goldref.kernels.cpu.routing import route, sigmoid
from goldref.kernels.vulkan import moe as wgsl
from goldref.kernels.vulkan.backend import BACKEND
from goldref.kernels.vulkan.planes import Planes

CASE = "qwen3-30b-a3b-q4_k-large-weights"
SIZES = {
    "small": {"T": 8, "E": 2, "H": 256, "I": 256, "top_k": 2},
    "real": {},
}
VARIANTS = {"unscaled": 1.0, "fixed": 2.0**-6, "dynamic": None}


def through_float16(rows: Any, scale: Any) -> Any:
    if scale is None:
        scale = np.ldexp(np.float32(1), np.minimum(15 - np.frexp(np.abs(rows).max(-1, keepdims=True))[1], 126))
    return (rows * scale).astype(np.float16).astype(np.float32) / scale


def numpy_moe(scale: float | None, x: Any, router_logits: Any, *stacks: Any, top_k: int, quantization: Any) -> Any:
    chosen, weights = route(router_logits, top_k, True, "softmax", None, None)
    out = np.zeros(x.shape, np.float32)
    for expert in np.unique(chosen):
        tokens, ranks = np.nonzero(chosen == expert)
        w_gate, w_up, w_down = (decode(w[expert], kind) for w, kind in zip(stacks, quantization, strict=True))
        gate, up = x[tokens] @ w_gate.T, x[tokens] @ w_up.T
        hidden = through_float16(gate * sigmoid(gate) * up, scale)
        out[tokens] += weights[tokens, ranks, None] * through_float16(hidden @ w_down.T, scale)
    return out.astype(x.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description="Where does it overflow?")
    parser.add_argument("--size", default="small", choices=SIZES)
    parser.add_argument("--vulkan", action="store_true", help="run the WGSL kernels in place of NumPy ones")
    parser.add_argument("--emulate", action="store_true", help="on a software Vulkan driver")
    arguments = parser.parse_args()
    if arguments.vulkan:
        device = BACKEND.open(emulate=arguments.emulate)
        print(f"{device.name}, {'emulated' if device.emulated else 'hardware'}\n")

    for name, scale in VARIANTS.items():
        kernel: Callable[..., Any] = partial(numpy_moe, scale)
        if arguments.vulkan:
            kernel = partial(wgsl.moe, BACKEND.gpu, planes=Planes("float16", scale))
        kernel.__name__ = name
        inputs = {"case": CASE, "sizes": SIZES[arguments.size], "search": arguments.size != "real"}
        print(goldref.measure_range("moe", kernel, precision=["f16-planes", "flush-subnormals"], **inputs), end="\n\n")


if __name__ == "__main__":
    main()
