"""Attention that holds its scores in the input dtype. On uniform random inputs it looks fine."""

import numpy as np
from numpy.typing import NDArray


def attention(q: NDArray, k: NDArray, v: NDArray, *, scale: float) -> NDArray:
    dtype, group = q.dtype, q.shape[1] // k.shape[1]
    q, k, v = (x.astype(np.float32) for x in (q, k.repeat(group, axis=1), v.repeat(group, axis=1)))
    scores = (q @ k.mT * np.float32(scale)).astype(dtype).astype(np.float32)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return (weights @ v / weights.sum(axis=-1, keepdims=True)).astype(dtype)
