"""Faults in RMSNorm and LayerNorm."""

import numpy as np

from ..formats import as_bf16, as_f16, keep_bits, rounded
from ..plain.small_ops import LayerNorm, RmsNorm, sequential
from .fault import planter
from .memory import dense_strides, read, wrapped

FAULTS = []
rms, layer = planter("rms_norm", FAULTS), planter("layer_norm", FAULTS)


@rms("bfloat16", "epsilon", "convention", "unknown")
class EpsOutsideRoot(RmsNorm):
    def inverse_root(self, variance, eps):
        return 1 / (np.sqrt(variance) + eps)


@rms("float16", "epsilon", "convention", "unknown")
class EpsAddedToSum(RmsNorm):
    def compute(self, x, w, *, eps, **options):
        return super().compute(x, w, eps=eps / x.shape[-1], **options)


@rms("bfloat16", "option", "ignored-option", "convention", "unknown")
class EpsHardCoded(RmsNorm):
    def replaced_options(self, **options):
        return {"eps": 1e-6}


@rms("float16", "range", "range")
class Float16Squares(RmsNorm):
    def mean_square(self, h):
        return self.mean(as_f16(h * h))


@rms("bfloat16", "narrow-accumulator", "precision")
class SumsInInputType(RmsNorm):
    def total(self, x):
        return sequential(x.astype(self.dtype)).astype(np.float32)


@rms("float32", "hidden-precision", "precision")
class UnrefinedRsqrt(RmsNorm):
    """The hardware's 14-bit estimate, with no Newton step."""

    def inverse_root(self, variance, eps):
        return keep_bits(super().inverse_root(variance, eps), 14)


@rms("bfloat16", "tail", "shape")
class DropsTailOfSquares(RmsNorm):
    """Only past the first block of 1024."""

    def total(self, x):
        width = x.shape[-1]
        return super().total(x[..., : width - width % 8] if width > 1024 else x)


@rms("float16", "tail", "shape")
class DividesByPaddedWidth(RmsNorm):
    def mean(self, x):
        return self.total(x) / (x.shape[-1] + -x.shape[-1] % 8)


@rms("bfloat16", "option", "ignored-option")
class FusedPathForgetsOffset(RmsNorm):
    def replaced_options(self, *, residual, **options):
        return {} if residual is None else {"weight_offset": 0.0}


@rms("float16", "option", "unknown")
class StatisticBeforeResidual(RmsNorm):
    def compute(self, x, w, **options):
        self.x = x
        return super().compute(x, w, **options)

    def mean_square(self, h):
        return super().mean_square(self.x)


@rms("float32", "hidden-precision", "precision")
class ResidualStoredAsBfloat16(RmsNorm):
    def finish(self, result):
        return super().finish([result[0], *map(as_bf16, result[1:])])


@rms("bfloat16", "strides", "layout")
class ResidualAssumedContiguous(RmsNorm):
    def replaced_options(self, *, residual, **options):
        return {} if residual is None else {"residual": read(residual, strides=dense_strides(residual.shape))}


@rms("float16", "index-overflow", "shape")
class RowsCountedIn16Bits(RmsNorm):
    def mean_square(self, h):
        return super().mean_square(h)[wrapped(len(h), np.uint16)]


@layer("float32", "unstable", "precision")
class OnePassVariance(LayerNorm):
    def moments(self, x):
        mean = self.mean(x)
        return mean, np.maximum(self.mean(x * x) - mean * mean, 0)


@layer("float16", "unstable", "precision")
class OnePassVarianceOfHalves(OnePassVariance):
    pass


@layer("bfloat16", "option", "unknown")
class UnbiasedVariance(LayerNorm):
    def moments(self, x):
        mean, variance = super().moments(x)
        return mean, variance * x.shape[-1] / max(x.shape[-1] - 1, 1)


@layer("float16", "epsilon", "convention", "unknown")
class EpsClampsVariance(LayerNorm):
    def inverse_root(self, variance, eps):
        return 1 / np.sqrt(np.maximum(variance, eps))


@layer("bfloat16", "hidden-precision", "precision")
class MeanInInputType(LayerNorm):
    def mean(self, x):
        return rounded(super().mean(x), self.dtype)


@layer("bfloat16", "tail", "shape")
class PaddingJoinsVariance(LayerNorm):
    """Masked lanes load zero, and the mean is taken from them too."""

    def moments(self, x):
        mean, variance = super().moments(x)
        return mean, variance + mean * mean * (-x.shape[-1] % 4) / x.shape[-1]


@layer("float16", "index-overflow", "shape")
class WeightsIndexedIn16Bits(LayerNorm):
    def affine(self, normalised, w, b):
        return super().affine(normalised, w[wrapped(len(w), np.int16)], b)


@layer("float32", "strides", "layout")
class BiasAssumedContiguous(LayerNorm):
    def run(self, x, w, b, **options):
        return super().run(x, w, read(b, strides=[1]), **options)
