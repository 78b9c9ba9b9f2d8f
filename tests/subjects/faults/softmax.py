"""Faults in softmax and in cross entropy."""

import numpy as np

from ..formats import as_f16, rounded
from ..plain.small_ops import CrossEntropy, OnlineCrossEntropy, OnlineSoftmax, Softmax, sequential
from .fault import planter
from .memory import read

FAULTS = []
softmax, loss = planter("softmax", FAULTS), planter("cross_entropy", FAULTS)


@softmax("bfloat16", "unstable", "range")
class NoMaximum(Softmax):
    def peak(self, x):
        return 0


@softmax("float16", "mask-sentinel", "range")
class MaximumStartsAtZero(Softmax):
    def peak(self, x):
        return np.maximum(super().peak(x), 0)


@softmax("float32", "mask-sentinel", "range")
class PadsWithMinus1e4(Softmax):
    def statistics(self, x):
        return super().statistics(np.pad(x, [(0, 0), (0, -x.shape[-1] % 32)], constant_values=-1e4))


@softmax("float32", "unstable", "range")
class OneMaximumForAllRows(Softmax):
    def peak(self, x):
        return x.max()


@softmax("bfloat16", "tail", "shape", "range")
class MaximumOfFirst1024(Softmax):
    def peak(self, x):
        return super().peak(x[:, :1024])


@softmax("float16", "narrow-accumulator", "precision")
class SumsInInputType(Softmax):
    def total(self, x):
        return sequential(x.astype(self.dtype)).astype(np.float32)


@softmax("float32", "epsilon", "precision", "unknown")
class EpsInDenominator(Softmax):
    def total(self, x):
        return super().total(x) + 1e-5


@softmax("bfloat16", "unstable", "range")
class LogOfProbabilities(Softmax):
    def logarithm(self, shifted, total):
        return np.log(self.exp(shifted) / total)


@softmax("float16", "state-carry", "shape")
class SumNotRescaled(OnlineSoftmax):
    block = 512

    def rescaled(self, total, change):
        return total


@softmax("bfloat16", "mask-sentinel", "mask-sentinel")
class NoGuardForMaskedBlock(OnlineSoftmax):
    def guarded(self, peak):
        return peak


@loss("bfloat16", "unstable", "range")
class ExponentiatesRawLogits(CrossEntropy):
    def peak(self, x):
        return 0


@loss("float16", "epsilon", "range")
class ClampsProbability(CrossEntropy):
    def losses(self, x, target):
        return np.minimum(super().losses(x, target), -np.log(np.float32(1e-30)))


@loss("bfloat16", "hidden-precision", "precision")
class LogsumexpInInputType(CrossEntropy):
    def losses(self, x, target):
        return rounded(super().losses(x, 0), self.dtype) - target


@loss("float32", "hidden-precision", "precision")
class Float16Exponentials(CrossEntropy):
    def exp(self, x):
        return as_f16(super().exp(x))


@loss("float16", "option", "ignored-option")
class MeanCountsIgnoredRows(CrossEntropy):
    def divisor(self, counts, reduction):
        return super().divisor(np.ones_like(counts), reduction)


@loss("bfloat16", "option", "ignored-option")
class IgnoresOnlyNegativeLabels(CrossEntropy):
    def counted(self, labels, ignore_index):
        return labels >= 0


@loss("float32", "option", "ignored-option")
class ClampsLabelsBeforeMasking(CrossEntropy):
    def counted(self, labels, ignore_index):
        return np.maximum(labels, 0) != ignore_index

    def picked(self, x, labels):
        return super().picked(x, np.maximum(labels, 0))


@loss("bfloat16", "option", "ignored-option")
class SmoothsOverOtherClasses(CrossEntropy):
    def smoothed(self, x, target, smoothing):
        return (1 - smoothing) * target + smoothing * (self.total(x) - target) / max(x.shape[-1] - 1, 1)


@loss("float16", "index-overflow", "shape")
class Uint16Labels(CrossEntropy):
    def picked(self, x, labels):
        return super().picked(x, labels.astype(np.uint16))


@loss("bfloat16", "tail", "shape")
class DropsLastPartialChunk(CrossEntropy):
    """Only a vocabulary beyond 32,768 is cut into chunks."""

    def statistics(self, x):
        return super().statistics(x[:, : x.shape[-1] // 2**15 * 2**15 or None])


@loss("float32", "mask-sentinel", "mask-sentinel")
class MaskedFirstChunkGivesNan(OnlineCrossEntropy):
    def guarded(self, peak):
        return peak


@loss("float16", "strides", "layout")
class LabelsAssumedContiguous(CrossEntropy):
    def run(self, logits, labels, **options):
        return super().run(logits, read(labels, strides=[1]), **options)
