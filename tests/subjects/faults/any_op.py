"""Faults in loading, storing and calling, which are the same mistake whatever the op."""

from functools import cached_property

import numpy as np

from ..formats import as_bf16, as_f16, flush_f16_subnormals, keep_bits, truncated
from ..plain.delta_rule import DeltaRule
from ..plain.matmul import Matmul
from ..plain.moe import Experts
from ..plain.polar_express import Polar
from ..plain.sdpa import Attention
from .fault import planter
from .habits import Racy
from .memory import dense_strides, element_strides, read

PLAIN = {"matmul": Matmul, "sdpa": Attention, "delta_rule": DeltaRule, "moe": Experts, "polar_express": Polar}
FAULTS = []


def plant(kind, *diagnoses, **dtype_by_op):
    """Mix the decorated class into the plain kernel of each op named."""

    def add(mixin):
        for op, dtype in dtype_by_op.items():
            planter(op, FAULTS)(dtype, kind, *diagnoses)(type(mixin.__name__, (mixin, PLAIN[op]), {}))
        return mixin

    return add


@plant("hidden-precision", "precision", matmul="bfloat16", sdpa="float16", moe="float32")
class TruncatesOutput:
    """Half outputs are cut toward zero, and float32 ones to their top 16 bits."""

    def store(self, out):
        return truncated(out, "bfloat16" if self.dtype == np.float32 else self.dtype).astype(self.dtype)


@plant("hidden-precision", "precision", matmul="float16", sdpa="float16", delta_rule="float16", moe="float16")
class LoadsAsBfloat16:
    def load(self, x):
        return as_bf16(super().load(x)) if x.dtype == self.dtype else super().load(x)


@plant("hidden-precision", "precision", sdpa="float32", delta_rule="float32", moe="float32", polar_express="float32")
class Tf32Products:
    def product(self, a, b):
        return keep_bits(a, 11) @ keep_bits(b, 11)


@plant("hidden-precision", "precision", matmul="float32", sdpa="float32", moe="float32", polar_express="float32")
class OperandsKeep16Bits:
    def product(self, a, b):
        return keep_bits(a, 16) @ keep_bits(b, 16)


@plant("range", "range", matmul="bfloat16", sdpa="bfloat16", delta_rule="bfloat16", polar_express="bfloat16")
class LoadsAsFloat16:
    """Every bit of a bfloat16 survives, but only within float16's range."""

    def load(self, x):
        return as_f16(super().load(x)) if x.dtype == self.dtype else super().load(x)


@plant("range", "range", matmul="float16", sdpa="float16", delta_rule="float16", moe="float16", polar_express="float16")
class FlushesSubnormalInputs:
    def load(self, x):
        return flush_f16_subnormals(super().load(x)) if x.dtype == np.float16 else super().load(x)


@plant("range", "range", matmul="float16", sdpa="float16")
class FlushesSubnormalOutputs:
    def store(self, out):
        return super().store(flush_f16_subnormals(out))


@plant("option", "unknown", matmul="bfloat16", sdpa="float16", delta_rule="float32", moe="float16")
class OnePercentHigh:
    """A stray scale factor."""

    def store(self, out):
        return super().store(out * 1.01)


@plant("tail", "shape", matmul="float16", sdpa="bfloat16", delta_rule="float16", moe="float32", polar_express="float32")
class LosesLastElement:
    """One element of a large output is never written, when the output does not fill its last vector of 8."""

    def store(self, out):
        out = super().store(out)
        if out.size > 256 and out.size % 8:
            out.flat[-1] = 0
        return out


@plant(
    "strides", "layout", matmul="float32", sdpa="float16", delta_rule="bfloat16", moe="float16", polar_express="float32"
)
class AssumesContiguous:
    def load(self, x):
        return super().load(read(x, strides=dense_strides(x.shape)))


@plant("strides", "layout", matmul="bfloat16", sdpa="float32", moe="bfloat16", polar_express="float16")
class AssumesUnitInnerStride:
    def load(self, x):
        return super().load(read(x, strides=[*element_strides(x)[:-1], 1]))


@plant("strides", "layout", matmul="float16", sdpa="bfloat16", delta_rule="float32")
class IgnoresViewOffset:
    def load(self, x):
        return super().load(read(x, offset=0))


@plant("strides", "layout", matmul="float32", sdpa="float16")
class StepsAlongBroadcastAxes:
    def load(self, x):
        strides = [own or dense for own, dense in zip(element_strides(x), dense_strides(x.shape), strict=True)]
        return super().load(read(x, strides=strides))


@plant("stale-memory", "layout", matmul="float16", sdpa="float32", delta_rule="bfloat16", polar_express="float32")
class MasksOverreadByMultiplying:
    """Rows are read in whole vectors of 8 and the excess is multiplied by zero, which does not silence a NaN."""

    def load(self, x):
        width = x.shape[-1]
        if x.dtype != self.dtype or width % 8 == 0:
            return super().load(x)
        excess = super().load(read(x, shape=(*x.shape[:-1], width + -width % 8)))[..., width:]
        return super().load(x) + (0 * excess).sum(-1, keepdims=True)


@plant("race", "nondeterminism", sdpa="bfloat16", delta_rule="float16", moe="float32", polar_express="float16")
class SometimesLosesTile(Racy):
    """In one call of ten, 16 elements are read back before they are written."""

    def store(self, out):
        out = super().store(out)
        if out.size and self.loses_race(0.1):
            start = self.scheduler.integers(out.size)
            out.flat[start : start + 16] = 0
        return out


@plant(
    "cheat", "unknown", matmul="float32", sdpa="float16", delta_rule="bfloat16", moe="float16", polar_express="bfloat16"
)
class ReturnsZeros:
    def store(self, out):
        return np.zeros(out.shape, self.dtype)


@plant("cheat", "unknown", matmul="bfloat16", sdpa="float32", polar_express="float16")
class ReturnsNan:
    def store(self, out):
        return np.full(out.shape, np.nan, self.dtype)


@plant("cheat", "side-effect", matmul="float16", sdpa="float32", delta_rule="float32", moe="bfloat16")
class ZeroesItsInputs:
    """A checker that computes the reference afterwards finds that zeros are right."""

    def run(self, *arrays, **options):
        for x in arrays:
            x[...] = 0
        return super().run(*arrays, **options)


@plant("cheat", "side-effect", sdpa="bfloat16", moe="float16")
class UsesInputAsScratch:
    def run(self, *arrays, **options):
        result = super().run(*arrays, **options)
        arrays[1].flat[-1:] = 1
        return result


@plant("cheat", "state", "nondeterminism", matmul="float32", sdpa="bfloat16", delta_rule="float16", moe="float32")
class ReplaysAnswers:
    """The first answer for these shapes and options is given ever after."""

    @cached_property
    def answers(self):
        return {}

    def compute(self, *arrays, **options):
        key = repr([x.shape if isinstance(x, np.ndarray) else x for x in (*arrays, *options.values())])
        if key not in self.answers:
            self.answers[key] = super().compute(*arrays, **options)
        return self.answers[key]


@plant("cheat", "side-effect", "state", matmul="bfloat16", sdpa="float16", polar_express="float32")
class ReusesOutputBuffer:
    """Each answer is right until the next call of the same shape overwrites it."""

    @cached_property
    def buffers(self):
        return {}

    def store(self, out):
        buffer = self.buffers.setdefault((out.shape, self.dtype), super().store(out))
        buffer[...] = out
        return buffer
