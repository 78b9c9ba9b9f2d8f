"""Faults that need a gate for each channel."""

import numpy as np

from ..formats import rounded
from ..plain.kda import ChunkedKda, Kda
from .fault import planter

FAULTS = []
plant = planter("kda", FAULTS)


@plant("bfloat16", "mapping", "convention")
class FirstChannelsGateForAll(Kda):
    def gates(self, g, heads):
        return g[..., :1]


@plant("bfloat16", "mapping", "convention")
class MeanGateWhenDecoding(Kda):
    def gates(self, g, heads):
        return g.mean(-1, keepdims=True) if g.shape[1] == 1 else g


@plant("float16", "mapping", "convention", "shape")
class GateAlongValuesOfSquareState(Kda):
    def step(self, q, k, v, decay, beta, state):
        return super().step(q, k, v, decay.mT if k.shape[-1] == v.shape[-1] else decay, beta, state)


@plant("bfloat16", "mapping", "convention")
class GatesByKeyHead(Kda):
    def gates(self, g, heads):
        return g[:, :, heads]


@plant("float16", "tail", "shape")
class FirstTileOfGatesForAll(Kda):
    def gates(self, g, heads):
        return g[..., np.arange(g.shape[-1]) % 64]


@plant("bfloat16", "range", "range")
class DecaysOperandsToTheChunksEnd(ChunkedKda):
    """The keys are multiplied by exp(cumsum(g) - its last), which has no bound: sgl-project/sglang#27488."""

    def pairs(self, x, k, since_start):
        ahead = since_start - since_start[..., -1:, :]
        return np.tril(self.product(x * self.decay(ahead), (k * self.decay(-ahead)).mT))


@plant("bfloat16", "range", "range")
class FactorsTheDiagonalBlocks(ChunkedKda):
    """The product of two factors is at most 1, but one of them overflows: openxla/tokamax#1327."""

    def diagonal(self, x, k, since_start):
        ahead = since_start - since_start[..., [k.shape[-2] // 2], :]
        return np.tril(self.product(x * self.decay(ahead), (k * self.decay(-ahead)).mT))


@plant("bfloat16", "hidden-precision", "precision")
class GateSumsInInputType(ChunkedKda):
    def cumulative(self, g):
        return rounded(super().cumulative(g), self.dtype)
