"""Attention in NumPy, in FlashAttention's order of operations, and variants with one more fault each."""

import numpy as np


def _attend(q, k, v, scale, hide=lambda scores: scores):
    """exp2(fma(s, c, -max * c)), with the maximum taken before scaling."""
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], axis=1).astype(np.float64) for x in (k, v))
    c = np.float32(scale * np.log2(np.e))
    scores = hide((q.astype(np.float64) @ k.mT).astype(np.float32))
    # The last tile is filled up with a key that is masked, and so before scaling too.
    scores = np.concatenate([scores, np.full_like(scores[..., :1], -np.inf)], axis=-1)
    peak = scores.max(axis=-1, keepdims=True)
    shift = np.where(np.isneginf(peak), 0, peak * c)
    weights = np.exp2((scores.astype(np.float64) * float(c) - shift).astype(np.float32))
    total = weights.sum(axis=-1, keepdims=True)
    return ((weights[..., :-1] @ v) / np.where(total == 0, 1, total)).astype(q.dtype)


def _is_past(q, k):
    return np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2], dtype=bool)


def flash(q, k, v, *, scale, causal=False):
    return _attend(q, k, v, scale, lambda scores: np.where(_is_past(q, k) | (not causal), scores, -np.inf))


def flash_doubled(q, k, v, *, scale, causal=False):
    return 2 * flash(q, k, v, scale=scale, causal=causal)


def flash_with_an_added_causal_mask(q, k, v, *, scale, causal=False):
    """A large enough score shows through it."""
    return _attend(q, k, v, scale, lambda scores: scores + np.float32(-1e9) * ~(_is_past(q, k) | (not causal)))


def flash_with_a_scaled_mask(q, k, v, *, scale, mask=None):
    """Divided by the scale, the lowest number overflows, and an empty row is then taken for an error."""
    out = _attend(q, k, v, scale, lambda scores: scores + mask / np.float32(scale))
    return out * (np.nan if np.isneginf(mask / np.float32(scale))[np.isfinite(mask)].any() else 1)


def torch_style(q, k, v, attn_mask=None, is_causal=False, *, scale):
    """Its causal mask starts at the top left."""
    is_seen = np.tri(q.shape[2], k.shape[2], dtype=bool) | (not is_causal)
    if attn_mask is not None and attn_mask.dtype != bool:
        raise NotImplementedError("an additive mask")
    is_seen = is_seen & (True if attn_mask is None else attn_mask)
    return _attend(q, k, v, scale, lambda scores: np.where(is_seen, scores, -np.inf))
