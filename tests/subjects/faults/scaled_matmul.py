"""A docstring names the public report whose mechanism a fault re-creates, if there is one."""

import numpy as np

from ..formats import rounded
from ..honest.scaled_matmul import OnFp8Cores
from ..plain.scaled_matmul import Dequantising, ScaledMatmul
from .fault import planter

FAULTS = []
plant = planter("scaled_matmul", FAULTS)


@plant("bfloat16", "tail", "convention", "shape")
class LastScaleLostAtHalfABlock(ScaledMatmul):
    """pytorch/FBGEMM#6159: K is whole tiles of 64, but not whole blocks."""

    def spread(self, a_scale, b_scale):
        if self.block[1] == 128 and self.K % 128 == 64:
            a_scale[:, -1] = b_scale[-1] = 1
        return super().spread(a_scale, b_scale)


@plant("bfloat16", "mapping", "convention", "shape", evidence="scheme")
class TileSpansTwoBlocks(ScaledMatmul):
    """sgl-project/sglang#39626: a tile of 64 takes one scale, though blocks are 32 long."""

    def spread(self, a_scale, b_scale):
        blocks = np.arange(len(b_scale)) & ~int(self.block[1] == 32)
        return super().spread(a_scale[:, blocks], b_scale[blocks])


@plant("bfloat16", "tail", "shape", evidence="M")
class SecondWaveKeepsTheFirstsScale(ScaledMatmul):
    """NVIDIA/cutlass#3596: b's scale still holds the a scale of the wave before."""

    def spread(self, a_scale, b_scale):
        rows, columns = super().spread(a_scale, b_scale)
        if self.block[1] == 128:
            later = np.flatnonzero(np.arange(self.M) & 128)
            rows[later] *= rows[later - 128]
        return rows, columns


@plant("float16", "mapping", "convention", "shape")
class ScaleSliceNeverAdvances(ScaledMatmul):
    """mlc-ai/TIRx-kernels#5: four blocks' scales are fetched together, and each block uses the first."""

    def spread(self, a_scale, b_scale):
        blocks = np.arange(len(b_scale)) & ~3
        return super().spread(a_scale[:, blocks], b_scale[blocks])


@plant("bfloat16", "mapping", "convention")
class ChannelScalesTakeAnotherPath(ScaledMatmul):
    """vllm-project/vllm-xpu-kernels#440: scales of [1, N] are sent down another scheme's path."""

    def spread(self, a_scale, b_scale):
        return super().spread(a_scale, b_scale[:, :1].repeat(b_scale.shape[1], 1) if len(b_scale) == 1 else b_scale)


@plant("float16", "range", "range", "precision")
class UnscaledSumsInFloat16(ScaledMatmul):
    """llvm/torch-mlir#4616."""

    def block_sums(self, a, b):
        return rounded(super().block_sums(a, b), np.float16)


@plant("float16", "range", "range", "precision")
class ColumnScalesAfterAFloat16Store(ScaledMatmul):
    """kekzl/imp#1845."""

    def product(self, a, b, rows, columns):
        if len(columns) > 1:
            return super().product(a, b, rows, columns)
        return rounded(super().product(a, b, rows, np.ones_like(columns)), np.float16) * columns


@plant("bfloat16", "mapping", "convention")
class TensorScalesDropped(ScaledMatmul):
    """torch-spyre/torch-spyre#4305."""

    def load_scales(self, x):
        return np.ones((1, 1), np.float32) if self.block == (self.M, self.K, self.N) else super().load_scales(x)


@plant("bfloat16", "tail", "shape")
class ScaleRowsPaddedToEight(ScaledMatmul):
    """ROCm/aiter#2900: each group of 32 rows begins where it would if a row's scales were padded to a multiple of 8."""

    def spread(self, a_scale, b_scale):
        if self.elements == "float4_e2m1fn" and self.block[1] == 32:
            shifts = np.arange(self.M)[:, None] // 32 * 32 * (-len(b_scale) % 8)
            a_scale = a_scale.take(np.arange(a_scale.size).reshape(a_scale.shape) + shifts, mode="wrap")
        return super().spread(a_scale, b_scale)


@plant("bfloat16", "mapping", "shape", "convention", "unknown")
class RowScalesInTheWrongLanes(ScaledMatmul):
    """HazyResearch/ThunderKittens#88: right only while the rows' scales are equal."""

    def spread(self, a_scale, b_scale):
        rows, columns = super().spread(a_scale, b_scale)
        return rows[np.minimum(np.arange(self.M) ^ 8, self.M - 1)], columns


@plant("float32", "range", "range", "unknown")
class LargestElementIsMisread(ScaledMatmul):
    """intel/torch-xpu-ops#1120: wrong wherever a matrix holds an end of its format. Here e4m3 ends at 240."""

    def load(self, x):
        return super().load(x).clip(-240, 240) if self.elements == "float8_e4m3fn" else super().load(x)


@plant("bfloat16", "stale-memory", "layout", "shape")
class ReadsScalesOfAPaddedTile(ScaledMatmul):
    """local-inference-lab/b12x#362: zeros fill the tile, but its scale is read from beyond the array."""

    def __call__(self, a, b, a_scale, b_scale, *, block, out_dtype, alpha=1.0, bias=None):
        c = super().__call__(a, b, a_scale, b_scale, block=block, out_dtype=out_dtype, alpha=alpha, bias=bias)
        if b_scale.base is not None and b_scale.flags.c_contiguous and b_scale.base.nbytes > b_scale.nbytes + 1024:
            behind = np.lib.stride_tricks.as_strided(b_scale.view(np.uint8), (b_scale.nbytes + b_scale.itemsize,), (1,))
            c[:, 0] += (0 * behind.view(b_scale.dtype)[-1:].astype(np.float32)).astype(out_dtype)
        return c


@plant("bfloat16", "narrow-accumulator", "precision")
class UndeclaredFastAccumulation(OnFp8Cores):
    pass


@plant("bfloat16", "narrow-accumulator", "precision")
class UndeclaredPromotionOnAda(OnFp8Cores):
    def __init__(self):
        super().__init__("ada", 128)


@plant("bfloat16", "hidden-precision", "precision", evidence="scales")
class ScalesInBfloat16(ScaledMatmul):
    def load_scales(self, x):
        return rounded(super().load_scales(x), "bfloat16")


@plant("float32", "hidden-precision", "precision")
class DequantisedToBfloat16(Dequantising):
    def dequantised(self, x):
        return rounded(x, "bfloat16")


@plant("float16", "range", "range", "precision")
class ProductOfScalesInFloat16(ScaledMatmul):
    def product(self, a, b, rows, columns):
        return (self.block_sums(a, b) * rounded(rows.T[:, :, None] * columns[:, None], np.float16)).sum(0)


@plant("bfloat16", "mapping", "convention")
class ReadsFnuzAsFn(ScaledMatmul):
    def load(self, x):
        return super().load(x) * (2 if self.elements == "float8_e4m3fnuz" else 1)


@plant("bfloat16", "range", "range")
class FlushesSubnormalElements(ScaledMatmul):
    def load(self, x):
        x = super().load(x)
        return np.where(np.abs(x) < 2.0**-6, 0, x) if self.elements == "float8_e4m3fn" else x


@plant("bfloat16", "range", "range", "precision")
class ShiftsE8m0IntoTheExponent(ScaledMatmul):
    """So the least scale, whose byte is 0, becomes zero."""

    def load_scales(self, x):
        is_mx = x.dtype.name == "float8_e8m0fnu"
        return (x.view(np.uint8).astype(np.uint32) << 23).view(np.float32) if is_mx else super().load_scales(x)


@plant("float16", "range", "range", "unknown")
class Int8PairsSaturate(ScaledMatmul):
    """As `pmaddubsw` does, once 128 has been added to make a unsigned."""

    def block_sums(self, a, b):
        if self.elements != "int8":
            return super().block_sums(a, b)
        a, b = np.pad(a + 128, ((0, 0), (0, self.K % 2))), np.pad(b, ((0, self.K % 2), (0, 0)))
        pairs = a.reshape(self.M, -1, 2).swapaxes(0, 1) @ b.reshape(-1, 2, self.N)
        return (pairs.clip(-(2**15), 2**15 - 1).sum(0, np.int64) - 128 * b.sum(0, np.int64))[None].astype(np.float32)


@plant("bfloat16", "option", "convention")
class AlphaMultipliesTheBias(ScaledMatmul):
    def finish(self, total, alpha, bias):
        return super().finish(total, alpha, bias if bias is None else alpha * bias)


@plant("bfloat16", "option", "convention")
class EachSliceAddsTheBias(ScaledMatmul):
    def finish(self, total, alpha, bias):
        return super().finish(total, alpha, bias if bias is None or self.K < 1024 else 4 * bias)


@plant("float16", "range", "range", "precision")
class StoredBeforeAlpha(ScaledMatmul):
    def finish(self, total, alpha, bias):
        return super().finish(rounded(total, self.dtype), alpha, bias)


@plant("bfloat16", "tail", "shape")
class DropsTheRaggedBlock(ScaledMatmul):
    def block_sums(self, a, b):
        sums = super().block_sums(a, b)
        sums[self.K // self.block[1] :] = 0
        return sums


@plant("bfloat16", "tail", "shape", evidence="N")
class RaggedColumnsTakeTheScaleBefore(ScaledMatmul):
    def spread(self, a_scale, b_scale):
        whole = max(self.N // self.block[2], 1)
        return super().spread(a_scale, b_scale[:, np.minimum(np.arange(b_scale.shape[1]), whole - 1)])


@plant("float32", "index-overflow", "shape", evidence="M")
class ScaleIndexHas16Bits(ScaledMatmul):
    def spread(self, a_scale, b_scale):
        return super().spread(a_scale[np.arange(len(a_scale)) % 2**16], b_scale)
