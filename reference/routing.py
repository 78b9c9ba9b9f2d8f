"""Which experts each token goes to. A choice is not a number, so it is made in float64 under every arithmetic.

T tokens, E experts, G groups.
"""

import numpy as np

from goldref.reference.formats import Array, widen

#: Among so many preferences, taking the best for up to so few times is faster than sorting.
_MANY, _FEW = 4096, 16


def top_experts(preferences: Array, top_k: int) -> Array:
    """[T, top_k]: the experts preferred most. Among equals any choice is right; this one takes the first."""
    if preferences.size >= _MANY and top_k <= min(_FEW, preferences.shape[-1] / 2):
        left, rows, chosen = widen(preferences), np.arange(len(preferences)), []
        for _ in range(top_k):
            chosen.append(best := left.argmax(axis=-1))
            if not (left[rows, best] > -np.inf).all():  # A NaN comes last, and no expert twice.
                break
            left[rows, best] = -np.inf
        else:
            return np.stack(chosen, axis=-1)
    return np.argsort(-preferences, axis=-1, kind="stable")[:, :top_k]


def preferences_of(router_logits: Array, scoring: str, selection_bias: Array | None) -> Array:
    """[T, E]: each expert's score plus its bias."""
    logits = widen(router_logits)
    if scoring == "sigmoid":
        scores = np.exp(-np.logaddexp(0, -logits))
    else:
        scores = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
    return scores if selection_bias is None else scores + widen(selection_bias)


def group_preferences(preferences: Array, count: int) -> Array:
    """[T, G]: the sum of the two best in each of `count` runs of neighbouring experts."""
    return np.sort(preferences.reshape(len(preferences), count, -1), axis=-1)[..., -2:].sum(axis=-1)


def within_groups(preferences: Array, count: int, kept: Array) -> Array:
    """`preferences` with every expert ruled out that is in none of its token's `kept` groups."""
    group = np.arange(preferences.shape[-1]) // (preferences.shape[-1] // count)
    return np.where((group[:, None] == kept[:, None, :]).any(axis=-1), preferences, -np.inf)


def ranks_by_logits(scoring: str, selection_bias: Array | None, groups: tuple[int, int] | None) -> bool:
    """Whether a kernel can rank the logits themselves, which no rounding disturbs."""
    return scoring == "softmax" and selection_bias is None and groups is None


def choose_experts(
    router_logits: Array, top_k: int, scoring: str, selection_bias: Array | None, groups: tuple[int, int] | None
) -> Array:
    """[T, top_k], from the best `groups[1]` of `groups[0]` groups if there are any."""
    if ranks_by_logits(scoring, selection_bias, groups):
        return top_experts(router_logits, top_k)
    preferences = preferences_of(router_logits, scoring, selection_bias)
    if groups is not None:
        count, kept = groups
        preferences = within_groups(preferences, count, top_experts(group_preferences(preferences, count), kept))
    return top_experts(preferences, top_k)
