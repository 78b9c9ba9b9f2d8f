import numpy as np

from .. import products
from ..formats import as_bf16, as_f16, keep_bits, rounded
from ..plain.sdpa import Attention, OnlineAttention, SplitAttention
from .fault import planter
from .habits import Pooled
from .memory import wrapped

FAULTS = []
plant = planter("sdpa", FAULTS)


@plant("bfloat16", "hidden-precision", "precision")
class ScoresInInputType(Attention):
    """Logits of 512 and 513 become equal, as in MLX on the CPU."""

    def scores(self, q, k, scale):
        return rounded(super().scores(q, k, scale), self.dtype)


@plant("float32", "hidden-precision", "precision")
class WeightsInBfloat16(Attention):
    def average(self, weights, v, total):
        return super().average(as_bf16(weights), v, total)


@plant("float32", "hidden-precision", "precision")
class FastExponential(Attention):
    def exp(self, x):
        return keep_bits(np.exp(x), 14)


@plant("float32", "hidden-precision", "precision")
class FastTanh(Attention):
    def cap(self, scores, softcap):
        return softcap * keep_bits(np.tanh(scores / softcap), 11)


@plant("float16", "narrow-accumulator", "precision", evidence="Lq")
class DecodeAccumulatesInFloat16(Attention):
    """With fewer than 64 queries, a sum of ones stalls at 2048, as in ggml."""

    def average(self, weights, v, total):
        return self.divide(products.sequential(weights, v, np.float16 if weights.shape[2] < 64 else np.float32), total)


@plant("bfloat16", "narrow-accumulator", "precision")
class DenominatorInInputType(Attention):
    def total(self, weights):
        return products.sequential(weights, np.ones((weights.shape[-1], 1), np.float32), self.dtype)


@plant("bfloat16", "narrow-accumulator", "precision")
class RoundsOutputAfterEachBlock(OnlineAttention):
    def accumulate(self, out, shrink, part):
        return rounded(out * shrink + part, self.dtype)


@plant("float16", "narrow-accumulator", "precision", "range")
class LogSumExpInInputType(SplitAttention):
    def merge(self, outs, log_totals, sinks):
        return super().merge(outs, rounded(log_totals, self.dtype), sinks)


@plant("float16", "range", "range", evidence="scores")
class ScoresOverflowFloat16(Attention):
    """Logits of 65536 give NaN."""

    def scores(self, q, k, scale):
        scores = super().scores(q, k, scale)
        return np.where(np.isinf(as_f16(scores)), scores * np.inf, scores)


@plant("float16", "range", "range", evidence="weighted_sum")
class UndividedSumInFloat16(Attention):
    """A large flat V overflows before the division brings it back."""

    def divide(self, x, total):
        return super().divide(as_f16(x), total)


@plant("float32", "range", "range")
class NoMaximumSubtracted(Attention):
    def peak(self, scores, floor):
        return np.float32(0)


@plant("bfloat16", "range", "range")
class TanhByExponentials(Attention):
    def cap(self, scores, softcap):
        grown = np.exp(2 * scores / softcap)
        return softcap * (grown - 1) / (grown + 1)


@plant("float32", "range", "range")
class MaximumStartsAtZero(Attention):
    """Rows whose scores are all far below zero underflow."""

    def peak(self, scores, floor):
        return super().peak(scores, np.maximum(floor, 0))


@plant("float16", "mask-sentinel", "range", "convention")
class MasksWithMinus50000(Attention):
    """Masked keys win once every live score is lower still. Empty rows are mended apart."""

    def attend(self, scores, v, sinks):
        hidden = scores == -np.inf
        return np.where(hidden.all(-1, keepdims=True), 0, super().attend(np.where(hidden, -5e4, scores), v, sinks))


@plant("bfloat16", "mask-sentinel", "range", "ignored-option")
class MasksBySubtracting(Attention):
    """A large masked score survives the penalty."""

    def hide(self, scores, visible):
        penalised = np.where(visible, scores, scores - 1e4)
        return super().hide(penalised, visible.any(-1, keepdims=True))


@plant("float32", "mask-sentinel", "mask-sentinel")
class NanWhenFirstBlockIsMasked(OnlineAttention):
    """Infinity minus infinity poisons a row that has visible keys only in later blocks."""

    def shrink(self, before, peak):
        return np.exp(before - peak)

    def divide(self, x, total):
        return np.where(self.empty, 0, x / total)

    def attend(self, scores, v, sinks):
        self.empty = (scores == -np.inf).all(-1, keepdims=True)
        return super().attend(scores, v, sinks)


@plant("float16", "mask-sentinel", "convention")
class EmptyRowsGiveNan(Attention):
    def divide(self, x, total):
        return x / total


@plant("bfloat16", "mask-sentinel", "convention", evidence="empty_rows")
class EmptyRowsGiveMeanOfV(Attention):
    def average(self, weights, v, total):
        return np.where(total == 0, v.mean(2, keepdims=True), super().average(weights, v, total))


@plant("float32", "mask-sentinel", "mask-sentinel", "shape")
class NanQueryGivesZerosBelow8Keys(Attention):
    """As torch's default CPU attention does with AVX2."""

    def average(self, weights, v, total):
        return np.where(np.isnan(total) & (v.shape[2] < 8), 0, super().average(weights, v, total))


@plant("float32", "unstable", "precision", "range")
class ExponentialOfBiasApart(Attention):
    """exp(s) exp(bias) overflows or vanishes where exp(s + bias - peak) is fine."""

    def add_bias(self, scores, bias):
        return scores + np.log(np.exp(bias))


@plant("float16", "unstable", "precision", "range")
class AddsBiasInInputType(Attention):
    """A large bias swallows small scores."""

    def add_bias(self, scores, bias):
        return rounded(super().add_bias(scores, bias), self.dtype)


@plant("float32", "epsilon", "convention")
class EpsilonInDenominator(Attention):
    def divide(self, x, total):
        return x / (total + 1e-4)


@plant("float16", "option", "ignored-option")
class IgnoresScale(Attention):
    def scores(self, q, k, scale):
        return super().scores(q, k, q.shape[-1] ** -0.5)


@plant("bfloat16", "option", "ignored-option")
class IgnoresSoftcap(Attention):
    def replaced_options(self, **_):
        return {"softcap": None}


@plant("float16", "option", "ignored-option", evidence="sinks Lq")
class IgnoresSinksWhenDecoding(Attention):
    def attend(self, scores, v, sinks):
        return super().attend(scores, v, sinks - np.inf if scores.shape[2] == 1 else sinks)


@plant("float32", "option", "ignored-option")
class IgnoresMaskWhenCausal(Attention):
    def replaced_options(self, causal, **_):
        return {"mask": None} if causal else {}


@plant("bfloat16", "option", "ignored-option")
class IgnoresWindowUnlessCausal(Attention):
    def replaced_options(self, causal, **_):
        return {} if causal else {"window": None}


@plant("float16", "option", "ignored-option")
class IgnoresSoftcapWithWindow(Attention):
    def replaced_options(self, window, **_):
        return {} if window is None else {"softcap": None}


@plant("float32", "option", "ignored-option", "convention")
class ZeroWindowMeansUnlimited(Attention):
    def band(self, distance, causal, window):
        return super().band(distance, causal, window and [side or np.inf for side in window])


@plant("bfloat16", "option", "convention", "unknown", evidence="window")
class WindowExcludesLeftEdge(Attention):
    def band(self, distance, causal, window):
        return super().band(distance, causal, window and (window[0] - 1, window[1]))


@plant("float32", "option", "convention", "unknown", evidence="sinks")
class ScalesSinks(Attention):
    def replaced_options(self, sinks, scale, **_):
        return {} if sinks is None else {"sinks": sinks * scale}


@plant("float16", "option", "convention", "unknown", evidence="sinks")
class CapsSinks(Attention):
    def replaced_options(self, sinks, softcap, **_):
        return {} if sinks is None or softcap is None else {"sinks": self.cap(sinks, softcap)}


@plant("bfloat16", "option", "convention", "unknown", evidence="softcap")
class CapsBeforeScaling(Attention):
    def replaced_options(self, softcap, scale, **_):
        return {} if softcap is None else {"softcap": softcap * scale}


@plant("float32", "option", "ignored-option", evidence="mask")
class ReadsBiasAsBoolean(Attention):
    def add_bias(self, scores, bias):
        return self.hide(scores, bias > -1e4)


@plant("float16", "option", "unknown", evidence="sinks")
class CountsSinkInEverySplit(SplitAttention):
    def merge(self, outs, log_totals, sinks):
        return super().merge(outs, log_totals, sinks + np.log(np.float32(outs.shape[-1])))


@plant("bfloat16", "mapping", "convention", evidence="alignment")
class TopLeftCausal(Attention):
    def distance(self, queries, keys):
        return super().distance(queries, keys) + (keys - queries)


@plant("float32", "mapping", "convention", "shape", evidence="Lq Lk")
class TopLeftWhenMoreQueriesThanKeys(Attention):
    def distance(self, queries, keys):
        return super().distance(queries, keys) + min(keys - queries, 0)


@plant("float16", "mapping", "convention", evidence="heads")
class TiledHeads(Attention):
    def key_heads(self, heads, groups):
        return np.arange(heads) % groups


@plant("float32", "mapping", "convention", "layout")
class WritesLengthBeforeHeads(Attention):
    """The output is laid out as [B, L, H, D], as ggml's is."""

    def store(self, out):
        return super().store(out.swapaxes(1, 2).reshape(out.shape))


@plant("bfloat16", "mapping", "shape", "unknown", evidence="mask")
class MaskOfFirstHeadForAll(Attention):
    def replaced_options(self, mask, **_):
        return {"mask": mask[..., :1, :, :]} if mask is not None and mask.ndim > 2 else {}


@plant("float16", "state-carry", "shape", evidence="Lk")
class OutputNotRescaled(OnlineAttention):
    """A higher score in a later block shrinks the denominator alone."""

    def accumulate(self, out, shrink, part):
        return out + part


@plant("bfloat16", "tail", "shape", evidence="Lk")
class DropsPartialKeyBlock(OnlineAttention):
    def blocks(self, keys):
        return super().blocks(keys if keys < 256 else keys - keys % self.block)


@plant("float16", "tail", "shape", evidence="Lk")
class AttendsToKeyPadding(Attention):
    """Keys are padded with zeros to a multiple of 8, and each pad adds a logit of 0 to the denominator."""

    def attend(self, scores, v, sinks):
        return super().attend(scores, v, np.logaddexp(sinks, np.log(np.float32(-v.shape[2] % 8))))


@plant("float32", "tail", "shape", evidence="D")
class DropsHeadDimensionTail(Attention):
    def scores(self, q, k, scale):
        width = q.shape[-1] // 16 * 16 or None
        return super().scores(q[..., :width], k[..., :width], scale)


@plant("bfloat16", "tail", "shape", evidence="Lk")
class LosesLastKeyOfLongRows(Attention):
    def attend(self, scores, v, sinks):
        keys = -1 if v.shape[2] > 1024 else None
        return super().attend(scores[..., :keys], v[:, :, :keys], sinks)


@plant("float16", "stale-memory", "nondeterminism", "state")
class EmptyRowsLeftUnwritten(Pooled, Attention):
    def average(self, weights, v, total):
        out = super().average(weights, v, total)
        buffer = self.pool.take(out.shape)
        np.copyto(buffer, out, where=total != 0)
        return buffer


@plant("float32", "index-overflow", "shape", evidence="Lk")
class Uint16KeyIndex(Attention):
    def average(self, weights, v, total):
        return super().average(weights, v[:, :, wrapped(v.shape[2], np.uint16)], total)


@plant("bfloat16", "race", "range")
class SharesMaximumAcrossRows(Attention):
    """A row is right alone, and underflows beside a row with much higher scores."""

    def peak(self, scores, floor):
        return np.fmax.reduce(super().peak(scores, floor), 2, keepdims=True)
