"""Passing numbers through the iteration: it divides by a power of two, and its one step is the identity."""

import numpy as np

from goldref.conformance.polar_express.families import Sizes
from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.ops.experiments import BitProbe
from goldref.reference.formats import Array


def _through_x(draw: Draw, s: Sizes, terms: Array) -> Call:
    # Near the number itself, or else its fourth power would overflow long before it does.
    eps = 2.0 ** float(np.clip(np.floor(np.log2(terms[0])), -120, 120))
    options = {"coefficients": [(1.0, 0.0, 0.0)], "norm_scale": 0.0, "eps": eps}
    return Call(draw.dtype, {"x": draw.cast(np.full(s.x, terms[0]))}, options)


BIT_PROBES = (BitProbe("x", (Sizes(M=4, N=8, steps=1), Sizes(M=64, N=64, steps=1)), None, _through_x),)
