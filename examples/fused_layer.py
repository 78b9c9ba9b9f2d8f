"""Is the fused layer the same layer?

Compares the shipped layer that has four input projections with the one that has two, on what a server does with it:
decode, ragged prefill, eight more decode steps, tensor parallelism and a nearly shut output gate. Then it compares the
unfused layer with a fusion that went wrong.

    python examples/fused_layer.py [--small]
"""

import argparse
from typing import Any

import numpy as np

import goldref
from goldref.kernels.cpu.gdn_layer import fused, unfused

SERVING = ["decode", "decode-flat*", "decode-transposed", "ragged-prefill*", "tensor-parallel-*", "nearly-shut-gate*"]
SMALL = ["decode-flat", "nearly-shut-gate"]


def fused_with_swapped_gates(x: Any, w_qkvz: Any, w_ba: Any, *rest: Any, **options: Any) -> Any:
    """Whoever joined Qwen3.5's projections stacked a above b. Interleaved checkpoints were left alone."""
    if options.get("flat"):
        axis = int(options.get("transposed", False))
        w_ba = np.roll(w_ba, w_ba.shape[axis] // 2, axis)
    return fused(x, w_qkvz, w_ba, *rest, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description="Is the fused layer the same layer?")
    parser.add_argument("--small", action="store_true", help="run two cases only")
    cases = SMALL if parser.parse_args().small else SERVING
    for dtype in ("float16", "bfloat16", "float32"):
        print(goldref.equivalent("gdn_layer", unfused, fused, dtype=dtype, cases=cases), end="\n\n")
    print(goldref.equivalent("gdn_layer", unfused, fused_with_swapped_gates, dtype="float16", cases=cases))


if __name__ == "__main__":
    main()
