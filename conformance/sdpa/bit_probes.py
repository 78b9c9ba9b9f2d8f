"""Passing numbers through attention: the keys that hold them score alike, and all others far lower."""

import numpy as np

from goldref.conformance.sdpa.families import Sizes
from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.ops.experiments import BitProbe
from goldref.reference.formats import Array

_STARTS = (
    Sizes(Lq=8, Lk=192, D=16),
    Sizes(Lq=1, Lk=192, D=16),
    Sizes(Lq=64, Lk=192, D=64, Hq=1, Hkv=1),
    Sizes(B=2, Hq=4, Lq=4, Lk=4, D=128),
    Sizes(Lq=4, Lk=4, D=256),
    Sizes(Lq=4, Lk=4, D=512),
    Sizes(Lq=2, Lk=4096, D=16, Hq=1, Hkv=1),
)


def through_v(draw: Draw, s: Sizes, terms: Array) -> Call:
    live = terms != 0
    # A power of two of them, so that the mean is exact.
    live[len(live) - (1 << (int(live.sum()) - 1).bit_length()) + live.sum() :] = True
    q, k = np.zeros(s.q), np.zeros(s.k)
    q[..., 0], k[..., 0] = 32, np.where(live, 0, -32)
    arrays = {"q": q, "k": k, "v": np.broadcast_to(terms[:, None], s.v)}
    return Call(draw.dtype, {name: draw.cast(x) for name, x in arrays.items()}, {"scale": 1.0})


BIT_PROBES = (BitProbe("v", _STARTS, "Lk", through_v),)
