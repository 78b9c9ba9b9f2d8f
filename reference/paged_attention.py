"""Attention over a paged cache: `sdpa` on each sequence of a ragged batch.

B sequences, T queries in all, Hq query heads, Hkv key and value heads, P slots in a page, D head dim, Dv value dim.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from goldref.reference import sdpa
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array, widen
from goldref.reference.precision import Role, Site

#: Values from an FP8 cache, once they have been multiplied by their scale.
VALUE = Site("value", Role.ACTIVATION)
SITES = (*sdpa.SITES, VALUE)


def gathered(cache: Array, pages: Array, length: int) -> Array:
    """[length, Hkv, width]: the slots of one sequence, which has these `pages`."""
    return cache[pages[: -(-length // cache.shape[1])]].reshape(-1, *cache.shape[2:])[:length]


def sequences(
    seq_lens: Array,
    cu_seqlens_q: Array,
    *,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    alignment: str = "bottom-right",
    causality: str = "optional",
    shifts: Sequence[int] = (),
) -> Iterator[tuple[int, slice, Array]]:
    """Each sequence that has queries: its number, its rows of q, and which of its keys each of them sees.

    Where a call is part of a larger one, `shifts` moves each sequence's band to where it lies in that.
    """
    causal = causal or causality != "optional"
    for number, (start, stop) in enumerate(pairwise(cu_seqlens_q.tolist())):
        if stop > start:
            keys, shift = int(seq_lens[number]), shifts[number] if shifts else 0
            left, right = window or (2**40, 2**40)
            band = (left - shift, (min(right, 0) if causal else right) + shift)
            yield number, slice(start, stop), sdpa.visible_keys(stop - start, keys, window=band, alignment=alignment)


def paged_attention(
    ar: Arithmetic,
    q: Array,
    k_cache: Array,
    v_cache: Array,
    block_table: Array,
    seq_lens: Array,
    cu_seqlens_q: Array,
    *,
    scale: float,
    softcap: float | None = None,
    sinks: Array | None = None,
    k_scale: float | None = None,
    v_scale: float | None = None,
    return_lse: bool = False,
    form: str = sdpa.FORMS[0],
    heads: str = "grouped",
    values: str = "separate",
    **masking: Any,
) -> Array | tuple[Array, ...]:
    """Sequence b attends to cache[block_table[b, t // P], t % P] for t < seq_lens[b], aligned at the bottom right.

    Args:
        q: [T, Hq, D]. Sequence b has the rows from cu_seqlens_q[b] to cu_seqlens_q[b + 1].
        k_cache: [pages, P, Hkv, D].
        v_cache: [pages, P, Hkv, Dv].
        k_scale, v_scale: Multiply the caches, which are then FP8.
        return_lse: Also return the log-sum-exp, [T, Hq].
        heads, values: Conventions. Values that are not "separate" are the first Dv channels of the keys.
        **masking: `causal`, `window` and the other keywords of `sequences`.
    """
    if values != "separate":
        v_cache = k_cache[..., : v_cache.shape[-1]]
    options: dict[str, Any] = {"scale": scale, "softcap": softcap, "sinks": sinks, "form": form, "heads": heads}
    results = []
    for number, rows, visible in sequences(seq_lens, cu_seqlens_q, **masking):
        k, v = (widen(gathered(cache, block_table[number], visible.shape[1])) for cache in (k_cache, v_cache))
        if not len(k):  # One hidden key stands in for none.
            k, v, visible = np.zeros((1, *k.shape[1:])), np.zeros((1, *v.shape[1:])), np.zeros((1, 1), bool)
        # Pages that have left the window are handed back, and may hold anything. A weight of 0 times NaN is NaN.
        v[~visible.any(axis=0)] = 0
        k, v = _dequantised(ar, k, k_scale, sdpa.KEY), _dequantised(ar, v, v_scale, VALUE)
        dense = (x.swapaxes(0, 1)[None] for x in (q[rows], k, v))
        result = sdpa.sdpa(ar, *dense, mask=visible, return_lse=return_lse, **options)
        results.append([x[0].swapaxes(0, 1) for x in (result if return_lse else (result,))])
    outputs = tuple(map(np.concatenate, zip(*results, strict=True)))
    return outputs if return_lse else outputs[0]


def _dequantised(ar: Arithmetic, x: Array, scale: float | None, site: Site) -> Array:
    """A kernel may round the product to the input dtype, or else fold the scale into the scores or the output."""
    return x if scale is None else ar.store(site, ar.lift(x) * ar.constant(scale, sdpa.SCALE))
