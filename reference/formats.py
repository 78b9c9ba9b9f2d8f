"""Number formats, as ways of rounding float64 arrays."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_EXPONENT_FIELD = np.uint64(0x7FF0_0000_0000_0000)


def binade(x: Array) -> Array:
    """The greatest power of two that is no more than |x|, as float64. Infinite where `x` is not finite."""
    return (np.asarray(x, np.float64).view(np.uint64) & _EXPONENT_FIELD).view(np.float64)


@dataclass(frozen=True)
class Format:
    """A binary floating-point format. `bits` counts the significand with its leading one: float32 has 24."""

    bits: int
    min_exponent: int = -126
    max_exponent: int = 127
    truncates: bool = False
    flushes: bool = False

    @property
    def largest(self) -> float:
        return (2 - 2.0 ** (1 - self.bits)) * 2.0**self.max_exponent

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    def spacing(self, x: Array) -> Array:
        """The gap between neighbouring values of this format at each of `x`."""
        spacing = binade(x).clip(self.smallest_normal, 2.0**1023)
        spacing *= 2.0 ** (1 - self.bits)
        return spacing

    def round(self, x: Array) -> Array:
        """Round the significand, subnormals included. Nothing overflows: range is judged apart from precision."""
        spacing = self.spacing(x)
        rounded = (np.trunc if self.truncates else np.rint)(x / spacing)
        rounded *= spacing
        return np.where(np.abs(rounded) < self.smallest_normal, 0.0, rounded) if self.flushes else rounded

    def holds(self, other: "Format") -> bool:
        return self.bits >= other.bits


@dataclass(frozen=True)
class BlockFormat(Format):
    """Signed integers of `bits` bits that share one scale per `block` neighbours on the last axis."""

    block: int = 32
    #: Multiplies the step between two integers.
    stretch: float = 1.0

    def round(self, x: Array) -> Array:
        if x.ndim == 0:
            return x
        width = x.shape[-1]
        peaks = np.maximum.reduceat(np.abs(x), np.arange(0, width, self.block), axis=-1)
        step = np.repeat(np.where(peaks > 0, peaks, 1.0) / (2 ** (self.bits - 1) - 1), self.block, axis=-1)[..., :width]
        step *= self.stretch
        return np.rint(x / step) * step

    def holds(self, other: Format) -> bool:
        return False


@dataclass(frozen=True)
class SplitFormat(Format):
    """A sum of narrow terms. If it `truncates`, all but the last are cut, as XLA's and CUTLASS's are."""

    #: The significand of each term: 8 for bfloat16, and 11 for tf32.
    term_bits: int = 8

    def terms(self, x: Array) -> list[Array]:
        terms: list[Array] = []
        for remaining in range(self.bits // self.term_bits, 0, -1):
            term = Format(self.term_bits, truncates=self.truncates and remaining > 1, flushes=self.flushes)
            terms.append(term.round(x))
            x = np.where(np.isfinite(x), x - terms[-1], 0.0)
        return terms

    def round(self, x: Array) -> Array:
        return np.sum(self.terms(x), axis=0)


FLOAT32 = Format(24)
FLOAT16 = Format(11, -14, 15)
BFLOAT16 = Format(8)

FORMATS = {
    "float32": FLOAT32,
    "float16": FLOAT16,
    "bfloat16": BFLOAT16,
    # Tensor cores read the top 19 bits of a float32 as they are, unless the kernel rounds them first.
    "tf32": Format(11, truncates=True),
    "bfloat16-truncated": Format(8, truncates=True),
    "bfloat16-pair": SplitFormat(16),
    "bfloat16-triple": SplitFormat(24),
    "tf32-pair": SplitFormat(22, term_bits=11),
    "q8": BlockFormat(8),
}

#: How a value of each float dtype is rounded. No kernel has float64, so it may hold such a value in float32.
FLOAT_FORMATS = {
    "float64": FLOAT32,
    "float32": FLOAT32,
    "float16": FLOAT16,
    "bfloat16": BFLOAT16,
    "float8_e4m3fn": Format(4, -6, 8),
    "float8_e5m2": Format(3, -14, 15),
}
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")

E2M1, E8M0 = "float4_e2m1fn", "float8_e8m0fnu"
#: The floats that an argument may be in without being the dtype of a check. Each takes one byte an element.
NARROW_FLOATS = {
    **{name: FLOAT_FORMATS[name] for name in FLOAT8},
    "float8_e4m3fnuz": Format(4, -7, 7),
    E8M0: Format(1, -127, 127),
    E2M1: Format(2, 0, 2),
}
_VALUES = {np.dtype(name): np.arange(256, dtype=np.uint8).view(name).astype(np.float64) for name in NARROW_FLOATS}

DTYPES: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}


def largest_of(dtype: str) -> float:
    return float(np.iinfo(np.int8).max if dtype == "int8" else ml_dtypes.finfo(dtype).max)


def cast(x: Any, dtype: str) -> Array:
    """`x` rounded once, to nearest, as a contiguous array of `dtype`. A direct cast to bfloat16 rounds twice."""
    if dtype == "int8":  # The narrow formats saturate, as a kernel's conversion does.
        return np.rint(np.clip(x, -128, 127)).astype(dtype, order="C")
    if dtype in NARROW_FLOATS:
        inside = np.clip(np.asarray(x, np.float64), float(ml_dtypes.finfo(dtype).min), largest_of(dtype))
        # float32 holds each exactly, and ml_dtypes narrows that twice as fast.
        return NARROW_FLOATS[dtype].round(inside).astype(np.float32, order="C").astype(dtype)
    wide = np.asarray(x, np.float64)[()]
    rounded = wide if dtype == "float32" else FORMATS[dtype].round(wide)
    return rounded.astype(np.float32, order="C").astype(DTYPES[dtype], copy=False)


@np.errstate(invalid="ignore")  # Uninitialised memory may hold a signalling NaN.
def widen(x: Array) -> Array:
    """`x` as float64, exactly. A byte gets there much faster by a table."""
    return np.asarray(_VALUES[x.dtype][x.view(np.uint8)]) if x.dtype in _VALUES else x.astype(np.float64)
