"""The regimes that a study sweeps, and their inputs."""

import math
from typing import NamedTuple

import numpy as np

from goldref.ops.call import Call
from goldref.ops.draw import Draw, unit_rows

#: The length of q and k without qk-norm. Much longer keys make the exact recurrence diverge, in any precision.
KEY_LENGTH = 1.4


class Regime(NamedTuple):
    """What the data is like.

    Attributes:
        qk_norm: Whether the kernel normalises q and k.
        decay: The mean of -g, so that the gates alone forget in 1 / decay tokens.
        correlation: The mean cosine between two keys of a head.
    """

    qk_norm: bool
    decay: float
    correlation: float


class Workload(NamedTuple):
    tokens: int
    heads: int
    head_dim: int
    dtype: str

    def call(self, regime: Regime, seed: int, segment: int = 0) -> Call:
        """One segment of a sequence, with a state and cotangents. Regimes share their random numbers."""
        draw = Draw(f"study segment {segment}", seed, self.dtype)
        gates, states = (1, self.tokens, self.heads), (1, self.heads, self.head_dim, self.head_dim)
        shape = (*gates, self.head_dim)
        common = unit_rows(Draw("study common key", seed, self.dtype).normal(*shape[2:]))
        q, own = (draw.normal(*shape) / math.sqrt(self.head_dim) for _ in "qk")
        k = math.sqrt(regime.correlation) * common + math.sqrt(1 - regime.correlation) * own
        arrays = {
            "q": draw.cast(KEY_LENGTH * q),
            "k": draw.cast(KEY_LENGTH * k),
            "v": draw.cast(draw.normal(*shape)),
            "g": (-2 * regime.decay * draw.uniform(*gates)).astype(np.float32),
            "beta": draw.uniform(*gates).astype(np.float32),
        }
        options = {
            "scale": self.head_dim**-0.5,
            "initial_state": (draw.normal(*states) / 8).astype(np.float32),
            "d_out": draw.cast(draw.normal(*shape)),
            # As large as the gradient that the outputs of a further segment would send back.
            "d_final_state": (draw.normal(*states) / math.sqrt(self.head_dim)).astype(np.float32),
        }
        return Call(self.dtype, arrays, options | ({"l2norm": True} if regime.qk_norm else {}))
