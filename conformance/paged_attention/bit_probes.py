"""Passing numbers through paged attention, as through sdpa."""

from functools import partial

from goldref.conformance.paged_attention import lengths
from goldref.conformance.paged_attention.families import Batch
from goldref.conformance.paged_attention.lengths import Sizes
from goldref.conformance.sdpa import bit_probes as dense
from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.ops.experiments import BitProbe
from goldref.reference.formats import Array

_STARTS = (
    Sizes(B=1, Lq=8, Lk=192, D=16),
    Sizes(B=1, Lq=1, Lk=192, D=16),
    Sizes(B=2, Hq=4, Lq=4, Lk=4, D=128),
    Sizes(B=1, Hq=1, Hkv=1, Lq=1, Lk=4096, D=16),
)


def _through_v(draw: Draw, s: Sizes, terms: Array) -> Call:
    return Batch(partial(dense.through_v, terms=terms), lengths.uniform)(draw, s)


BIT_PROBES = (BitProbe("v_cache", _STARTS, "Lk", _through_v),)
