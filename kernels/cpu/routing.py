"""Choosing and weighing each token's experts, in float32."""

import numpy as np

from goldref.kernels.cpu.matmul import Array, load

_FEW_EXPERTS = 8


def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.maximum(small, x >= 0) / (1 + small)


def route(
    router_logits: Array,
    top_k: int,
    renormalize: bool,
    scoring: str,
    selection_bias: Array | None,
    groups: tuple[int, int] | None,
) -> tuple[Array, Array]:
    """The experts and their weights, both [T, top_k]."""
    logits = load(router_logits)
    if logits.shape[-1] <= _FEW_EXPERTS:  # NumPy starts a loop for each row, so short ones go faster by columns.
        logits = np.asfortranarray(logits)
    if scoring == "sigmoid":
        odds, total = sigmoid(logits), np.float32(1)
    elif scoring == "softmax":
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        total = odds.sum(axis=-1, keepdims=True)
    else:
        raise ValueError(f"scoring is {scoring!r}; choose from softmax, sigmoid")

    preferences = logits
    if selection_bias is not None or groups is not None:
        preferences = odds / total + (0 if selection_bias is None else load(selection_bias))
    if groups is not None:
        preferences = _keep_best_groups(preferences, top_k, *groups)
    chosen = _best(preferences, top_k)
    weights = np.take_along_axis(odds, chosen, axis=-1)
    return chosen, weights / (weights.sum(axis=-1, keepdims=True) if renormalize else total)


def _best(preferences: Array, count: int) -> Array:
    if count == 1 and not np.isnan(preferences).any():
        return preferences.argmax(axis=-1, keepdims=True)
    return np.argsort(-preferences, axis=-1, kind="stable")[:, :count]


def _keep_best_groups(preferences: Array, top_k: int, count: int, kept: int) -> Array:
    tokens, experts = preferences.shape
    if not 1 <= kept <= count or experts % count or kept * experts // count < top_k:
        raise ValueError(f"groups = {(count, kept)} must split the {experts} experts evenly, and keep {top_k} or more")
    grouped = preferences.reshape(tokens, count, experts // count)
    dropped = _best(np.sort(grouped, axis=-1)[..., -2:].sum(axis=-1), count)[:, kept:]
    np.put_along_axis(grouped, dropped[..., None], -np.inf, axis=1)
    return grouped.reshape(tokens, experts)
