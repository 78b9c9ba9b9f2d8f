import numpy as np

from .delta_rule import ChunkedDeltaRule, DeltaRule


class Kda(DeltaRule):
    """The recurrence with a gate for each channel. From `scan` inward, gates are [B, H, T, K]."""

    def gates(self, g, heads):
        return g

    def step(self, q, k, v, decay, beta, state):
        return super().step(q, k, v, decay.mT, beta, state)


class ChunkedKda(Kda, ChunkedDeltaRule):
    """As FLA's: within each 16 tokens every pair has its own decay, and before them the operands are decayed."""

    block = 16

    def scan(self, q, k, v, g, beta, state):
        length = q.shape[2]
        q, k, v, g, beta = map(self.cut, (q, k, v, g, beta))
        since_start = self.cumulative(g)
        coupling = np.tril(beta * self.pairs(k, k, since_start), -1)
        solved = self.solve(coupling, beta * np.concatenate([v, k * self.decay(since_start)], -1))
        u, w = np.split(self.activation(solved), [v.shape[-1]], -1)
        local, out = self.pairs(q, k, since_start), np.empty_like(v)
        for c in range(len(q)):
            update = self.activation(u[c] - self.product(w[c], state))
            out[c] = self.product(q[c] * self.decay(since_start[c]), state) + self.product(local[c], update)
            state = self.carry(state, k[c], update, since_start[c])
        return np.concatenate(out, 2)[:, :, :length], state

    def pairs(self, x, k, since_start):
        size = k.shape[-2]
        found = np.zeros((*k.shape[:-1], size), k.dtype)
        for start in range(0, size, self.block):
            own, before = np.s_[..., start : start + self.block, :], np.s_[..., :start, :]
            anchor = since_start[own][..., :1, :]
            rows, keys = (
                x[own] * self.decay(since_start[own] - anchor),
                k[before] * self.decay(anchor - since_start[before]),
            )
            found[own][..., :start] = self.product(rows, keys.mT)
            found[own][..., start : start + self.block] = self.diagonal(x[own], k[own], since_start[own])
        return found

    def diagonal(self, x, k, since_start):
        decay = self.decay(since_start[..., None, :] - since_start[..., None, :, :])
        return np.tril((x[..., None, :] * k[..., None, :, :] * decay).sum(-1))

    def carry(self, state, k, update, since_start):
        whole = since_start[..., -1:, :]
        return self.decay(whole).mT * state + self.product((k * self.decay(whole - since_start)).mT, update)
