"""Among equal logits any choice of distinct experts is right, so the reference follows the kernel's, token by token."""

import math
from itertools import combinations

import numpy as np

from goldref.errors import UsageError
from goldref.judge.call import Call
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array
from goldref.reference.moe import moe, top_experts

_MOST_CHOICES = 20_000


def nearest_valid_experts(call: Call, out: Array) -> Array | None:
    """[T, top_k]: the valid choice whose exact output is nearest to `out`. None if no token has a choice."""
    logits, top_k = call["router_logits"], call["top_k"]
    experts = top_experts(logits, top_k)
    threshold = np.take_along_axis(logits, experts[:, -1:], axis=-1)
    tokens = np.flatnonzero((logits >= threshold).sum(axis=-1) > top_k)
    if not tokens.size:
        return None

    choices = [_valid_choices(logits[token], threshold[token], top_k) for token in tokens]
    owners = np.repeat(tokens, [len(choice) for choice in choices])
    candidates = np.concatenate(choices)
    every_choice = call.with_(x=call["x"][owners], router_logits=logits[owners])
    with np.errstate(all="ignore"):
        exact = moe(Arithmetic(), *every_choice.arrays.values(), **call.options, experts=candidates)
        distances = np.linalg.norm(exact - out[owners], axis=-1)
    for token in tokens:
        own = owners == token
        experts[token] = candidates[own][np.argmin(distances[own])]
    return experts


def _valid_choices(logits: Array, threshold: Array, top_k: int) -> Array:
    certain, tied = np.flatnonzero(logits > threshold), np.flatnonzero(logits == threshold)
    places = top_k - len(certain)
    if math.comb(len(tied), places) > _MOST_CHOICES:
        raise UsageError(f"{len(tied)} experts tie for {places} places, too many choices to try; break the tie.")
    return np.array([[*certain, *chosen] for chosen in combinations(tied, places)])
