"""How NVIDIA's tensor cores add up products, bit for bit.

Products are exact and not normalised: a product's exponent is the sum of its operands' stored exponents. A block of
products and the accumulator are aligned to the largest exponent among them, and each is cut towards zero. They are then
added exactly, and the sum is cut towards zero to float32. docs/tensor-cores.md says what was compared with hardware.
"""

import math
from dataclasses import dataclass

import numpy as np

from goldref.reference.formats import BFLOAT16, FLOAT16, FLOAT32, FORMATS, Array, Format, binade

# Products held at once. Few enough to stay in the CPU's cache, which also bounds the memory that a call needs.
_TILE = 2**17
# Operands within this factor of 1 have products that float32 holds exactly, and sums that are normal numbers.
_MODERATE = 2.0**45
# Beyond every product of two float32 numbers, and well within float64.
_EXTREME = 2.0**400


@dataclass(frozen=True)
class TensorCore:
    """One GPU's arithmetic for one type of operand.

    Attributes:
        operands: The format that it reads.
        block: How many products it adds to the accumulator in one step.
        fraction_bits: How many bits each addend keeps below the largest exponent of its step.
        result_bits: The significand of the accumulator after each step.
    """

    operands: Format
    block: int
    fraction_bits: int
    result_bits: int = FLOAT32.bits

    def matmul(self, a: Array, b: Array, c: Array | float = 0.0) -> Array:
        """c + a @ b as float32, for a [..., M, K], b [..., K, N] and c that broadcasts to [..., M, N]."""
        if b.shape[-1] < min(a.shape[-2], 32):  # NumPy is fast only along a long last axis.
            return np.ascontiguousarray(self.matmul(b.mT, a.mT, np.atleast_2d(c).mT).mT)
        return self.dot(a[..., :, None, :], b.mT[..., None, :, :], c)

    def dot(self, a: Array, b: Array, c: Array | float = 0.0) -> Array:
        """c + a.b over the last axis, as float32. The other axes broadcast."""
        shape = np.broadcast_shapes(a.shape[:-1], b.shape[:-1], np.shape(c))
        total = np.array(np.broadcast_to(c, shape), np.float64, order="C", ndmin=1)
        with np.errstate(all="ignore"):  # Infinities and NaNs take their IEEE course.
            left, right = (self._read(x, total.ndim) for x in (a, b))
            if not (left.dtype == right.dtype == np.float32):
                left, right = left.astype(np.float64, copy=False), right.astype(np.float64, copy=False)
            if total.size:
                self._add_in_tiles(left, right, total)
            return total.astype(np.float32).reshape(shape)

    def _read(self, x: Array, ndim: int) -> Array:
        """[2, K, ...]: the values, and 2 to their stored exponents. In float32 if they are all moderate."""
        x = np.moveaxis(x.reshape((1,) * (ndim + 1 - x.ndim) + x.shape), -1, 0).astype(np.float64, order="C")
        if self.operands.truncates:
            x = self.operands.round(x)
        powers = _stored_power(x, self.operands)
        is_moderate = powers.max(initial=0) <= _MODERATE and not ((powers < 1 / _MODERATE) & (x != 0)).any()
        return np.stack([x, powers], dtype=np.float32 if is_moderate else np.float64)

    def _add_in_tiles(self, a: Array, b: Array, total: Array) -> None:
        tiles = math.ceil(total.size * self.block / _TILE)
        if tiles == 1:
            self._add(a, b, total)
            return
        axis = next(axis for axis, size in enumerate(total.shape) if size > 1)
        step = max(total.shape[axis] // tiles, 1)
        for start in range(0, total.shape[axis], step):
            part = (*[slice(None)] * axis, slice(start, start + step))
            left, right = (x if x.shape[2 + axis] == 1 else x[:, :, *part] for x in (a, b))
            self._add_in_tiles(left, right, total[part])

    def _add(self, a: Array, b: Array, total: Array) -> None:
        """Add every block of products to `total`, in place."""
        is_moderate = a.dtype == np.float32
        kept_bits = np.uint64(2**64 - 2 ** (53 - self.result_bits))
        a, b = np.broadcast_arrays(a, b, total[None, None])[:2]
        terms = np.empty((min(self.block, a.shape[1]), *total.shape), a.dtype)
        for k in range(0, a.shape[1], self.block):
            left, right = a[:, k : k + self.block], b[:, k : k + self.block]
            terms = terms[: left.shape[1]]
            top = np.multiply(left[1], right[1], out=terms).max(axis=0)
            if is_moderate:
                scale = 2.0**self.fraction_bits / np.maximum(np.maximum(top, FLOAT32.smallest_normal), binade(total))
                # A greater scale means that every product is zero, and a scale of zero that the total is infinite.
                scale = np.maximum(scale, 1 / _EXTREME)
                term_scale = np.minimum(scale, FLOAT32.largest).astype(np.float32)
            else:
                top = np.clip(np.maximum(top, _stored_power(total, FLOAT32)), 1 / _EXTREME, _EXTREME)
                term_scale = scale = 2.0**self.fraction_bits / top
            np.multiply(left[0], right[0], out=terms)
            terms *= term_scale
            total *= scale
            np.trunc(total, out=total)
            total += np.trunc(terms, out=terms).sum(axis=0, dtype=np.float64)
            total /= scale
            total.view(np.uint64)[...] &= kept_bits
            if not is_moderate:
                total[...] = Format(FLOAT32.bits, truncates=True).round(total).astype(np.float32)


def _stored_power(x: Array, format: Format) -> Array:
    """2 to the exponent that `format` stores for each of `x`, which is the least for a subnormal. 0 for a zero."""
    return np.maximum(binade(x), format.smallest_normal) * (x != 0)


def _half_and_tf32(block: int, fraction_bits: int) -> dict[str, TensorCore]:
    return {
        "float16": TensorCore(FLOAT16, block, fraction_bits),
        "bfloat16": TensorCore(BFLOAT16, block, fraction_bits),
        "tf32": TensorCore(FORMATS["tf32"], block // 2, fraction_bits),
    }


def _float8(block: int) -> dict[str, TensorCore]:
    formats = {"float8_e4m3fn": Format(4, -6, 8), "float8_e5m2": Format(3, -14, 15)}
    return {name: TensorCore(format, block, fraction_bits=13, result_bits=14) for name, format in formats.items()}


#: By GPU, and then by the type of the operands. The B200 has FP8 too, but no recording shows how it adds it.
TENSOR_CORES = {
    "v100": {"float16": TensorCore(FLOAT16, 4, 23)},
    "a100": _half_and_tf32(8, 24),
    "ada": _half_and_tf32(8, 24) | _float8(16),
    "h100": _half_and_tf32(16, 25) | _float8(32),
    "b200": _half_and_tf32(16, 25),
}


def matmul(a: Array, b: Array, c: Array | float = 0.0, *, gpu: str, dtype: str) -> Array:
    """c + a @ b as float32, with that GPU's bits. Nothing is checked: `dtype` must hold `a` and `b`, but for tf32."""
    return TENSOR_CORES[gpu][dtype].matmul(a, b, c)
