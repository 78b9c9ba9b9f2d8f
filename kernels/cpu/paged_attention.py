"""Paged attention: each sequence's pages are gathered, and go through the flash kernel."""

from itertools import pairwise

import numpy as np

from goldref.kernels.cpu.matmul import Array, load
from goldref.kernels.cpu.sdpa import sdpa
from goldref.kernels.shapes import paged_shape


def paged_attention(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    block_table: Array,
    seq_lens: Array,
    cu_seqlens_q: Array,
    *,
    scale: float,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    k_scale: float | None = None,
    v_scale: float | None = None,
    return_lse: bool = False,
) -> Array | tuple[Array, Array]:
    """Attention for q [T, Hq, D] over caches [pages, P, Hkv, D], with everything in float32 until the output.

    The scales of FP8 caches are folded into the scores and the output. The log-sum-exp is [T, Hq].
    """
    s = paged_shape(q, k_cache, v_cache, block_table, seq_lens, cu_seqlens_q, sinks=sinks)
    k_scale, v_scale = (1.0 if x is None else x for x in (k_scale, v_scale))
    out = np.empty((s.tokens, s.query_heads, s.value_dim), q.dtype)
    lse = np.empty(out.shape[:-1], np.float32)
    for pages, length, (start, stop) in zip(block_table, seq_lens, pairwise(cu_seqlens_q), strict=True):
        if start == stop:
            continue
        page, slot = np.divmod(np.arange(length), s.page_size)
        arrays = (q[start:stop], k_cache[pages[page], slot], v_cache[pages[page], slot])
        queries, keys, values = (load(x).swapaxes(0, 1)[None] for x in arrays)
        mean, log = sdpa(
            queries,
            keys,
            values,
            scale=scale * k_scale,
            causal=causal,
            window=window,
            softcap=softcap,
            sinks=sinks,
            return_lse=True,
        )
        out[start:stop], lse[start:stop] = mean[0].swapaxes(0, 1) * np.float32(v_scale), log[0].T
    return (out, lse) if return_lse else out
