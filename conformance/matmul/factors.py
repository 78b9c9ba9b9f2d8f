"""The factors of matmul."""

import math
from dataclasses import replace

import numpy as np

from goldref.conformance.blocks import TYPES, random_blocks, whole_blocks
from goldref.conformance.matmul import families as f
from goldref.conformance.matmul.bias import normal_bias
from goldref.ops.call import Call
from goldref.ops.case import Case
from goldref.ops.draw import Draw
from goldref.ops.factors import Factor, Factors, Level, Role, expanded, layout_factor, level, size_factor


def _format(quantization: str) -> Level:
    def with_blocks(case: Case) -> Case:
        def quantised(draw: Draw, s: f.Sizes) -> Call:
            call = case.family(draw, s._replace(N=1))
            b = random_blocks(draw, quantization, (*s.b_batch, s.N, s.K), 1 / 32)
            # A kernel may quantise `a` in turn, and GGUF's blocks for that have scales and sums in float16.
            exponents = np.frexp(np.abs(call.wide("a")).max(axis=-1, keepdims=True))[1]
            call = call.with_(a=np.ldexp(call.wide("a"), exponents.clip(-6, 10) - exponents))
            return replace(call, arrays={**call.arrays, "b": b})

        return replace(case, family=quantised)

    return level(
        quantization.lower(),
        quantization=quantization,
        K=lambda s: whole_blocks(s.K, quantization),
        change=with_blocks,
        # Rows are whole blocks, whose bytes lie side by side, and these inputs are aimed by the values of b.
        excludes=["K1", "K4", "layout of b", "cancelling", "large-a", "large-b"],
    )


_INPUTS = [
    level("positive", f.positive, kind="narrow-accumulator"),
    level("cancelling", f.cancelling, kind="unstable"),
    level("graded-rows", f.graded_rows),
    level("large-a", f.scaled(0.9, -0.7)),
    level("large-b", f.scaled(-0.7, 0.9)),
    level("zero-rows", f.sparse, kind="stale-memory"),
]
_BATCHES = [
    level("batched", a_batch=(3,), b_batch=(3,)),
    level("shared-b", a_batch=(3,)),
    level("broadcast", a_batch=(2, 1), b_batch=(2,)),
]
_EXPANDED_A = expanded("a", dense=["b"], needs=lambda s: s.a_batch[-1:] > (1,), excludes=["quantization"])
_EXPANDED_B = expanded("b", dense=["a"], needs=lambda s: s.b_batch[-1:] > (1,))
#: Beside any other long K, M and N are so small that a kernel takes its path for vectors.
_TILE_OF_LONG_SUMS = level(
    "tile-of-long-sums", M=17, N=17, K=2**15 + 3, excludes=["M", "N", "quantization"], allowance=2
)


def _cost(s: f.Sizes) -> float:
    """In elements, of which a multiply-add is a small part."""
    return math.prod(s.a) + math.prod(s.b) + s.work / s.K + s.work / 32


FACTORS = Factors(
    Case("matmul", "plain", "ordinary", f.normal, f.Sizes(M=19, N=27, K=45)),
    [
        Factor("inputs", Role.INPUT, _INPUTS),
        Factor("quantization", Role.OPTION, list(map(_format, TYPES))),
        Factor("bias", Role.OPTION, [level("bias", bias=normal_bias(), appended=True)]),
        Factor("batch", Role.SIZE, _BATCHES),
        size_factor("M"),
        size_factor("N"),
        size_factor("K", _TILE_OF_LONG_SUMS, hiding=1),
        layout_factor("a", "bias", rank=2, further=[_EXPANDED_A]),
        layout_factor("b", rank=2, further=[_EXPANDED_B]),
    ],
    tiny={"N": 3, "M": 2, "K": 3},
    cost=_cost,
    cheap=5e4,
    most=2.5e6,
)
