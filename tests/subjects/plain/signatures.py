"""The plain kernels, in the signatures that serving stacks use."""

import numpy as np

from .delta_rule import DeltaRule
from .gdn_layer import GdnLayer
from .matmul import Matmul
from .sdpa import Attention


class MatmulInto(Matmul):
    def __call__(self, a, b, *, out):
        self.write(out, self.run(a, b))

    def write(self, out, c):
        out[...] = c


class WideMatmul(Matmul):
    def store(self, out):
        return out.astype(np.float32)


class BiasedMatmul(Matmul):
    def __call__(self, a, b, *, bias=None):
        return self.run(a, b, bias=bias)

    def compute(self, a, b, *, bias):
        return self.product(a, b) if bias is None else self.biased(a, b, bias)

    def biased(self, a, b, bias):
        return self.product(a, b) + bias


class LseAttention(Attention):
    def __call__(self, q, k, v, *, scale, return_lse=False, **options):
        out = super().__call__(q, k, v, scale=scale, **options)
        return (out, self.lse[..., 0].astype(np.float32)) if return_lse else out

    def attend(self, scores, v, sinks):
        self.lse = self.log_sum_exp(scores, sinks)
        return super().attend(scores, v, sinks)

    def log_sum_exp(self, scores, sinks):
        peak = self.peak(scores, sinks)
        return self.joined(peak, self.total(self.weights(scores, peak)) + self.weights(sinks, peak))

    def joined(self, peak, total):
        return peak + np.log(total)


class FixedScaleAttention(Attention):
    def __call__(self, q, k, v, **options):
        return super().__call__(q, k, v, scale=self.built_in_scale(q, v), **options)

    def built_in_scale(self, q, v):
        return q.shape[-1] ** -0.5


class InPlaceDeltaRule(DeltaRule):
    """Its state has whatever dtype it is given, and is float32 within a call."""

    def __call__(self, q, k, v, g, beta, *, scale, initial_state, l2norm=False, cu_seqlens=None):
        options = {"scale": scale, "l2norm": l2norm, "cu_seqlens": cu_seqlens}
        out, state = self.run(q, k, v, g, beta, initial_state=initial_state, **options)
        self.write(initial_state, state)
        return out

    def write(self, pool, state):
        pool[...] = state


class InPlaceGdnLayer(GdnLayer):
    def __call__(self, *arrays, conv_state, recurrent_state, **options):
        out, *states = super().__call__(*arrays, conv_state=conv_state, recurrent_state=recurrent_state, **options)
        conv_state[...], recurrent_state[...] = states
        return out
