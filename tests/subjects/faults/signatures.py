"""Faults in an LSE or a bias, and faults of kernels that declare a convention of calling."""

import numpy as np
from ml_dtypes import bfloat16

from ..formats import rounded
from ..plain.signatures import (
    BiasedMatmul,
    FixedScaleAttention,
    InPlaceDeltaRule,
    LseAttention,
    MatmulInto,
    WideMatmul,
)
from .fault import planter

FAULTS = []
plant = planter("sdpa", FAULTS)


@plant("bfloat16", "option", "convention")
class LseLacksItsMaximum(LseAttention):
    def joined(self, peak, total):
        return np.log(total)


@plant("float16", "option", "convention")
class LseMixesTwoBases(LseAttention):
    def joined(self, peak, total):
        return peak + np.log2(total)


@plant("float16", "option", "convention", "ignored-option")
class LseLeavesOutSinks(LseAttention):
    def log_sum_exp(self, scores, sinks):
        return super().log_sum_exp(scores, np.full_like(sinks, -np.inf))


@plant("bfloat16", "mask-sentinel", "convention", "mask-sentinel")
class LseIsNanOnEmptyRows(LseAttention):
    def joined(self, peak, total):
        return np.where(total == 0, np.nan, super().joined(peak, total))


@plant("bfloat16", "hidden-precision", "precision")
class LseStoredInInputType(LseAttention):
    def joined(self, peak, total):
        return rounded(super().joined(peak, total), self.dtype)


plant = planter("matmul", FAULTS)


@plant("bfloat16", "state-carry", "convention", "shape")
class EachSplitAddsTheBias(BiasedMatmul):
    def biased(self, a, b, bias):
        return self.product(a, b) + bias * -(-a.shape[-1] // 2048)


@plant("float16", "option", "ignored-option")
class DecodePathDropsTheBias(BiasedMatmul):
    def biased(self, a, b, bias):
        return self.product(a, b) + bias * (a.shape[-2] > 1)


@plant("float32", "tail", "shape")
class EveryTileReadsTheFirstBias(BiasedMatmul):
    def biased(self, a, b, bias):
        return self.product(a, b) + bias[np.arange(len(bias)) % 128]


#: Each with the conventions that it declares.
DECLARING_FAULTS = []


def declaring(op, conventions, *labels):
    def add(kernel):
        planter(op, planted := [])(*labels)(kernel)
        DECLARING_FAULTS.append((*planted, conventions))
        return kernel

    return add


_OUT, _IN_PLACE = {"output": "out"}, {"state_update": "in-place"}


@declaring("matmul", _OUT, "float32", "stale-memory", "state")
class AddsToOut(MatmulInto):
    def write(self, out, c):
        out += c


@declaring("matmul", _OUT, "float16", "stale-memory", "state")
class ScalesOutByZero(MatmulInto):
    """beta = 0 must not read C."""

    def write(self, out, c):
        out[...] = c + 0 * out


@declaring("matmul", _OUT, "bfloat16", "tail", "state")
class LeavesLastRowsOfOutUnwritten(MatmulInto):
    def write(self, out, c):
        rows = max(c.shape[-2] // 8 * 8, 1)
        out[..., :rows, :] = c[..., :rows, :]


@declaring("matmul", _OUT, "float32", "stale-memory", "state")
class SkipsZeroRowsOfOut(MatmulInto):
    def write(self, out, c):
        np.copyto(out, c, where=c.any(axis=-1, keepdims=True))


@declaring("matmul", _OUT, "float32", "tail", "side-effect")
class WritesPastOut(MatmulInto):
    """Its last store is a whole vector of four."""

    def write(self, out, c):
        np.lib.stride_tricks.as_strided(out.reshape(-1), (-(-c.size // 4) * 4,))[...] = 0
        out[...] = c


@declaring("matmul", {"output_dtype": "float32"}, "bfloat16", "hidden-precision", "precision")
class WidensOnlyAfterRounding(WideMatmul):
    def store(self, out):
        return rounded(out, self.dtype)


@declaring("sdpa", {"scale": "fixed"}, "float16", "tail", "ignored-option", "shape")
class ScaleFromPaddedWidth(FixedScaleAttention):
    def built_in_scale(self, q, v):
        return (1 << (q.shape[-1] - 1).bit_length()) ** -0.5


@declaring("delta_rule", _IN_PLACE, "float32", "strides", "layout")
class UpdatesACopyOfAStridedState(InPlaceDeltaRule):
    def write(self, pool, state):
        np.ascontiguousarray(pool)[...] = state


@declaring("delta_rule", _IN_PLACE, "bfloat16", "state-carry", "shape", "state")
class WritesBackOnlyTheFirstState(InPlaceDeltaRule):
    def write(self, pool, state):
        pool[:1] = state[:1]


@declaring("delta_rule", {**_IN_PLACE, "state_dtype": "bfloat16"}, "float32", "hidden-precision", "precision", "state")
class TruncatesStateToBfloat16(InPlaceDeltaRule):
    def write(self, pool, state):
        pool[...] = (state.view(np.uint32) >> 16).astype(np.uint16).view(bfloat16)
