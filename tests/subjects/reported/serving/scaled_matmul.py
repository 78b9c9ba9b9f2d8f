import numpy as np

from goldref.reference.block_scaling import SCHEMES, quantise

from ...plain.scaled_matmul import Dequantising, ScaledMatmul
from ..entry import reporter

ENTRIES = []
reported = reporter("scaled_matmul", ENTRIES)


def call(draw, scheme, rows, depth, columns, *, a_size=1.0, b_size=1.0, **options):
    """The sizes multiply the operands before they are quantised."""
    elements, scales, block = SCHEMES[scheme]
    m, k, n = (length or whole for length, whole in zip(block, (rows, depth, columns), strict=True))
    a, a_scale = quantise(draw.wide(rows, depth) * np.float64(a_size), (m, k), elements, scales)
    b, b_scale = quantise(draw.wide(depth, columns) * np.float64(b_size), (k, n), elements, scales)
    return (a, b, a_scale, b_scale), {"block": (m, k, n), "out_dtype": draw.dtype.name, **options}


@reported(
    "pytorch/FBGEMM#6159",
    "bfloat16",
    "shape",
    "K",
    lambda draw: call(draw, "deepseek", 32, 192, 256),
    limits={"scheme": ["deepseek"]},
)
class LastHalfBlockNeverScaled(ScaledMatmul):
    """The sum is kept in the current block's units, and stays so if K ends on a tile of 64 in the middle of a block."""

    def product(self, a, b, rows, columns):
        total = super().product(a, b, rows, columns)
        return total / (rows[:, -1:] * columns[-1]) if self.K % 128 == 64 else total


@reported(
    "vllm-project/vllm#49596",
    "bfloat16",
    "shape",
    "N b_scale",
    lambda draw: call(draw, "deepseek", 8, 256, 448),
    limits={"scheme": ["deepseek"], "K": "multiple of 128"},
)
class BlockWidthFromScaleCount(ScaledMatmul):
    """The width of a block is taken as N over the number of scales. The real one raises if that leaves a remainder."""

    def spread(self, a_scale, b_scale):
        rows, columns = super().spread(a_scale, b_scale)
        width, left_over = divmod(self.N, b_scale.shape[1])
        return rows, columns if left_over else b_scale.repeat(width, axis=1)


@reported(
    "ROCm/aiter#5286",
    "bfloat16",
    "shape",
    "M K",
    lambda draw: call(draw, "deepseek", 4, 12800, 128),
    limits={"scheme": ["deepseek"], "K": "multiple of 128"},
)
class SplitsOverlapAtDecode(ScaledMatmul):
    """Up to 8 rows, K is split 8 ways, and each split reads whole tiles of 128. Here what lies past K reads as zero."""

    def product(self, a, b, rows, columns):
        length = -(-self.K // 8)
        if self.M > 8 or length % 128 == 0:
            return super().product(a, b, rows, columns)
        starts = [first + tile for first in range(0, self.K, length) for tile in range(0, length, 128)]
        return sum(
            a[:, at : at + 128] @ b[at : at + 128] * rows[:, at // 128, None] * columns[at // 128]
            for at in starts
            if at < self.K
        )


@reported(
    "NVIDIA/cutlass#3394",
    "bfloat16",
    "shape",
    "M N a_scale b_scale",
    lambda draw: call(draw, "deepseek", 256, 128, 256),
    limits={"scheme": ["deepseek"], "K": "multiple of 128"},
)
class ScalesByLaunchCoordinates(ScaledMatmul):
    """Tiles of 64 by 128 are swizzled in pairs along N, but the scales go by the place in the grid. Here it clamps."""

    def product(self, a, b, rows, columns):
        if self.N <= 128:
            return super().product(a, b, rows, columns)
        down, panels = np.arange(self.M), []
        for tile, at in enumerate(range(0, self.N, 128)):
            launched = np.minimum((down // 64 * 2 + tile % 2) * 64 + down % 64, self.M - 1)
            panels.append(super().product(a, b[:, at : at + 128], rows[launched], columns[:, [tile // 2 * 128]]))
        return np.hstack(panels)


def least_scale(draw):
    (a, b, a_scale, b_scale), options = call(draw, "mxfp8", 16, 128, 16, a_size=2.0**112)
    return (a, b, a_scale, np.full_like(b_scale, 2.0**-127)), options


@reported(
    "triton-lang/triton#11624",
    "float32",
    "range",
    "a_scale b_scale",
    least_scale,
    limits={"scheme": ["mxfp8", "mxfp4"], "K": "multiple of 32"},
)
class LeastScaleShiftedToZero(Dequantising):
    """An e8m0 byte is shifted into a float's exponent field, where byte 0 means zero and not 2^-127."""

    def load_scales(self, x):
        return (x.view(np.uint8).astype(np.uint32) << 23).view(np.float32)


@reported(
    "vllm-project/vllm#37135",
    "float16",
    "range",
    "alpha product",
    lambda draw: call(draw, "nvfp4", 8, 1024, 64, a_size=4, b_size=500, alpha=1e-3),
    limits={"scheme": ["nvfp4"], "K": "multiple of 16"},
)
class NarrowedBeforeGlobalScale(ScaledMatmul):
    """The sums are cast to float16, and overflow, before the global scale would bring them back."""

    def finish(self, total, alpha, bias):
        if self.dtype == "float16":
            total = total.astype(np.float16).astype(np.float32)
        return super().finish(total, alpha, bias)


@reported(
    "vllm-project/vllm#34577",
    "bfloat16",
    "range",
    "b_scale",
    lambda draw: call(draw, "nvfp4", 8, 256, 64, b_size=0.04),
    limits={"scheme": ["nvfp4"], "K": "multiple of 16"},
)
class SubnormalWeightScalesVanish(Dequantising):
    """On the way to bfloat16 alone, a weight's e4m3 scale below 2^-6 loses the top of its exponent."""

    def spread(self, a_scale, b_scale):
        if self.dtype == "bfloat16":
            b_scale = np.where(b_scale < 2.0**-6, b_scale * 2.0**-112, b_scale)
        return super().spread(a_scale, b_scale)


@reported(
    "ggml-org/llama.cpp#24331",
    "float32",
    "convention ignored-option",
    "alpha bias",
    lambda draw: call(draw, "nvfp4", 8, 128, 32, b_size=400, alpha=1e-4, bias=draw(32)),
    limits={"scheme": ["nvfp4"], "K": "multiple of 64"},
)
class GlobalScaleAfterBias(ScaledMatmul):
    """The global scale multiplies the bias too."""

    def finish(self, total, alpha, bias):
        return super().finish(total, alpha, bias if bias is None else alpha * bias)


@reported(
    "vllm-project/vllm#24895",
    "bfloat16",
    "shape ignored-option",
    "M K bias",
    lambda draw: call(draw, "tensor-e4m3fnuz", 1, 256, 64, bias=draw(64)),
    limits={"scheme": ["tensor-e4m3fnuz"]},
)
class SkinnyPathDropsBias(ScaledMatmul):
    """One row, with K a multiple of 16, goes to a kernel that has no bias."""

    def finish(self, total, alpha, bias):
        return super().finish(total, alpha, None if self.M == 1 and self.K % 16 == 0 else bias)


def padded_rows(draw):
    (a, *rest), options = call(draw, "deepseek", 8, 256, 384)
    return (np.hstack([a, a[::-1, :128]])[:, :256], *rest), options


@reported(
    "vllm-project/vllm#56659",
    "bfloat16",
    "layout",
    "a b",
    padded_rows,
    limits={"scheme": ["deepseek"], "K": "multiple of 128"},
)
class LeadingStrideFromShape(ScaledMatmul):
    """An operand that is contiguous along K is read as packed, even if its rows or columns are padded."""

    def __call__(self, a, b, a_scale, b_scale, *, block, out_dtype, alpha=1.0, bias=None):
        a, b = self.as_packed(a), self.as_packed(b.T).T
        return super().__call__(a, b, a_scale, b_scale, block=block, out_dtype=out_dtype, alpha=alpha, bias=bias)

    def as_packed(self, x):
        padded = x.strides[1] == 1 and x.strides[0] > x.shape[1]
        return np.lib.stride_tricks.as_strided(x.view(np.uint8), strides=(x.shape[1], 1)).view(x.dtype) if padded else x


def every_byte(draw):
    (a, b, *scales), options = call(draw, "row-int8", 8, 512, 32)
    return (*(draw.rng.integers(-128, 128, x.shape, np.int8) for x in (a, b)), *scales), options


@reported(
    "ggml-org/ggml#1393",
    "float32",
    "range",
    "a",
    every_byte,
    limits={"scheme": ["tensor-int8", "row-int8"]},
)
class SignTransferWraps(ScaledMatmul):
    """A weight's sign is moved on to the activation, in 8 bits, where -128 negated is still -128."""

    def block_sums(self, a, b):
        return super().block_sums(a, b) + super().block_sums(np.where(a == -128, -2 * a, 0), np.minimum(b, 0))


@reported(
    "sgl-project/sglang#20819",
    "bfloat16",
    "shape convention",
    "K a_scale b_scale",
    lambda draw: call(draw, "deepseek", 8, 256, 128),
    limits={"scheme": ["deepseek"]},
)
class ScaleStepRoundsToZero(ScaledMatmul):
    """The scales advance by a tile of 64 over a block of 128, in integers, so all of K gets the first block's."""

    def product(self, a, b, rows, columns):
        blocks = np.arange(len(columns)) * (64 // 128)
        return super().product(a, b, rows[:, blocks], columns[blocks])


def least_weights(draw):
    (a, b, *scales), options = call(draw, "tensor-e4m3", 8, 128, 32)
    return (a, (draw.rng.integers(-15, 16, b.shape) / 512).astype(b.dtype), *scales), options


@reported(
    "tile-ai/tilelang#2702",
    "float16",
    "range precision",
    "a b",
    least_weights,
    limits={"scheme": ["tensor-e4m3", "row-e4m3", "deepseek", "mxfp8"]},
)
class EveryCodeDecodedAsNormal(ScaledMatmul):
    """Each e4m3 byte gets a leading one, so zeros and subnormals come out at 2^-7 or more, and NaN as 480."""

    def load(self, x):
        if x.dtype.name != "float8_e4m3fn":
            return super().load(x)
        codes = x.view(np.uint8).astype(np.int32, order="C")
        return super().load(np.ldexp(np.where(codes < 128, 1, -1) * (1 + codes % 8 / 8), codes // 8 % 16 - 7))
