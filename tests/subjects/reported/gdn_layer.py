import numpy as np

from ..plain.delta_rule import DeltaRule
from ..plain.gdn_layer import GdnLayer
from .entry import reporter

ENTRIES = []
reported = reporter("gdn_layer", ENTRIES)


def call(draw, *, heads=4, **options):
    """Ten tokens of width 16, two key heads, and K = V = 8."""
    channels = 32 + 8 * heads
    projections = draw(channels + 8 * heads, 16, scale=0.25), draw(2 * heads, 16, scale=0.25)
    gates = draw(heads, scale=0.3, mean=-2), draw(heads)
    arrays = draw(1, 10, 16), *projections, draw(channels, 4, scale=0.5), *gates, draw(8), draw(16, 8 * heads)
    return arrays, {"key_heads": 2, "eps": 1e-6, **options}


class Padded(GdnLayer):
    def __call__(
        self,
        x,
        *weights,
        key_heads,
        eps,
        conv_state=None,
        recurrent_state=None,
        cu_seqlens=None,
        flat=False,
        transposed=False,
        padding_mask=None,
    ):
        carried = {"conv_state": conv_state, "recurrent_state": recurrent_state, "cu_seqlens": cu_seqlens}
        x = x if padding_mask is None else self.blank(x, padding_mask)
        return self.run(x, *weights, key_heads=key_heads, eps=eps, flat=flat, transposed=transposed, **carried)

    def blank(self, x, real):
        return np.where(real[..., None], x, np.zeros_like(x))


@reported(
    "AI-Hypercomputer/maxtext#5295",
    "bfloat16",
    "ignored-option",
    "padding_mask",
    lambda draw: call(draw, padding_mask=np.arange(10)[None] >= 3),
)
class PadsReachTheConv(Padded):
    """Left padding is not zeroed, so it enters the first real tokens' conv window and the state."""

    def blank(self, x, real):
        return x


@reported("sgl-project/sglang#21836", "bfloat16", "shape", "Hv Hk w_ba", lambda draw: call(draw, heads=2))
class GatesReadAsDense(GdnLayer):
    """With Hv = Hk, b and a stay views of the interleaved projection, and the gating reads them as dense."""

    def compute(self, *arrays, key_heads, flat, **options):
        self.strided = not flat and len(arrays[4]) == key_heads
        return super().compute(*arrays, key_heads=key_heads, flat=flat, **options)

    def gates(self, b, a, a_log, dt_bias):
        if self.strided:
            memory = np.stack([b, a], -1).ravel()
            b, a = (memory[start : start + b.size].reshape(b.shape) for start in (0, 1))
        return super().gates(b, a, a_log, dt_bias)


class _OneSequence(DeltaRule):
    def entering(self, states, rows):
        return states[rows.start - 1 : rows.start] if rows.start else states[rows]


@reported(
    "THUDM/slime#1686",
    "bfloat16",
    "state ignored-option",
    "cu_seqlens",
    lambda draw: call(draw, cu_seqlens=np.array([0, 6, 10], np.int32)),
)
class OnlyTheConvSeesBoundaries(GdnLayer):
    """The conv restarts at each packed sequence, but the recurrence runs on."""

    def __init__(self):
        super().__init__(rule=_OneSequence)


class _FirstHeads(DeltaRule):
    def compute(self, q, k, v, g, beta, *, initial_state, **options):
        before = None if initial_state is None else initial_state.copy()
        out, states = super().compute(q, k, v, g, beta, initial_state=initial_state, **options)
        done = k.shape[2]
        out[:, :, done:] = 0
        states[:, done:] = 0 if before is None else before[:, done:]
        return out, states


@reported("ohdearquant/lattice#262", "float32", "shape", "Hv Hk", call)
class LoopsOverKeyHeads(GdnLayer):
    """Only the first Hk value heads are advanced and written."""

    def __init__(self):
        super().__init__(rule=_FirstHeads)


def five_taps(draw):
    (x, w_qkvz, w_ba, w_conv, *rest), options = call(draw)
    arrays = x[:, :1], w_qkvz, w_ba, draw(len(w_conv), 5, scale=0.5), *rest
    return arrays, {**options, "conv_state": draw(1, 4, len(w_conv)).astype(np.float32)}


@reported("sgl-project/sglang#38622", "bfloat16", "shape", "W T w_conv", five_taps)
class DecodeLoadsFourTaps(GdnLayer):
    """The report's third fault: the conv for single tokens accepts five taps but loads four. Here the last is lost."""

    def convolve_all(self, x, w, states, ends):
        if np.diff(ends).max() == 1:
            w = np.where(np.arange(w.shape[1]) < 4, w, 0)
        return super().convolve_all(x, w, states, ends)


def large_time_step(draw):
    (x, w_qkvz, w_ba, w_conv, a_log, dt_bias, *rest), options = call(draw)
    dt_bias[1] = 100
    return (x[:, :4], w_qkvz, w_ba, w_conv, a_log, dt_bias, *rest), options


@reported("inclusionAI/cuLA#107", "bfloat16", "range", "dt_bias softplus T", large_time_step)
class SoftplusBlendsBothBranches(GdnLayer):
    """Softplus picks its branch by multiplying with 0 or 1, which leaves NaN once the unused one overflows at 88.7.

    It was found in review of a KDA kernel for draft tokens. Up to 8 of them in a sequence are assumed.
    """

    def convolve_all(self, x, w, states, ends):
        self.drafts = np.diff(ends).max() <= 8
        return super().convolve_all(x, w, states, ends)

    def softplus(self, x):
        return super().softplus(x) + (0 * np.exp(x) if self.drafts else 0)
