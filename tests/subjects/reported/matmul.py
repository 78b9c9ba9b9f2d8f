import gguf
import numpy as np

from goldref.reference.quantised import dequantise

from ..formats import as_f16, rounded
from ..plain.matmul import Matmul
from .entry import reporter

ENTRIES = []
reported = reporter("matmul", ENTRIES)
Q8_0 = {"quantization": "Q8_0"}


class Quantised(Matmul):
    def __call__(self, a, b, *, quantization=None):
        self.quantised = quantization is not None
        return self.run(a, dequantise(b, quantization).mT if self.quantised else b)


@reported(
    "huggingface/candle#3960",
    "float32",
    "layout",
    "a",
    lambda draw: ((np.broadcast_to(draw(4, 8), (3, 4, 8)), draw(3, 8, 5)), {}),
)
class FoldsBatchIntoColumns(Matmul):
    """With a batch stride of 0 in `a` and a dense batch in `b`, one wide product overwrites its own rows."""

    def __call__(self, a, b):
        batch = a.shape[:-2]
        repeated = np.prod(batch) > 1 and all(s == 0 or n == 1 for s, n in zip(a.strides, batch, strict=False))
        self.folds = repeated and batch == b.shape[:-2] and b.flags.c_contiguous
        return self.run(a, b)

    def compute(self, a, b):
        if not (self.folds and a.size and b.size):
            return super().compute(a, b)
        (m, k), n = a.shape[-2:], b.shape[-1]
        width = b.size // k
        wide = a.reshape(-1, m, k)[0] @ b.ravel()[n * np.arange(k)[:, None] + np.arange(width)]
        out = np.zeros(m * width, a.dtype)
        for i, row in enumerate(wide):
            out[i * n : i * n + width] = row
        return out.reshape(*a.shape[:-1], n)


@reported(
    "gradium-ai/xn#50",
    "float32",
    "layout",
    "a b",
    lambda draw: ((draw(2, 5, 3, 8).swapaxes(1, 2), draw(2, 3, 8, 4)), {}),
)
class OneBatchStride(Matmul):
    """Steps through all batch axes by the innermost one's stride, which is wrong where they do not collapse."""

    def __call__(self, a, b):
        return self.run(self.walk(a), self.walk(b))

    def walk(self, x):
        axes = [(n, s) for n, s in zip(x.shape[:-2], x.strides, strict=False) if n > 1]
        if len(axes) < 2 or not x.size or min(x.strides) < 0:
            return x
        true = np.tensordot(x.strides, np.indices(x.shape), 1) // x.itemsize
        memory = np.zeros(true.max() + 1, x.dtype)
        memory[true] = x
        matrices = true.reshape(-1, *x.shape[-2:])
        walked = matrices[0] + axes[-1][1] // x.itemsize * np.arange(len(matrices))[:, None, None]
        return memory.take(walked, mode="wrap").reshape(x.shape)


@reported(
    "ml-explore/mlx#1758",
    "float16",
    "shape",
    "quantization M b_batch",
    lambda draw: ((draw(2, 3, 64), draw.q8_0(2, 8, 64)), Q8_0),
)
class BatchedVectorOutputStride(Quantised):
    """The vector path for a batch of quantised matrices leaves M out of the output's batch stride.

    The report's bound of 6 for that path is read as a bound on the rows.
    """

    def compute(self, a, b):
        out = super().compute(a, b)
        m, n = out.shape[-2:]
        if not (self.quantised and np.prod(b.shape[:-2]) > 1 and 1 < m < 6):
            return out
        rows = np.zeros_like(out).reshape(-1, n)
        for i, matrix in enumerate(out.reshape(-1, m, n)):
            rows[i : i + m] = matrix
        return rows.reshape(out.shape)


@reported(
    "ggml-org/llama.cpp#8311",
    "float32",
    "shape",
    "quantization K",
    lambda draw: ((draw(16, 192), draw.q8_0(8, 192)), Q8_0),
    precision="q8-activations",
)
class StreamKRounding(Quantised):
    """The shares of K assume whole iterations of 128. The report gives no exact effect; here the rest is lost."""

    def compute(self, a, b):
        k = a.shape[-1]
        end = k - k % 128 if self.quantised and k > 128 else k
        return super().compute(a[..., :end], b[..., :end, :])


@reported(
    "ggml-org/llama.cpp#26044",
    "float32",
    "range",
    "quantization M output",
    lambda draw: ((draw(64, 64, scale=8000), draw.q8_0(8, 64)), Q8_0),
    precision="q8-activations",
)
class HalfFallbackFromSixtyFourRows(Quantised):
    """From 64 rows, quantised weights go to a float16 product, which large activations overflow."""

    def compute(self, a, b):
        if self.quantised and a.shape[-2] >= 64:
            return as_f16(as_f16(a) @ as_f16(b))
        return super().compute(a, b)


@reported(
    "pytorch/pytorch#25241",
    "float16",
    "shape",
    "a_batch b_batch",
    lambda draw: ((draw(65536, 1, 2), draw(65536, 2, 1)), {}),
)
class GridLimitOnBatch(Matmul):
    """In float16, only the first 65535 matrices of a batch are computed."""

    def compute(self, a, b):
        out = super().compute(a, b)
        if self.dtype == np.float16 and out.size:
            out.reshape(-1, *out.shape[-2:])[65535:] = 0
        return out


@reported(
    "pytorch/pytorch#195012",
    "float32",
    "shape",
    "K M N a_batch",
    lambda draw: ((draw(1, 16, 32767), draw(1, 32767, 16)), {}),
)
class LongBatchedTailUnclipped(Matmul):
    """A batched product with K >= 32767 and M, N >= 16 sums the memory after its last tile of K.

    The tile of 16 and the memory's contents, here the operands' first elements, are assumed.
    """

    def compute(self, a, b):
        out, k = super().compute(a, b), a.shape[-1]
        if out.ndim > 2 and k >= 32767 and min(out.shape[-2:]) >= 16:
            out += a[..., : -k % 16] @ b[..., : -k % 16, :]
        return out


@reported("pytorch/pytorch#117549", "float32", "shape", "M N K", lambda draw: ((draw(2, 3), draw(3, 32769)), {}))
class SizesPastFifteenBits(Matmul):
    """Wrong once any size exceeds 32768. The report gives no mechanism; here indices wrap."""

    def compute(self, a, b):
        m, k, n = (np.arange(size) % 32768 for size in (*a.shape[-2:], b.shape[-1]))
        if max(len(m), len(k), len(n)) > 32768:
            a, b = a[..., m[:, None], k], b[..., k[:, None], n]
        return super().compute(a, b)


def column_major(x):
    return x.strides[-2] == x.itemsize and x.strides[-1] >= x.shape[-2] * x.itemsize


@reported(
    "ROCm/composable_kernel#512",
    "float16",
    "shape layout",
    "K b",
    lambda draw: ((draw(4, 133), draw(8, 133).T), {}),
)
class TransposedWeightsInWholeVectors(Matmul):
    """In float16, a transposed `b` is loaded in vectors along K, here of 8, and a partial last vector is lost."""

    def __call__(self, a, b):
        self.vectors = a.dtype == np.float16 and column_major(b)
        return self.run(a, b)

    def compute(self, a, b):
        end = a.shape[-1] // 8 * 8 if self.vectors else None
        return super().compute(a[..., :end], b[..., :end, :])


@reported("modular/modular#6932", "float32", "shape layout", "N b", lambda draw: ((draw(64, 32), draw(1, 32).T), {}))
class TransposedColumnNeverStored(Matmul):
    """With a transposed `b` of one column nothing is stored, and the output keeps what it held, here zeros."""

    def __call__(self, a, b):
        out = self.run(a, b)
        return np.zeros_like(out) if b.shape[-1] == 1 and b.shape[-2] > 1 and column_major(b) else out


class QuantisedWithBias(Matmul):
    def __call__(self, a, b, *, quantization=None, bias=None):
        self.quantization = quantization
        return self.run(a, b if quantization is None else dequantise(b, quantization).mT, bias=bias)

    def compute(self, a, b, *, bias):
        return self.product(a, b) if bias is None else self.product(a, b) + bias


def two_bit_weights(draw):
    blocks = draw.rng.integers(0, 256, (8, 84), np.uint8)
    blocks[:, 80:] = np.float16([0.01, 0.015]).view(np.uint8)  # A block ends with its two float16 scales.
    return (draw(2, 256), blocks), {"quantization": "Q2_K", "bias": draw(8)}


@reported("microsoft/onnxruntime#28742", "float32", "ignored-option", "bias quantization", two_bit_weights)
class LookupPathDropsBias(QuantisedWithBias):
    """Weights of two bits go to a product by table lookup, which is never handed the bias."""

    def compute(self, a, b, *, bias):
        return super().compute(a, b, bias=None if self.quantization in ("Q2_K", "TQ2_0") else bias)


def cancelling_halves(draw):
    a = draw(16, 14336, mean=1)
    a[:, 7168:] *= -1
    return (a, draw(14336, 64, mean=1)), {}


@reported("modular/modular#7165", "bfloat16", "precision", "K M product", cancelling_halves)
class SplitSumsInOutputType(Matmul):
    """The shares of a long K are stored in the output's type, and added in it.

    The report has 6 shares for few rows and 3 for 512, at 4096 columns. A share of at least 1024 is assumed.
    """

    def compute(self, a, b):
        m, (k, n) = a.shape[-2], b.shape[-2:]
        shares = min(6 if m <= 64 else 3, k // 1024)
        if shares < 2 or m > 512 or n > 4096:
            return super().compute(a, b)
        total = 0
        for left, right in zip(np.array_split(a, shares, -1), np.array_split(b, shares, -2), strict=True):
            total = rounded(total + rounded(self.product(left, right), self.dtype), self.dtype)
        return total


def one_loud_block(draw):
    a = draw(4, 64)
    a[1, 32:] = draw(32, scale=300, mean=2500)
    return (a, gguf.quantize(draw.wide(8, 64), gguf.GGMLQuantizationType.Q4_1)), {"quantization": "Q4_1"}


@reported(
    "ikawrakow/ik_llama.cpp#1659", "float32", "range", "a quantization", one_loud_block, precision="q8-activations"
)
class BlockSumOverflowsHalf(QuantisedWithBias):
    """Formats with an offset multiply it by the sum of each 32 activations, and that sum is kept in float16."""

    def compute(self, a, b, *, bias):
        out = super().compute(a, b, bias=bias)
        if self.quantization not in ("Q4_1", "Q5_1", "Q4_K", "Q5_K", "IQ1_S"):
            return out
        sums = as_f16(a.reshape(*a.shape[:-1], a.shape[-1] // 32, 32).sum(-1))
        return np.where(np.isinf(sums).any(-1, keepdims=True), np.nan, out)
