"""Passing numbers through the iteration: it divides by 1, and its one step is the identity."""

import numpy as np

from goldref.conformance.polar_express.families import Sizes
from goldref.judge.call import Call
from goldref.judge.draw import Draw
from goldref.judge.experiments import Channel
from goldref.reference.formats import Array


def _through_x(draw: Draw, s: Sizes, terms: Array) -> Call:
    options = {"coefficients": [(1.0, 0.0, 0.0)], "norm_scale": 0.0, "eps": 1.0}
    return Call(draw.dtype, {"x": draw.cast(np.full(s.x, terms[0]))}, options)


CHANNELS = (Channel("x", (Sizes(M=4, N=8, steps=1), Sizes(M=64, N=64, steps=1)), None, _through_x),)
