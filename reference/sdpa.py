"""Scaled dot-product attention.

B batch, Hq query heads, Hkv key and value heads, Lq queries, Lk keys, D head dim, Dv value dim.
"""

import math

import numpy as np

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array, widen
from goldref.reference.heads import share_heads
from goldref.reference.precision import OUTPUT, Role, Site

SCALE = Site("scale", Role.SCALAR)
QUERY = Site("query", Role.ACTIVATION)
KEY = Site("key", Role.ACTIVATION)
SCORES = Site("scores", Role.WORKING)
EXPONENT = Site("exponent", Role.WORKING)
PROBABILITIES = Site("probabilities", Role.ACTIVATION)
WEIGHTED_SUM = Site("weighted_sum", Role.WORKING)
LSE = Site("lse", Role.WORKING)
SITES = (SCALE, QUERY, KEY, SCORES, EXPONENT, PROBABILITIES, WEIGHTED_SUM, LSE, OUTPUT)

#: "normalised" scales the scores and subtracts their log-sum-exp; "flash" scales q and divides last; "split-scale"
#: gives the root of the scale to both q and k.
FORMS = ("normalised", "flash", "split-scale")
#: A GPU's fast logarithm is off by up to this much however near zero its result is.
_FAST_LOG_ERROR = 2.0**-22


def visible_keys(
    queries: int,
    keys: int,
    *,
    causal: bool = False,
    mask: Array | None = None,
    window: tuple[int, int] | None = None,
    alignment: str = "bottom-right",
) -> Array:
    """Which keys each query attends to; broadcasts to [B, Hq, Lq, Lk]."""
    offset = keys - queries if alignment == "bottom-right" else 0
    key, query = np.arange(keys), np.arange(queries)[:, None] + offset
    visible = np.ones((queries, keys), bool)
    if causal:
        visible &= key <= query
    if window is not None:
        distance = key - query
        visible &= (-window[0] <= distance) & (distance <= window[1])
    if mask is not None:
        visible = visible & (mask if mask.dtype == bool else widen(mask) != -np.inf)
    return visible


def sdpa(
    ar: Arithmetic,
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float,
    causal: bool = False,
    mask: Array | None = None,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    return_lse: bool = False,
    form: str = FORMS[0],
    alignment: str = "bottom-right",
    heads: str = "grouped",
    empty_rows: str = "zeros",
) -> Array | tuple[Array, Array]:
    """softmax(softcap * tanh(scale * q.k / softcap) + mask) @ v.

    Args:
        q: [B, Hq, Lq, D].
        k: [B, Hkv, Lk, D].
        v: [B, Hkv, Lk, Dv].
        causal: Keep keys with d <= 0, where d = j - (i + Lk - Lq).
        mask: Broadcasts to the scores; boolean (true attends) or additive.
        window: (left, right) keeps -left <= d <= right.
        sinks: [Hq]; one more logit a head, unscaled and uncapped, that joins only the denominator.
        return_lse: Also return [B, Hq, Lq]: the natural log of that denominator, or minus infinity if it has no term.
        alignment, heads, empty_rows: Conventions; the defaults are canonical.
    """
    visible = visible_keys(q.shape[2], k.shape[2], causal=causal, mask=mask, window=window, alignment=alignment)
    q, k, v = ar.lift(q), *(share_heads(ar.lift(x), q.shape[1], heads) for x in (k, v))

    scores = _scaled_products(ar, q, k, scale, form)
    if softcap is not None:
        cap = ar.constant(softcap)
        scores = ar.store(SCORES, cap * ar.tanh(ar.store(EXPONENT, scores / cap)))
    if mask is not None and mask.dtype != bool:
        scores = ar.store(SCORES, scores + ar.lift(mask))
    is_whole = visible.all()
    empty = np.False_ if is_whole else ~visible.any(axis=-1, keepdims=True)
    if not is_whole:
        # Equal scores keep an empty row's arithmetic finite, and give the mean of V where that is the convention.
        scores = np.where(visible, scores, ar.lift(np.where(empty, 0.0, -np.inf)))

    logits = scores
    if sinks is not None:
        sink_column = np.broadcast_to(ar.store(SCORES, ar.lift(sinks))[:, None, None], (*scores.shape[:-1], 1))
        logits = np.concatenate([scores, sink_column], axis=-1)
    peak = ar.peak(logits)
    weights = ar.exp(ar.store(EXPONENT, logits - peak))
    total = ar.sum(weights)

    if form == "normalised":
        log_sum_exp = ar.store(SCORES, peak + ar.log(total))
        out = ar.matmul(ar.store(PROBABILITIES, ar.exp(ar.store(EXPONENT, scores - log_sum_exp))), v)
    else:
        out = ar.store(WEIGHTED_SUM, ar.matmul(ar.store(PROBABILITIES, weights[..., : v.shape[2]]), v)) / total
    # The mean comes of a finite stand-in for minus infinity, and a sink outweighs any number of those.
    if empty.any() and not (empty_rows == "mean" and sinks is None):
        out = np.where(empty, ar.lift(0), out)
    out = ar.store(OUTPUT, out)
    if not return_lse:
        return out
    lse = np.where(empty, ar.lift(-np.inf) if sinks is None else sink_column, _log_sum_exp(ar, peak, weights, form))
    return out, ar.store(LSE, lse[..., 0])


def _log_sum_exp(ar: Arithmetic, peak: Array, weights: Array, form: str) -> Array:
    if form == "split-scale":  # Some kernels add up the very weights that they multiply by V.
        total = ar.matmul(ar.store(PROBABILITIES, weights), ar.lift(np.ones((weights.shape[-1], 1))))
    else:
        total = ar.sum(weights)
    log = ar.approximate("fast log", ar.log(total), lambda: _FAST_LOG_ERROR)
    # A kernel that works in base 2 rounds the peak on the way there, and the sum on the way back.
    return ar.store(SCORES, ar.store(EXPONENT, peak) + log)


def _scaled_products(ar: Arithmetic, q: Array, k: Array, scale: float, form: str) -> Array:
    if form == "normalised":
        return ar.store(SCORES, ar.matmul(q, k.mT) * ar.constant(scale))
    if form == "split-scale" and scale > 0 and math.frexp(math.sqrt(scale))[0] != 0.5:
        root = ar.constant(math.sqrt(scale), SCALE)
        return ar.store(SCORES, ar.matmul(ar.store(QUERY, q * root), ar.store(KEY, k * root).mT))
    # A power of two scales k exactly. q is rounded regardless, since kernels that use exp2 fold log2(e) into it.
    return ar.store(SCORES, ar.matmul(ar.store(QUERY, q * ar.constant(scale, SCALE)), k.mT))
