"""The cases of moe whose experts are GGUF blocks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from goldref.conformance.blocks import TYPES, random_blocks, width
from goldref.conformance.invariants import WIDE, viewed
from goldref.conformance.moe import families as f
from goldref.conformance.moe import variants as v
from goldref.kernels.blocks import CORE_TYPES
from goldref.ops.call import Call
from goldref.ops.case import Case, CaseMaker, Family
from goldref.ops.draw import Draw
from goldref.reference.formats import Array

Types = tuple[str, str, str]

#: The mix that llama.cpp calls Q4_K_M.
Q4_K_M = ("Q4_K", "Q4_K", "Q6_K")
_STOCK_BYTES = 2**24


def _weights(draw: Draw, types: Types, s: f.Sizes, size: float | None = None) -> dict[str, Array]:
    shapes = {"w_gate": s.up, "w_up": s.up, "w_down": s.down}
    return {
        name: random_blocks(draw, kind, shape, size or 1 / math.sqrt(shape[-1]))
        for (name, shape), kind in zip(shapes.items(), types, strict=True)
    }


def with_blocks(types: Types, family: Family = f.normal, x_size: float = 1.0, w_size: float | None = None) -> Family:
    """The tokens and routing of `family`, with weights that keep activations near 1 unless `w_size` is given."""

    def quantised_experts(draw: Draw, s: f.Sizes) -> Call:
        call = family(draw, s._replace(I=1))
        call = replace(call, arrays={**call.arrays, **_weights(draw, types, s, w_size)})
        return call if x_size == 1 else call.with_(x=call.wide("x") * x_size)

    return quantised_experts


class _StockDraw(Draw):
    def random_bytes(self, *shape: int) -> Array:
        """Eight from each word. Goldens depend on the usual stream, which takes one."""
        count = math.prod(shape)
        return self._words(-(-count // 8)).astype("<u8", copy=False).view(np.uint8)[:count].reshape(shape)


def _bytes_of(weights: dict[str, Array]) -> int:
    return sum(w.nbytes for w in weights.values())


@cached(LRUCache(_STOCK_BYTES, _bytes_of), lock=Lock())
def _stock(types: Types, s: f.Sizes, seed: int) -> dict[str, Array]:
    weights = _weights(_StockDraw(f"moe {' '.join(types)} weights", seed, "float32"), types, s)
    for w in weights.values():
        w.flags.writeable = False
    return weights


def with_stock_blocks(types: Types, family: Family) -> Family:
    """The same, with weights that depend only on their shape and the seed. Hundreds of cases then decode them once."""

    def quantised_experts(draw: Draw, s: f.Sizes) -> Call:
        call = family(draw, s._replace(I=1))
        return replace(call, arrays={**call.arrays, **_stock(types, s._replace(T=1, top_k=1), draw.seed)})

    return quantised_experts


def _case(kind: str, name: str, types: Types, family: Family | None = None, /, **keywords: Any) -> Case:
    """At the smallest sizes that are whole blocks."""
    gate, up, down = (width(quantization) for quantization in types)
    maker = CaseMaker("moe", with_blocks(types), f.Sizes(T=5, E=2, H=max(gate, up), I=down), kind)
    return maker(name, family, quantization=types, **keywords)


def quantised() -> Iterator[Case]:
    for quantization in TYPES:
        types, top_k = (quantization, quantization, quantization), 2 if quantization in CORE_TYPES else 1
        yield _case("ordinary", f"{quantization.lower()}-normal", types, top_k=top_k)
    mixed = ("Q8_0", "MXFP4", "Q4_0")
    yield _case("ordinary", "mixed-types-golden", mixed, golden=True, T=3)
    yield _case("tail", "mixed-types-odd-blocks", mixed, T=19, E=5, H=96, I=160)
    yield _case("strides", "mixed-types-views", mixed, procedure=viewed("padded"))
    yield _case("mapping", "mixed-k-types", ("Q6_K", "Q4_K", "Q4_K"), top_k=1)
    yield _case("ordinary", "q4_k_m-decode", Q4_K_M, T=1, E=3, H=512, top_k=1)
    yield _case("routing", "q4_k_m-ties", Q4_K_M, with_blocks(Q4_K_M, f.tied(1)), T=2, top_k=1)
    yield _case("option", "q4_k_m-unnormalised", Q4_K_M, T=2, top_k=1, renormalize=False)
    for scale in (100, 1000):
        family = with_blocks(Q4_K_M, x_size=scale)
        yield _case("range", f"q4_k_m-scale-{scale}", Q4_K_M, family, top_k=1, dtypes=WIDE)

    eight, four = ("Q8_0", "Q8_0", "Q8_0"), ("MXFP4", "MXFP4", "MXFP4")
    yield _case("option", "q8_0-with-shared-gated", eight, **v.GATED_SHARED)
    yield _case("option", "q8_0-with-deepseek", eight, E=8, **v.deepseek(2, 1))
    yield _case("option", "mxfp4-with-gpt-oss", four, with_blocks(four, x_size=4), **v.GPT_OSS)
