import numpy as np

from ..formats import rounded
from ..plain.small_ops import CrossEntropy, Gated, LayerNorm, RmsNorm, Rope, Softmax
from .entry import reporter

ENTRIES = []


def reported(op, *entry, **declarations):
    return reporter(op, ENTRIES)(*entry, **declarations)


@reported(
    "rms_norm",
    "ROCm/aiter#5044",
    "float16",
    "shape nondeterminism",
    "H T",
    lambda draw: ((draw(7, 769), draw(769)), {}),
)
class OddRowSpillsIntoNext(RmsNorm):
    """A 16-bit row of odd length up to 8192 is stored in pairs, and races the next row for its first element."""

    def __init__(self):
        super().__init__()
        self.race = np.random.default_rng(0)

    def compute(self, x, w, **options):
        result = super().compute(x, w, **options)
        if self.dtype.itemsize == 2 and x.shape[1] % 2 and x.shape[1] <= 8192:
            # The weight past the end is taken to read as zero.
            result[0][1:, 0][self.race.random(len(x[1:])) < 0.5] = 0
        return result


@reported(
    "rms_norm",
    "linkedin/Liger-Kernel#74",
    "bfloat16",
    "ignored-option convention",
    "weight_offset",
    lambda draw: ((draw(2, 16), draw(16)), {"weight_offset": 1.0}),
)
class WeightWithoutOffset(RmsNorm):
    """The weight is used as it is stored, even where it is kept as a difference from one."""

    def gain(self, w, offset):
        return super().gain(w, 0.0)


@reported(
    "layer_norm",
    "microsoft/onnxruntime#28463",
    "float32",
    "precision range",
    "x variance",
    lambda draw: ((np.float32([[40000], [80000]]) + np.arange(4, dtype=np.float32), draw(4), draw(4)), {}),
)
class VarianceFromRawMoments(LayerNorm):
    """The variance is the mean square less the squared mean, which cancel if the mean is far above the spread."""

    def moments(self, x):
        mean = self.mean(x)
        return mean, self.mean(x * x) - mean * mean


def partly_rotated(x):
    return (x, np.arange(1, len(x) + 1, dtype=np.int32)), {"rotary_dim": 8}


@reported(
    "rope",
    "pie-project/pie#602",
    "bfloat16",
    "ignored-option convention",
    "rotary_dim",
    lambda draw: partly_rotated(draw(4, 2, 32)),
)
class PartialTurnByHeadWidth(Rope):
    """A partial rotation of split halves takes its frequencies and its partners' distance from the whole head."""

    def compute(self, x, positions, **options):
        self.halves = not options["interleaved"]
        return super().compute(x, positions, **options)

    def frequencies(self, theta, width):
        return super().frequencies(theta, self.head_dim if self.halves else width)[: width // 2]

    def pairs(self, width, interleaved):
        first, second = super().pairs(width, interleaved)
        return first, second if interleaved else first + self.head_dim // 2


@reported(
    "rope",
    "ggml-org/llama.cpp#14580",
    "float32",
    "layout",
    "x rotary_dim",
    lambda draw: partly_rotated(draw(4, 4, 16)[:, :2]),
)
class UnturnedTailReadAsDense(Rope):
    """The channels past the rotated ones are copied as if the input had no gaps, which here read as zeros."""

    def run(self, x, positions, **options):
        self.strides = np.array(x.strides) // x.itemsize
        return super().run(x, positions, **options)

    def passed_through(self, x):
        if not x.size:
            return x.copy()
        places = np.tensordot(self.strides, np.indices(x.shape), 1)
        within = (places >= 0) & (places < x.size)
        memory = np.zeros(x.size, x.dtype)
        memory[places[within]] = x[within]
        return memory.reshape(x.shape)


def long_masked_row(draw):
    x = draw(1, 32769)
    x[:, 5] = -np.inf
    return (x,), {}


@reported("softmax", "flagos-ai/FlagGems#330", "float32", "mask-sentinel shape range", "x N", long_masked_row)
class LaneStartsOnMaskedElement(Softmax):
    """Past 32768 columns each of 4096 lanes keeps a running maximum, and one that starts on -inf turns to NaN."""

    def compute(self, x, *, log):
        out = super().compute(x, log=log)
        if not log and x.shape[-1] > 32768:
            out[np.isneginf(x[..., :4096]).any(-1)] = np.nan
        return out


@reported(
    "gated_activation",
    "intel/llm-scaler#484",
    "float16",
    "range",
    "gate gate_function",
    lambda draw: ((draw(2, 32, scale=12), draw(2, 32)), {"gate_function": "gelu-tanh"}),
)
class TanhFromOneExponential(Gated):
    """The tanh is a ratio of terms in exp(2z), which both overflow float32 once the gate passes about 10."""

    def tanh(self, x):
        grown = np.exp(2 * x)
        return (grown - 1) / (grown + 1)


@reported(
    "cross_entropy",
    "pytorch/pytorch#73205",
    "float32",
    "ignored-option convention",
    "label_smoothing ignore_index labels reduction",
    lambda draw: ((draw(4, 8), np.int32([3, -100, 0, -100])), {"label_smoothing": 0.2, "reduction": "mean"}),
)
class SmoothingCountsIgnoredRows(CrossEntropy):
    """In a sum or a mean, the uniform part of a smoothed loss is taken over every row, ignored or not."""

    def compute(self, x, labels, *, ignore_index, smoothing, reduction):
        options = {"ignore_index": ignore_index, "reduction": reduction}
        if not smoothing or reduction == "none" or self.counted(labels, ignore_index).all():
            return super().compute(x, labels, smoothing=smoothing, **options)
        uniform = self.losses(x, self.mean(x)).sum() / (len(x) if reduction == "mean" else 1)
        return (1 - smoothing) * super().compute(x, labels, smoothing=0.0, **options) + smoothing * uniform


@reported(
    "layer_norm",
    "triton-lang/triton#9838",
    "float32",
    "shape",
    "H",
    lambda draw: ((draw(4, 17, mean=1), draw(17), draw(17)), {}),
)
class PaddingEntersVariance(LayerNorm):
    """A row is filled with zeros to a power of two, and their distance from the mean counts toward the variance."""

    def moments(self, x):
        (mean, variance), width = super().moments(x), x.shape[-1]
        spare = (1 << (width - 1).bit_length()) - width
        return mean, variance + spare / width * mean * mean if spare else variance


class UnfusedRmsNorm(RmsNorm):
    def __call__(self, x, w, *, eps=1e-6):
        return super().__call__(x, w, eps=eps)


@reported("rms_norm", "ModelTC/LightLLM#1467", "float16", "layout", "x", lambda draw: ((draw(64, 8).T, draw(64)), {}))
class SecondPassLosesColumnStride(UnfusedRmsNorm):
    """The mean square follows the columns' stride, but the values that it scales do not. Gaps read as zeros here."""

    def run(self, x, w, **options):
        self.strides = np.array(x.strides) // x.itemsize
        return super().run(x, w, **options)

    def compute(self, x, w, **options):
        self.measured = x
        if x.size and self.strides[1] != 1:
            places = np.tensordot(self.strides, np.indices(x.shape), 1)
            places -= places.min()
            memory = np.zeros(places.max() + x.shape[1], x.dtype)
            memory[places] = x
            x = memory[places[:, :1] + np.arange(x.shape[1])]
        return super().compute(x, w, **options)

    def mean_square(self, h):
        return super().mean_square(self.measured)


@reported(
    "rope",
    "sgl-project/sglang-jax#1472",
    "bfloat16",
    "precision",
    "positions frequencies angles",
    lambda draw: ((draw(1, 2, 128), np.int32([4095])), {}),
)
class FrequenciesInInputType(Rope):
    """The frequencies are rounded to the input type, so the float32 angles drift as the position grows."""

    def frequencies(self, theta, width):
        return rounded(super().frequencies(theta, width), self.dtype)
