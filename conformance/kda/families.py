"""Inputs for kda: the delta rule's, with a gate for each channel."""

from dataclasses import replace
from functools import cache, wraps

import numpy as np

from goldref.conformance.delta_rule import families as f
from goldref.ops.call import Call
from goldref.ops.case import Case, Family
from goldref.ops.draw import Draw


@cache
def by_channel(family: Family) -> Family:
    """Each gate of `family` times a factor near 1, which belongs partly to the channel and partly to the token."""

    @wraps(family)
    def with_channel_gates(draw: Draw, s: f.Sizes) -> Call:
        call = family(draw, s)
        factors = draw.uniform(s.Hv, s.K, low=0.25, high=1.75) * draw.uniform(*s.g, s.K, low=0.5, high=1.5)
        return call.with_(g=call.wide("g")[..., None] * factors)

    return with_channel_gates


def as_kda(case: Case) -> Case:
    return replace(case, op="kda", family=by_channel(case.family))


def graded_channels(draw: Draw, s: f.Sizes) -> Call:
    """Within one head, some channels forget at once and some hardly at all."""
    return f.normal(draw, s).with_(g=-draw.uniform(*s.g, s.K) * draw.powers_of_two(s.Hv, s.K, low=-10, high=4))


def one_fast_channel(draw: Draw, s: f.Sizes) -> Call:
    """A scale that the channels share, to keep exp in range, wipes out either this one or the rest."""
    return f.normal(draw, s).with_(g=-draw.uniform(*s.g, s.K) * np.where(np.arange(s.K) == s.K - 1, 64, 1e-3))


def spikes(draw: Draw, s: f.Sizes) -> Call:
    """A few gates in the thousands among weak ones, as Kimi Linear's checkpoint gives."""
    return f.normal(draw, s).with_(g=draw.with_outliers(-0.05 * draw.uniform(*s.g, s.K), 5e4))


def at_the_bound(draw: Draw, s: f.Sizes) -> Call:
    """Half of the channels stay near -5, where models bound the gate: exp(-cumsum(g)) lasts for 17 tokens."""
    return f.normal(draw, s).with_(g=-draw.uniform(*s.g, s.K, low=0.98) * np.where(np.arange(s.K) % 2, 0.01, 5))


def switched_channels(draw: Draw, s: f.Sizes) -> Call:
    """Half of the gates are exactly 0."""
    return f.normal(draw, s).with_(g=-draw.uniform(*s.g, s.K) * draw.integers(*s.g, s.K, low=0, high=1))
