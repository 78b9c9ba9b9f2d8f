"""Flash attention: an online softmax over tiles of keys."""

import numpy as np

from goldref.kernels.cpu.matmul import Array, load, long_tiles
from goldref.kernels.shapes import sdpa_shape


def sdpa(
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
) -> Array | tuple[Array, Array]:
    """softmax(scale * q.k) @ v, with everything in float32 until the output.

    q is [B, Hq, Lq, D], k [B, Hkv, Lk, D] and v [B, Hkv, Lk, Dv]. The log-sum-exp is [B, Hq, Lq].
    """
    s = sdpa_shape(q, k, v)
    # Query heads that share a key head get an axis of their own, along which k and v broadcast.
    heads = (s.batch, s.key_heads, s.query_heads // s.key_heads)
    q, k, v = q.reshape(*heads, s.queries, s.head_dim), k[:, :, None], v[:, :, None]
    if mask is not None:
        mask = np.broadcast_to(mask, (s.batch, s.query_heads, s.queries, s.keys))
    left, right = (np.inf, np.inf) if window is None else window
    right = min(right, 0) if causal else right
    key_places, query_places = np.arange(s.keys), np.arange(s.queries) + s.keys - s.queries

    out = np.empty((*heads, s.queries, s.value_dim), q.dtype)
    lse = np.empty(out.shape[:-1], np.float32)
    for rows in long_tiles(s.queries, across=s.keys):
        queries = load(q[..., rows, :])
        # A sink is a key that was seen first and whose value is zero.
        peak = np.full((*queries.shape[:-1], 1), -np.inf, np.float32)
        total = np.zeros_like(peak)
        if sinks is not None:
            peak[...], total[...] = sinks.reshape(*heads[1:], 1, 1), 1
        weighted = np.zeros((*queries.shape[:-1], s.value_dim), np.float32)

        for columns in long_tiles(s.keys, across=s.queries):
            distance = key_places[columns] - query_places[rows, None]
            visible = (-left <= distance) & (distance <= right)
            if not visible.any():
                continue
            scores = queries @ load(k[..., columns, :]).mT * np.float32(scale)
            if softcap is not None:
                scores = np.float32(softcap) * np.tanh(scores / np.float32(softcap))
            if mask is not None:
                tile = mask[..., rows, columns].reshape(scores.shape)
                scores = np.where(tile, scores, -np.inf) if mask.dtype == bool else scores + load(tile)
            scores = np.where(visible, scores, -np.inf)

            new_peak = np.maximum(peak, scores.max(axis=-1, keepdims=True))
            # A row that has seen no key yet would compute -inf - -inf.
            shift = np.where(new_peak == -np.inf, 0, new_peak)
            weights, rescale = np.exp(scores - shift), np.exp(peak - shift)
            total = total * rescale + weights.sum(axis=-1, keepdims=True)
            weighted = weighted * rescale + weights @ load(v[..., columns, :])
            peak = new_peak
        out[..., rows, :] = weighted / np.where(total == 0, 1, total)
        lse[..., rows] = (peak + np.log(np.where(total == 0, 1, total)))[..., 0]
    result = out.reshape(s.batch, s.query_heads, s.queries, s.value_dim)
    return (result, lse.reshape(result.shape[:-1])) if return_lse else result
