"""Among equal scores any choice of distinct experts is right, so the reference follows the kernel's, token by token."""

import math
from itertools import combinations
from typing import Any

import numpy as np

from goldref.judge.constants import MOST_TIE_CHOICES, TIE_BLUR
from goldref.judge.verdict import UnsupportedError
from goldref.ops.call import Call
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array, widen
from goldref.reference.moe import moe, routing_weights
from goldref.reference.routing import (
    choose_experts,
    group_preferences,
    preferences_of,
    ranks_by_logits,
    top_experts,
    within_groups,
)


@np.errstate(all="ignore")
def nearest_valid_experts(call: Call, out: Array) -> Array | None:
    """[T, top_k]: the valid choice whose exact output is nearest to `out`. None if no token has a choice."""
    logits, top_k = call["router_logits"], call["top_k"]
    scoring = call.options.get("scoring", "softmax")
    bias, groups = call.options.get("selection_bias"), call.options.get("groups")
    if ranks_by_logits(scoring, bias, groups):
        preferences, blurs = widen(logits), np.zeros((len(logits), 1))
    else:
        scores, shifts = preferences_of(logits, scoring, None), 0.0 if bias is None else widen(bias)
        preferences, blurs = scores + shifts, TIE_BLUR * Arithmetic().peak(scores + np.abs(shifts))

    tokens = np.flatnonzero(_has_choice(preferences, blurs, top_k, groups))
    if not tokens.size:
        return None
    choices = [_valid_experts(preferences[token], blurs[token], top_k, groups) for token in tokens]
    owners = np.repeat(tokens, [len(choice) for choice in choices])
    candidates = np.concatenate(choices)
    ar, routing = Arithmetic(), (scoring, call.options.get("renormalize", True))
    weights = [routing_weights(ar, logits[[x]], y, *routing) for x, y in zip(tokens, choices, strict=True)]
    every_choice = {"x": call["x"][owners], "topk_ids": candidates, "topk_weights": np.concatenate(weights)}
    keywords: dict[str, Any] = {**call.arrays, **call.options, **every_choice}
    distances = np.linalg.norm(moe(ar, **keywords) - out[owners], axis=-1)
    experts = choose_experts(logits, top_k, scoring, bias, groups)
    for token in tokens:
        own = owners == token
        experts[token] = candidates[own][np.argmin(distances[own])]
    return experts


def _descending(preferences: Array) -> Array:
    """A NaN comes last, as it does in `top_experts`."""
    return -np.sort(-preferences)


def _has_choice(preferences: Array, blurs: Array, top_k: int, groups: tuple[int, int] | None) -> Array:
    if groups is None:
        ranked = _descending(preferences)
        return np.asarray((ranked[:, top_k : top_k + 1] >= ranked[:, top_k - 1 : top_k] - blurs).any(axis=-1))
    count, kept = groups
    by_group = group_preferences(preferences, count)
    allowed = within_groups(preferences, count, top_experts(by_group, kept))
    return _has_choice(by_group, 2 * blurs, kept, None) | _has_choice(allowed, blurs, top_k, None)


def _valid_experts(preferences: Array, blur: Array, top_k: int, groups: tuple[int, int] | None) -> Array:
    if groups is None:
        return _valid_choices(preferences, blur, top_k)
    count, kept = groups
    group_choices = _valid_choices(group_preferences(preferences[None], count)[0], 2 * blur, kept)
    allowed = within_groups(preferences, count, group_choices)
    return np.unique(np.sort(np.concatenate([_valid_choices(x, blur, top_k) for x in allowed])), axis=0)


def _valid_choices(preferences: Array, blur: Array, wanted: int) -> Array:
    threshold = _descending(preferences)[wanted - 1]
    is_certain = preferences > threshold + blur
    certain, tied = np.flatnonzero(is_certain), np.flatnonzero(~is_certain & (preferences >= threshold - blur))
    places = wanted - len(certain)
    if math.comb(len(tied), places) > MOST_TIE_CHOICES:
        raise UnsupportedError(f"{len(tied)} experts tie for {places} places, too many choices to try")
    chosen = np.array(list(combinations(tied.tolist(), places)), np.intp)
    return np.column_stack([np.tile(certain, (len(chosen), 1)), chosen])
