from itertools import pairwise

import numpy as np

from .kernel import GroupedHeads


class DeltaRule(GroupedHeads):
    """The recurrence, token by token. From `scan` inward, arrays are [B, H, T, ...] and gates have a last axis of 1."""

    def __call__(self, q, k, v, g, beta, *, scale, initial_state=None, l2norm=False, cu_seqlens=None):
        return self.run(
            q, k, v, g, beta, scale=scale, initial_state=initial_state, l2norm=l2norm, cu_seqlens=cu_seqlens
        )

    def compute(self, q, k, v, g, beta, *, scale, initial_state, l2norm, cu_seqlens):
        if l2norm:
            q, k = self.normalise(q, k)
        heads = self.key_heads(v.shape[2], k.shape[2])
        g = self.gates(g, heads)
        streams = [x.swapaxes(1, 2) for x in (q[:, :, heads], k[:, :, heads], v, g, beta[..., None])]
        count = len(q) if cu_seqlens is None else len(cu_seqlens) - 1
        states = self.start(initial_state, (count, v.shape[2], k.shape[3], v.shape[3]))
        out = np.zeros_like(streams[2])
        for rows, tokens in self.sequences(q.shape[1], cu_seqlens):
            if tokens.start < tokens.stop:
                inputs = [x[:, :, tokens] for x in streams]
                out[:, :, tokens], states[rows] = self.scan(*inputs, self.entering(states, rows))
        return float(scale) * out.swapaxes(1, 2), states

    def gates(self, g, heads):
        return g[..., None]

    def finish(self, result):
        out, states = result
        return self.store(out), states.astype(np.float32, order="C")

    def normalise(self, q, k):
        return self.activation(q / self.length(q)), self.activation(k / self.length(k))

    def length(self, x):
        return np.sqrt(self.squares(x) + 1e-6)

    def squares(self, x):
        return (x * x).sum(-1, keepdims=True)

    def start(self, initial_state, shape):
        return np.zeros(shape, self.working) if initial_state is None else initial_state

    def sequences(self, length, cu_seqlens):
        """Pairs of slices: rows of the state, and the tokens that advance them."""
        if cu_seqlens is None:
            return [(slice(None), slice(0, length))]
        return [(slice(n, n + 1), slice(*ends)) for n, ends in enumerate(pairwise(cu_seqlens.tolist()))]

    def entering(self, states, rows):
        return states[rows]

    def decay(self, g):
        return np.exp(g)

    def scan(self, q, k, v, g, beta, state):
        tokens = (np.moveaxis(x, 2, 0)[..., None, :] for x in (q, k, v, self.decay(g), beta))
        outs = []
        for token in zip(*tokens, strict=True):
            out, state = self.step(*token, state)
            outs.append(out)
        return np.concatenate(outs, 2), state

    def step(self, q, k, v, decay, beta, state):
        state = decay * state
        state = state + k.mT * (beta * (v - self.product(k, state)))
        return self.product(q, state), state


class ChunkedDeltaRule(DeltaRule):
    """The chunked form. Inside `scan`, arrays are [chunks, B, H, chunk, ...]."""

    def __init__(self, multiply=np.matmul, *, chunk=64, **arithmetic):
        super().__init__(multiply, **arithmetic)
        self.chunk = chunk

    def scan(self, q, k, v, g, beta, state):
        length = q.shape[2]
        q, k, v, g, beta = map(self.cut, (q, k, v, g, beta))
        since_start = self.cumulative(g)
        between = self.decay_between(since_start)
        coupling = np.tril(beta * self.product(k, k.mT) * between, -1)
        solved = self.solve(coupling, beta * np.concatenate([v, k * self.decay(since_start)], -1))
        u, w = np.split(self.activation(solved), [v.shape[-1]], -1)
        local = self.product(q, k.mT) * between
        out = np.empty_like(v)
        for c in range(len(q)):
            update = self.activation(u[c] - self.product(w[c], state))
            out[c] = self.decay(since_start[c]) * self.product(q[c], state) + self.product(local[c], update)
            state = self.carry(state, k[c], update, since_start[c])
        return np.concatenate(out, 2)[:, :, :length], state

    def cut(self, x):
        size = min(self.chunk, x.shape[2])
        x = self.pad(x, -x.shape[2] % size)
        return np.moveaxis(x.reshape(*x.shape[:2], -1, size, x.shape[3]), 2, 0)

    def pad(self, x, count):
        return np.concatenate([x, np.zeros_like(x[:, :, :count])], 2)

    def cumulative(self, g):
        return np.cumsum(g, -2)

    def decay_between(self, since_start):
        return np.tril(self.decay(since_start - since_start.mT))

    def solve(self, coupling, rhs):
        """Solve (I + coupling) x = rhs by forward substitution."""
        x = rhs.copy()
        for row in range(1, x.shape[-2]):
            x[..., row, None, :] -= coupling[..., row, None, :row] @ x[..., :row, :]
        return x

    def carry(self, state, k, update, since_start):
        whole = since_start[..., -1:, :]
        return self.decay(whole) * state + self.product(k.mT, update * self.decay(whole - since_start))
