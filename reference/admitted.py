"""The ways of adding up products that one Precision admits. A budget envelops draws of them all."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from goldref.reference.formats import FLOAT16, FLOAT32, Array
from goldref.reference.precision import Precision
from goldref.reference.rounded import RoundedArithmetic
from goldref.reference.tensor_cores import TENSOR_CORES

#: For each dtype, the tensor core that cuts products most. Operands are rounded by the sites and the Precision.
_COARSEST = {
    "float16": TENSOR_CORES["v100"]["float16"],
    "bfloat16": TENSOR_CORES["a100"]["bfloat16"],
    "float32": replace(TENSOR_CORES["a100"]["tf32"], operands=FLOAT32),
}
_LEAST_FLOAT16 = FLOAT16.smallest_normal * 2.0 ** (1 - FLOAT16.bits)
# Draws take these in turn. They are odd in number, so that each meets every form and both orders.
_SPLITS = (16, 2, 64, 5, 32, 8, 3)
# No slice is shorter than one tensor-core instruction.
_SHORTEST_SLICE = 8


class TensorCoreArithmetic(RoundedArithmetic):
    """Matrix products run on tensor cores, which cut each product. Plain sums stay on the ordinary cores."""

    cores = _COARSEST

    def _multiply(self, a: Array, b: Array) -> Array:
        core = self.cores[self._dtype]
        # A subnormal float16 aligns its block as if it were larger. Values below them all never were float16.
        if core.operands == FLOAT16 and any(((x != 0) & (np.abs(x) < _LEAST_FLOAT16 / 2)).any() for x in (a, b)):
            core = replace(core, operands=FLOAT32)
        return self._accumulate("product", a, b, lambda a, b: core.matmul(a, b).astype(np.float64))

    def _factor(self, name: str) -> float:
        """The first draw multiplies the operands as they are.

        Sums that hover at a power of two are cut twice as coarsely above it as below. So they drift apart, where sums
        of any other size drift together, and dither would move them all to some other size.
        """
        return 1.0 if self._draw == 0 and name in ("operands", "product") else super()._factor(name)

    def _cuts_terms(self) -> bool:
        """In either order of summation. Cut terms share their sign, so the passes all lose in the same direction."""
        return True

    def _add_passes(self, passes: list[tuple[Array, Array]]) -> Array:
        """The passes take turns at one accumulator, so a small product loses as much as a large one."""
        left, right = np.stack([a for a, _ in passes], -1), np.stack([b for _, b in passes], -2)
        depth = left.shape[-2] * len(passes)
        right = right.reshape(*right.shape[:-3], depth, right.shape[-1])
        return self._multiply(left.reshape(*left.shape[:-2], depth), right)


class DriftingArithmetic(TensorCoreArithmetic):
    """The A100 cuts a bit off each float16 block's sum, which the V100 never had.

    Products of both signs lose as much up as down. Their sum only shrinks, so a long one loses more than on a V100.
    """

    cores = _COARSEST | {"float16": TENSOR_CORES["a100"]["float16"]}


class SplitKArithmetic(RoundedArithmetic):
    """A product is split along its inner dimension, and the slices are stored and added in a narrow format.

    How a library slices is its own affair. So with `draw=None`, every sum that some slicing might round is off.
    """

    def _multiply(self, a: Array, b: Array) -> Array:
        format, depth = self._precision.partial_sum_format(self._dtype), a.shape[-1]
        splits = min(_SPLITS[(self._draw or 0) // 2 % len(_SPLITS)], depth // _SHORTEST_SLICE)
        if splits < 2:
            return super()._multiply(a, b)
        if self._draw is None:
            has_several_terms = np.abs(np.sign(a)) @ np.abs(np.sign(b)) > 1
            return a @ b + np.where(has_several_terms, 2 * format.spacing(np.abs(a) @ np.abs(b)), 0.0)
        total = np.zeros(())
        for start, stop in list(pairwise(depth * n // splits for n in range(splits + 1)))[self._order]:
            part = super()._multiply(a[..., start:stop], b[..., start:stop, :])
            total = self._round("partial sums", format, total + self._round("partial sums", format, part))
        return total


class Fp8CoreArithmetic(RoundedArithmetic):
    """FP8 products run on Hopper's tensor cores, whose sums keep 13 bits until they are promoted to float32."""

    gpu = "h100"

    def block_sums(self, a: Array, b: Array, block: int) -> Array:
        """[M, N, blocks]: a [M, K] @ b [K, N] over each `block` of K, for arrays in FP8 dtypes."""
        # Of two formats, e4m3 aligns its subnormals more coarsely.
        core = TENSOR_CORES[self.gpu][min(a.dtype.name, b.dtype.name)]
        block, promotion = min(block, len(b)), self._precision.fp8_promotion
        interval = min(promotion, block) if isinstance(promotion, int) else block
        # The first draw multiplies the operands as they are, and so has the GPU's own bits.
        factor = self._factor("product") if self._draw else 1.0
        left, right = (_in_runs(_in_runs(self.lift(x), block)[..., self._order], interval) for x in (a, b.T))
        sums = core.dot(left[:, None] * factor, right[None]).astype(np.float64) / factor
        return self.sum(sums)[..., 0]


class AdaFp8Arithmetic(Fp8CoreArithmetic):
    """Ada cuts its sum twice as often."""

    gpu = "ada"


FP8_CORES = (Fp8CoreArithmetic, AdaFp8Arithmetic)


def _in_runs(x: Array, length: int) -> Array:
    """The last axis as two, of which the inner has `length`. Zeros fill the last run."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % length)])
    return padded.reshape(*x.shape[:-1], -1, length)


class Series(NamedTuple):
    """Draws of one arithmetic."""

    arithmetic: type[RoundedArithmetic]
    precision: Precision
    #: It gets one draw for this many of the first series.
    stride: int = 1


def admitted(precision: Precision, dtype: str, *, narrow: bool = False) -> list[Series]:
    """The cheapest series first. The operands are in `dtype`, unless they are `narrow` whatever it is.

    A float32 accumulator that may truncate may also round to nearest. It keeps every series that it would have had
    without that declaration, draw for draw, so that declaring `tensor-core` cannot turn a pass into a failure.
    """
    truncates = precision.accumulator_format(dtype) == replace(FLOAT32, truncates=True)
    nearest = replace(precision, accumulator_rounding="nearest", accumulator_block=1) if truncates else precision
    series = [Series(RoundedArithmetic, nearest)]
    if truncates:
        series.append(Series(RoundedArithmetic, precision))
    if not precision.partial_sum_format(dtype).holds(FLOAT32):
        series.append(Series(SplitKArithmetic, nearest))
    if truncates or narrow or dtype != "float32":
        # Its products take twenty times as long, and its errors, being mostly a drift, vary little between draws.
        series.append(Series(TensorCoreArithmetic, nearest, stride=4))
    if dtype == "float16":
        series.append(Series(DriftingArithmetic, nearest, stride=12))
    if narrow and precision.fp8_promotion:
        series += [Series(arithmetic, nearest, stride=4) for arithmetic in FP8_CORES]
    return series
