"""The cases of matmul with a bias."""

from collections.abc import Callable, Iterator

import numpy as np

from goldref.conformance.invariants import exact, repeatable, then_with, viewed
from goldref.conformance.matmul import families as f
from goldref.ops.call import Call
from goldref.ops.case import Case, CaseMaker
from goldref.ops.draw import Draw
from goldref.reference.formats import Array


def normal_bias(size: float = 1.0) -> Callable[[Draw, f.Sizes], Array]:
    """So many times as large as the product of normal operands."""
    return lambda draw, s: draw.cast(size * s.K**0.5 * draw.normal(s.N))


def _exacting(draw: Draw, s: f.Sizes) -> Array:
    return draw.cast(draw.full_significands(s.N))


def _no_product(draw: Draw, s: f.Sizes) -> Call:
    return f.normal(draw, s).with_(a=np.zeros(s.a))


def with_bias() -> Iterator[Case]:
    def case(kind: str, name: str, *family: Callable[[Draw, f.Sizes], Call], **keywords: object) -> Case:
        return CaseMaker("matmul", f.normal, f.Sizes(), kind)(name, *family, **{"bias": normal_bias(), **keywords})

    yield case("option", "golden-bias", golden=True, M=5, N=9, K=20, a_batch=(2,))
    yield case("option", "bias")
    yield case("option", "bias-decode", M=1, N=256, K=96)
    yield case("option", "bias-few-rows", M=4, N=72, K=64)
    yield case("option", "bias-one-column", M=40, N=1)
    yield case("mapping", "bias-square", M=128, N=128, K=64)
    yield case("mapping", "bias-batched", M=9, N=20, K=33, a_batch=(2, 1), b_batch=(3,))
    yield case("mapping", "bias-shared-b", M=9, N=20, K=33, a_batch=(3,))
    yield case("tail", "bias-many-tiles", M=131, N=263, K=17)
    yield case("tail", "bias-one-term", K=1)
    yield case("index-overflow", "bias-N70001", M=1, N=70_001, K=2)
    # A long sum is split among workers, of which only one may add the bias.
    yield case("state-carry", "bias-long", M=3, N=16, K=8200)
    yield case("state-carry", "bias-long-prefill", M=64, N=16, K=2100)
    yield case("hidden-precision", "bias-alone", _no_product, bias=_exacting, procedure=exact)
    yield case("hidden-precision", "bias-small", bias=normal_bias(1 / 32))
    yield case("narrow-accumulator", "bias-large", bias=normal_bias(64), K=512)
    yield case("range", "bias-beyond-float16", bias=normal_bias(2.0**40), dtypes=("float32", "bfloat16"))
    yield case("strides", "bias-views", procedure=viewed("padded", "transposed", "strided"))
    yield case("stale-memory", "bias-poison-behind", procedure=viewed("guarded"), M=7, N=21, K=35)
    yield case("race", "bias-another", procedure=then_with(bias=normal_bias()))
    yield case("race", "bias-repeated-calls", procedure=repeatable)
