"""Random inputs that depend only on a case's id and a seed."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from goldref.reference.formats import FORMATS, Array, cast


class Draw:
    """A stream of random arrays for one case in one dtype.

    NumPy promises a stable stream only for a bit generator's raw words, not for its distributions, and exp and log
    differ between machines. So everything here is made from raw words with correctly rounded operations.
    """

    def __init__(self, case_id: str, seed: int, dtype: str, options: Mapping[str, Any] | None = None) -> None:
        #: The case's, for a family whose inputs depend on one, as they do on a format.
        self.options = options or {}
        self.seed, self.dtype, self.format = seed, dtype, FORMATS[dtype]
        self._bits = np.random.PCG64(int.from_bytes(hashlib.sha256(f"{case_id} {seed}".encode()).digest()))

    def _words(self, *shape: int) -> Array:
        return np.asarray(self._bits.random_raw(math.prod(shape))).reshape(shape)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Array:
        return low + (high - low) * ((self._words(*shape) >> np.uint64(11)) * 2.0**-53)

    def normal(self, *shape: int) -> Array:
        """Mean 0 and variance 1: the sum of four uniforms, which ends at 3.5 and so leaves range cases no surprises."""
        pairs = np.add(*self._words(2, math.prod(shape)).view(np.uint32), dtype=np.float64)
        total = pairs[::2] + pairs[1::2]
        total -= 2.0**33
        total *= 2.0**-32 * math.sqrt(3)
        return total.reshape(shape)

    def skip_normal(self, *shape: int) -> None:
        """Leave the stream where `normal` would."""
        self._bits.advance(2 * math.prod(shape))

    def random_bytes(self, *shape: int) -> Array:
        """`integers` from 0 to 255, as uint8."""
        return self._words(*shape).astype(np.uint8)

    def integers(self, *shape: int, low: int, high: int) -> Array:
        """From low to high, both included."""
        words, count = self._words(*shape), np.uint64(high - low + 1)
        # NumPy divides by one number several times as fast as it takes a remainder.
        words -= words // count * count
        return words.view(np.int64) + low

    def signs(self, *shape: int) -> Array:
        return 2.0 * self.integers(*shape, low=0, high=1) - 1

    def powers_of_two(self, *shape: int, low: int, high: int) -> Array:
        return np.ldexp(1.0, self.integers(*shape, low=low, high=high))

    def permutation(self, *shape: int) -> Array:
        """An independent permutation along the last axis."""
        return np.argsort(self._words(*shape), axis=-1, kind="stable")

    def full_significands(self, *shape: int) -> Array:
        """Magnitudes in [1, 2) whose last bit in this dtype is set, so that any narrower format changes them."""
        half = 2 ** (self.format.bits - 2)
        return self.signs(*shape) * (1 + (2 * self.integers(*shape, low=0, high=half - 1) + 1) / (2 * half))

    def with_outliers(self, x: Array, factor: float) -> Array:
        """`x` with about one element in fifty multiplied by `factor`."""
        return np.where(self.uniform(*x.shape) < 0.02, x * factor, x)

    def reach(self, fraction: float) -> float:
        """A power of two that far towards the dtype's largest value, or towards its smallest normal if negative."""
        return 2.0 ** int(fraction * (self.format.max_exponent if fraction > 0 else -self.format.min_exponent))

    def cast(self, x: Any) -> Array:
        return cast(x, self.dtype)


def unit_rows(x: Array) -> Array:
    """`x` with rows of length 1. `accumulate` fixes the order of the sum, which `sum` leaves to the NumPy build."""
    return x / np.sqrt(np.add.accumulate(x * x, axis=-1)[..., -1:])
