"""Passing numbers through matmul: one operand holds them, and the other is all ones."""

import numpy as np

from goldref.conformance.matmul.families import Sizes
from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.ops.experiments import BitProbe
from goldref.reference.formats import Array

_STARTS = (
    Sizes(M=8, N=16, K=192),
    Sizes(M=1, N=16, K=192),
    Sizes(M=5, N=1, K=3),
    Sizes(M=128, N=128, K=256),
    Sizes(M=4, N=16, K=192, a_batch=(2, 3), b_batch=(2, 3)),
    Sizes(M=4, N=16, K=192, a_batch=(3,), b_batch=(1,)),
    Sizes(M=2, N=16, K=192, a_batch=(16,), b_batch=(16,)),
    Sizes(M=1024, N=16, K=16),
    Sizes(M=8, N=1024, K=16),
    Sizes(M=8, N=16, K=4096),
)


def _through_a(draw: Draw, s: Sizes, terms: Array) -> Call:
    return Call(draw.dtype, {"a": draw.cast(np.broadcast_to(terms, s.a)), "b": draw.cast(np.ones(s.b))})


def _through_b(draw: Draw, s: Sizes, terms: Array) -> Call:
    return Call(draw.dtype, {"a": draw.cast(np.ones(s.a)), "b": draw.cast(np.broadcast_to(terms[:, None], s.b))})


BIT_PROBES = (BitProbe("a", _STARTS, "K", _through_a), BitProbe("b", _STARTS, "K", _through_b))
