"""Passing numbers through the delta rule: the first token writes to one key, and every token reads it."""

from functools import partial

import numpy as np

from goldref.conformance.delta_rule.families import Sizes, normal
from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.ops.experiments import BitProbe
from goldref.reference.formats import Array

_STARTS = (Sizes(T=8), Sizes(T=1), Sizes(T=64, Hk=1, Hv=1, K=64, V=64))


def _through(name: str, draw: Draw, s: Sizes, terms: Array) -> Call:
    key, beta = np.zeros(s.k), np.zeros(s.g)
    key[..., 0] = beta[:, 0] = 1
    arrays = {"q": key, "k": key, "v": np.ones(s.v), "g": np.zeros(s.g), "beta": beta}
    return normal(draw, s).with_(**arrays | {name: arrays[name] * terms[0]}, scale=1.0)


BIT_PROBES = tuple(BitProbe(name, _STARTS, None, partial(_through, name)) for name in "qv")
