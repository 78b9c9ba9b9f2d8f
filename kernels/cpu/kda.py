"""KDA, the delta rule with a gate for each key channel, a token or a chunk at a time."""

import numpy as np

from goldref.kernels.cpu.delta_rule import substitute, token, with_step
from goldref.kernels.cpu.matmul import Array

#: A chunk holds a decay for each pair of tokens and each channel, so it is short.
_CHUNK = 16


def _chunk(state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array) -> tuple[Array, Array]:
    size = q.shape[1]
    # [Hv, i, j, K]: key j as token i finds it. No exponent is positive, so no gate is too strong.
    elapsed = np.cumsum(np.where(np.tri(size, k=-1, dtype=bool)[..., None], g[:, :, None], 0), axis=1)
    keys = k[:, None] * np.exp(elapsed) * np.tri(size, dtype=bool)[..., None]
    since_start = np.exp(np.cumsum(g, axis=1))

    updates = substitute(beta * (keys @ k[..., None])[..., 0], beta * (v - (since_start * k) @ state))
    out = (since_start * q) @ state + (keys @ q[..., None])[..., 0] @ updates
    return out, since_start[:, -1:].mT * state + keys[:, -1].mT @ updates


recurrent = with_step(token, 1, kda=True)
chunked = with_step(_chunk, _CHUNK, kda=True)
