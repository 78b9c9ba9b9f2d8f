import numpy as np

from ..formats import as_f16, keep_bits
from ..plain.small_ops import Gated
from .fault import planter
from .memory import element_strides, read

FAULTS = []
plant = planter("gated_activation", FAULTS)


@plant("float16", "option", "ignored-option")
class TanhForExactGelu(Gated):
    def gelu(self, x):
        return self.gelu_tanh(x)


@plant("bfloat16", "option", "ignored-option")
class QuickGelu(Gated):
    def gelu_tanh(self, x):
        return x * self.sigmoid(1.702 * x)


@plant("bfloat16", "unstable", "range")
class SigmoidOverflows(Gated):
    def sigmoid(self, x):
        return np.exp(x) / (1 + np.exp(x))


@plant("float16", "unstable", "range")
class TanhFromExponentials(Gated):
    def tanh(self, x):
        return (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)


@plant("float32", "hidden-precision", "precision")
class ApproximateTanh(Gated):
    def tanh(self, x):
        return keep_bits(super().tanh(x), 12)


@plant("float32", "hidden-precision", "precision")
class SiluFromFloat16Table(Gated):
    def sigmoid(self, x):
        return super().sigmoid(as_f16(x))


@plant("bfloat16", "range", "range")
class ProductInFloat16(Gated):
    def store(self, out):
        return super().store(as_f16(out))


@plant("bfloat16", "range", "range")
class ClampsGate(Gated):
    """A limit that only some models have."""

    def silu(self, x):
        return super().silu(np.minimum(x, 7))


@plant("float16", "tail", "shape")
class LastVectorUnwritten(Gated):
    def store(self, out):
        width = out.shape[-1]
        return super().store(np.where((np.arange(width) < width - width % 8) | (width < 256), out, 0))


@plant("bfloat16", "strides", "layout")
class UpTakesStridesOfGate(Gated):
    def run(self, gate, up, **options):
        return super().run(gate, read(up, strides=element_strides(gate)), **options)
