import numpy as np

from ...plain.sdpa import Attention
from ..entry import reporter

ENTRIES = []
reported = reporter("sdpa", ENTRIES)


def call(draw, lq, lk, **options):
    arrays = draw(1, 2, lq, 64), draw(1, 2, lk, 64), draw(1, 2, lk, 64)
    return arrays, {"scale": 0.125, "return_lse": True, **options}


class AttentionWithLse(Attention):
    def __call__(
        self, q, k, v, *, scale, causal=False, mask=None, window=None, softcap=None, sinks=None, return_lse=False
    ):
        self.has_sinks = sinks is not None
        out = super().__call__(
            q, k, v, scale=scale, causal=causal, mask=mask, window=window, softcap=softcap, sinks=sinks
        )
        return (out, self.lse[..., 0].astype(np.float32)) if return_lse else out

    def attend(self, scores, v, sinks):
        with np.errstate(all="ignore"):
            self.lse = self.log_total(scores, sinks)
        return super().attend(scores, v, sinks)

    def log_total(self, scores, sinks):
        peak = self.peak(scores, sinks)
        return peak + np.log(self.total(self.weights(scores, peak)) + self.weights(sinks, peak))


@reported(
    "Dao-AILab/flash-attention#2752",
    "bfloat16",
    "range mask-sentinel",
    "sinks return_lse lse",
    lambda draw: call(draw, 16, 128, sinks=np.float32([100, 0.5])),
)
class SinkLeftOutOfLsePeak(AttentionWithLse):
    """The sink is weighed against the keys' peak alone: the LSE is infinite if it is 89 higher, and NaN with no key."""

    def log_total(self, scores, sinks):
        if not self.has_sinks:
            return super().log_total(scores, sinks)
        peak = self.peak(scores, -np.inf)
        return peak + np.log(self.total(self.weights(scores, peak)) + np.exp(sinks - peak))


def padding_rows(draw):
    return call(draw, 8, 32, mask=np.broadcast_to(np.arange(8)[:, None] < 6, (1, 1, 8, 32)).copy())


@reported(
    "pytorch/pytorch#134650",
    "float16",
    "mask-sentinel convention",
    "mask causal window return_lse lse",
    padding_rows,
)
class EmptyRowLseIsZero(AttentionWithLse):
    """The peak of 0 and the total of 1 that keep a fully masked row's output finite also go into its LSE."""

    def log_total(self, scores, sinks):
        lse = super().log_total(scores, sinks)
        return np.where(lse == -np.inf, 0, lse)
