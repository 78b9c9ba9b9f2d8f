"""Each op in plain, untiled NumPy, for `goldref bench` to time beside the kernels.

BLAS has no half types, so all of them compute in float32. An option that is never timed is not in the signature.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from goldref.kernels.cpu.matmul import Array, load


def _softmax(x: Array) -> Array:
    odds = np.exp(x - x.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def matmul(a: Array, b: Array) -> Array:
    return (load(a) @ load(b)).astype(a.dtype, copy=False)


def sdpa(q: Array, k: Array, v: Array, *, scale: float) -> Array:
    keys, values = (np.repeat(load(x), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    return (_softmax(scale * load(q) @ keys.mT) @ values).astype(q.dtype)


def paged_attention(
    q: Array, k_cache: Array, v_cache: Array, block_table: Array, seq_lens: Array, cu_seqlens_q: Array, *, scale: float
) -> Array:
    outputs = []
    for queries, pages, length in zip(np.split(q, cu_seqlens_q[1:-1]), block_table, seq_lens, strict=True):
        k, v = (x[pages].reshape(-1, *x.shape[2:])[:length] for x in (k_cache, v_cache))
        outputs.append(sdpa(*(x.swapaxes(0, 1)[None] for x in (queries, k, v)), scale=scale)[0].swapaxes(0, 1))
    return np.concatenate(outputs)


def delta_rule(
    q: Array, k: Array, v: Array, g: Array, beta: Array, *, scale: float, l2norm: bool = False
) -> tuple[Array, Array]:
    queries, keys = (np.repeat(load(x), v.shape[2] // x.shape[2], axis=2) for x in (q, k))
    if l2norm:
        queries, keys = (x / np.sqrt(np.square(x).sum(axis=-1, keepdims=True) + 1e-6) for x in (queries, keys))
    values, out = load(v), np.empty_like(v)
    state = np.zeros((len(v), v.shape[2], k.shape[3], v.shape[3]), np.float32)
    for t in range(v.shape[1]):
        key = keys[:, t, :, None]
        state *= np.exp(g[:, t]).reshape(*state.shape[:2], -1, 1)
        state += key.mT * (beta[:, t, :, None, None] * (values[:, t, :, None] - key @ state))
        out[:, t] = scale * (queries[:, t, :, None] @ state)[:, :, 0]
    return out, state


def moe(x: Array, router_logits: Array, w_gate: Array, w_up: Array, w_down: Array, *, top_k: int) -> Array:
    chosen = np.argpartition(-router_logits, top_k - 1, axis=-1)[:, :top_k]
    weights = _softmax(np.take_along_axis(router_logits, chosen, axis=-1))
    out = np.zeros(x.shape, np.float32)
    for expert, matrices in enumerate(zip(w_gate, w_up, w_down, strict=True)):
        gate, up, down = (load(w).T for w in matrices)
        tokens, ranks = np.nonzero(chosen == expert)
        rows = load(x[tokens])
        gates = rows @ gate
        out[tokens] += weights[tokens, ranks, None] * (gates / (1 + np.exp(-gates)) * (rows @ up) @ down)
    return out.astype(x.dtype)


def polar_express(x: Array, *, coefficients: Sequence[Sequence[float]], norm_scale: float, eps: float) -> Array:
    iterate = load(x)
    iterate = iterate / (norm_scale * np.linalg.matrix_norm(iterate, keepdims=True) + eps)
    for a, b, c in coefficients:
        gram = iterate @ iterate.mT
        iterate = a * iterate + (b * gram + c * gram @ gram) @ iterate
    return iterate.astype(x.dtype)


def scaled_matmul(
    a: Array, b: Array, a_scale: Array, b_scale: Array, *, block: tuple[int, int, int], out_dtype: str
) -> Array:
    left, right = (
        load(x) * load(scale).repeat(down, 0).repeat(across, 1)[: len(x), : x.shape[1]]
        for x, scale, (down, across) in ((a, a_scale, block[:2]), (b, b_scale, block[1:]))
    )
    return (left @ right).astype(out_dtype)


BASELINES: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (matmul, sdpa, paged_attention, delta_rule, moe, polar_express, scaled_matmul)
} | {"kda": delta_rule}
