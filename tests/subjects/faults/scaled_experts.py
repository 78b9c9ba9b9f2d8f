"""Faults of experts in FP8 or FP4, and of a mixture whose routing is given."""

import numpy as np

from ..plain.scaled_experts import GivenExperts, ScaledExperts
from .fault import planter

FAULTS = []
plant = planter("moe", FAULTS)


@plant("bfloat16", "mapping", "convention")
class DownScalesOfFirstExpert(ScaledExperts):
    def block_scales(self, gate, up, down):
        return gate, up, down[:1]


@plant("bfloat16", "mapping", "convention")
class DownScalesTransposed(ScaledExperts):
    def block_scales(self, gate, up, down):
        return gate, up, down.mT.reshape(down.shape) if self.scale_type == np.float32 else down


@plant("float16", "tail", "shape")
class FifthBlockReusesAScale(ScaledExperts):
    def spread(self, scales, shape):
        return super().spread(scales[..., np.arange(scales.shape[2]) % 4], shape)


@plant("bfloat16", "mapping", "convention")
class UpTakesGatesGlobalScale(ScaledExperts):
    """vllm-project/vllm#54974."""

    def global_scales(self, gate, up, down):
        return gate, gate, down


@plant("bfloat16", "mapping", "convention")
class LargerGlobalScaleForBoth(ScaledExperts):
    """The block scales are not made up for it: NVIDIA/TensorRT-LLM#14199."""

    def global_scales(self, gate, up, down):
        return np.maximum(gate, up), np.maximum(gate, up), down


@plant("bfloat16", "option", "ignored-option")
class DropsDownGlobalScale(ScaledExperts):
    def global_scales(self, gate, up, down):
        return gate, up, np.ones_like(down)


@plant("bfloat16", "option", "unknown")
class InputsGlobalScaleNotUndone(ScaledExperts):
    """flashinfer-ai/flashinfer#3548."""

    def quantised(self, x, global_scale):
        x = super().quantised(x, global_scale)
        return x / global_scale if global_scale is self.calibrated is not None else x


@plant("float16", "mapping", "convention")
class SwapsNibbles(ScaledExperts):
    def decode(self, w):
        return super().decode(w[..., np.arange(w.shape[-1]) ^ (w.dtype.name == "float4_e2m1fn")])


@plant("bfloat16", "hidden-precision", "unknown")
class FlushesSubnormalFp4(ScaledExperts):
    def decode(self, w):
        x = super().decode(w)
        return np.where(np.abs(x) < 1, 0, x) if w.dtype.name == "float4_e2m1fn" else x


@plant("bfloat16", "range", "range")
class SaturatesUnscaledFp8(ScaledExperts):
    def steps(self, peaks, *others):
        return np.ones_like(peaks) if self.scale_type == np.float32 else super().steps(peaks, *others)


@plant("bfloat16", "range", "range", "unknown")
class BlockScaleOverflowsToNan(ScaledExperts):
    def block_scale(self, x):
        return x.astype(self.scale_type)


@plant("bfloat16", "range", "range")
class HiddenUnderInputsGlobalScale(ScaledExperts):
    def quantised(self, x, global_scale):
        return super().quantised(x, self.calibrated)


@plant("float16", "epsilon", "range", "unknown")
class DividesByScaleOfZero(ScaledExperts):
    def divided(self, x, steps):
        return x / steps


@plant("bfloat16", "routing", "convention")
class RenormalisesGivenWeights(GivenExperts):
    def combine(self, weights, routed):
        return super().combine(self.renormalise(weights), routed)


@plant("bfloat16", "routing", "convention")
class SortsIdsButNotWeights(GivenExperts):
    def dispatch(self, x, ids, *experts):
        return super().dispatch(x, np.sort(ids), *experts)


@plant("float16", "index-overflow", "shape")
class IdsInAByte(GivenExperts):
    def dispatch(self, x, ids, *experts):
        return super().dispatch(x, ids.astype(np.uint8), *experts)
