"""The gated delta rule with a float32 state, a token or a chunk at a time."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from goldref.kernels.cpu.matmul import Array, load, tiles
from goldref.kernels.shapes import delta_rule_shape

#: Takes the state [Hv, K, V] and a tile's q, k, v, g and beta, each [Hv, tokens, ...]; returns its outputs and state.
Step = Callable[[Array, Array, Array, Array, Array, Array], tuple[Array, Array]]

_CHUNK = 64


def token(state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array) -> tuple[Array, Array]:
    state = state * np.exp(g).mT
    state = state + k.mT * (beta * (v - k @ state))
    return q @ state, state


def substitute(interactions: Array, updates: Array) -> Array:
    """In place: a token's update is what it would write alone, less what earlier updates already recall."""
    for i in range(1, updates.shape[1]):
        updates[:, i : i + 1] -= interactions[:, i : i + 1, :i] @ updates[:, :i]
    return updates


def _chunk(state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array) -> tuple[Array, Array]:
    size = q.shape[1]
    # Each pair of tokens sums the gates between them afresh. Subtracting two running sums would lose the weak gates
    # that follow a strong one.
    between = np.exp(np.cumsum(np.where(np.tri(size, k=-1, dtype=bool), g, 0), axis=1)) * np.tri(size, dtype=bool)
    since_start = np.exp(np.cumsum(g, axis=1))

    updates = substitute(beta * (k @ k.mT) * between, beta * (v - since_start * (k @ state)))
    out = since_start * (q @ state) + ((q @ k.mT) * between) @ updates
    return out, since_start[:, -1:] * state + (k * between[:, -1:].mT).mT @ updates


def with_step(step: Step, tile: int, *, kda: bool = False) -> Callable[..., tuple[Array, Array]]:
    def delta_rule(
        q: Array,
        k: Array,
        v: Array,
        g: Array,
        beta: Array,
        *,
        scale: float,
        initial_state: Array | None = None,
        l2norm: bool = False,
        cu_seqlens: Array | None = None,
    ) -> tuple[Array, Array]:
        """S <- exp(g) S;  S <- S + k (beta (v - S^T k))^T;  out = scale S^T q, in float32.

        q and k are [B, T, Hk, K], v is [B, T, Hv, V], and g and beta are [B, T, Hv]. KDA's g is [B, T, Hv, K].
        """
        s = delta_rule_shape(q, k, v, g, beta, initial_state, cu_seqlens, kda=kda)
        queries, keys, values, gates, betas = (
            _by_head(x) for x in (q, k, v, g if kda else g[..., None], beta[..., None])
        )
        if l2norm:
            queries, keys = (x / np.sqrt((x * x).sum(axis=-1, keepdims=True) + 1e-6) for x in (queries, keys))
        queries, keys = (np.repeat(x, s.value_heads // s.key_heads, axis=0) for x in (queries, keys))

        states = np.zeros(s.state, np.float32) if initial_state is None else initial_state.astype(np.float32, order="C")
        out = np.empty_like(values)
        for n, (start, stop) in enumerate(pairwise(s.offsets)):
            *sequence, written = (x[:, start:stop] for x in (queries, keys, values, gates, betas, out))
            for tokens in tiles(stop - start, tile):
                written[:, tokens], states[n] = step(states[n], *(x[:, tokens] for x in sequence))
        return (out * np.float32(scale)).swapaxes(0, 1).reshape(v.shape).astype(q.dtype), states

    return delta_rule


def _by_head(x: Array) -> Array:
    """[B, T, H, D] as [H, B * T, D]."""
    return load(x.reshape(-1, *x.shape[2:]).swapaxes(0, 1))


recurrent = with_step(token, 1)
chunked = with_step(_chunk, _CHUNK)
