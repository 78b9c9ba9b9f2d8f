"""Faults in padding masks and GELU gates, which the other faulty kernels do not take."""

import numpy as np

from ..formats import as_f16
from ..plain.gdn_layer import PaddedGdnLayer
from ..plain.moe import GeluExperts
from .fault import planter
from .memory import dense_strides, read

FAULTS = []
plant = planter("gdn_layer", FAULTS)


@plant("bfloat16", "mask-sentinel", "ignored-option")
class IgnoresPaddingMask(PaddedGdnLayer):
    def without_pads(self, x, mask):
        return x


@plant("bfloat16", "mask-sentinel", "ignored-option", "shape")
class SkipsMaskOfOneRow(PaddedGdnLayer):
    """As in transformers 5.12.1, which takes a single row to have no pads."""

    def without_pads(self, x, mask):
        return x if len(x) == 1 else super().without_pads(x, mask)


@plant("float16", "mask-sentinel", "ignored-option", "shape")
class SkipsMaskWhenDecoding(PaddedGdnLayer):
    def without_pads(self, x, mask):
        return x if x.shape[1] == 1 else super().without_pads(x, mask)


@plant("float16", "mask-sentinel", "shape", "state")
class FirstRowsMaskForAll(PaddedGdnLayer):
    def without_pads(self, x, mask):
        return super().without_pads(x, mask[:1])


@plant("float32", "mask-sentinel", "convention")
class TakesPadsToBeOnTheLeft(PaddedGdnLayer):
    def without_pads(self, x, mask):
        return super().without_pads(x, np.sort(mask))


@plant("bfloat16", "strides", "layout")
class ReadsMaskAsContiguous(PaddedGdnLayer):
    def without_pads(self, x, mask):
        return super().without_pads(x, read(mask, strides=dense_strides(mask.shape)))


plant = planter("moe", FAULTS)


@plant("bfloat16", "option", "ignored-option")
class IgnoresGateFunction(GeluExperts):
    gelu = gelu_tanh = GeluExperts.silu


@plant("bfloat16", "option", "ignored-option")
class TanhGeluForExactGelu(GeluExperts):
    gelu = GeluExperts.gelu_tanh


@plant("float16", "option", "ignored-option")
class ExactGeluForTanhGelu(GeluExperts):
    gelu_tanh = GeluExperts.gelu


@plant("bfloat16", "option", "convention")
class SigmoidGelu(GeluExperts):
    def gelu(self, x):
        return self.silu(1.702 * x) / 1.702


@plant("float16", "option", "ignored-option", "shape")
class DecodePathHasOnlySilu(GeluExperts):
    def compute(self, x, *arrays, **options):
        self.gate_function = "silu" if len(x) == 1 else self.gate_function
        return super().compute(x, *arrays, **options)


@plant("bfloat16", "range", "range")
class GeluTanhOverflows(GeluExperts):
    def tanh(self, x):
        return (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)


@plant("float32", "hidden-precision", "precision")
class GeluFromFloat16Table(GeluExperts):
    """As in ggml."""

    def gelu_tanh(self, x):
        return np.where(np.abs(x) < 10, as_f16(super().gelu_tanh(as_f16(x))), np.maximum(x, 0))
