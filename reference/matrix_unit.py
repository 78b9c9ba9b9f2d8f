"""The rounding model of a chunked kernel on a matrix unit, and three ways to invert a chunk's system."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.delta_rule import INVERSE
from goldref.reference.formats import Array
from goldref.reference.precision import PRESETS
from goldref.reference.rounded import RoundedArithmetic

#: Cheapest first: a matrix unit runs tf32 at half its bfloat16 rate, and true float32 not at all.
PRECISIONS = ("bf16x1", "tf32", "bf16x3", "bf16x6", "f32")
INVERSES = ("f32", "doubling", "series")
#: Fewest significand bits first.
STORAGES = ("bfloat16", "float16", "float32")

#: A matrix unit adds a whole row of products before it rounds.
_UNIT_WIDTH = 128

Product = Callable[[Array, Array], Array]


class MatrixUnit(RoundedArithmetic):
    """float32, but for the products' operands and the stored activations. It records the peak of |(I + S) A - I|."""

    def __init__(self, precision: str, inverse: str = "f32", storage: str | None = None) -> None:
        preset = PRESETS["default" if precision == "f32" else precision]
        super().__init__(replace(preset, activations=storage, accumulator_block=_UNIT_WIDTH), "float32", draw=None)
        self._inverse = inverse
        self.residual = 0.0

    def invert_unit_lower(self, a: Array) -> Array:
        strict, product = np.tril(a, -1), (MatrixUnit("f32") if self._inverse == "f32" else self).matmul
        inverse = self.store(INVERSE, (_by_series if self._inverse == "series" else _by_doubling)(product, strict))
        residual = np.max(np.abs(inverse + strict @ inverse - np.eye(a.shape[-1])))
        self.residual = max(self.residual, float(residual) if np.isfinite(residual) else np.inf)
        return inverse


class Exact(Arithmetic):
    """float64. It records the largest magnitude in S."""

    def __init__(self) -> None:
        self.max_s = 0.0

    def invert_unit_lower(self, a: Array) -> Array:
        self.max_s = max(self.max_s, float(np.max(np.abs(np.tril(a, -1)))))
        return super().invert_unit_lower(a)


def _by_doubling(product: Product, strict: Array) -> Array:
    """[[P, 0], [L, Q]]^-1 = [[P^-1, 0], [-Q^-1 L P^-1, Q^-1]], for diagonal blocks of 1, 2, 4, ... rows."""
    size = strict.shape[-1]
    padded = 1 << (size - 1).bit_length()
    strict = np.pad(strict, [(0, 0)] * (strict.ndim - 2) + [(0, padded - size)] * 2)
    inverse = np.broadcast_to(np.eye(padded), strict.shape).copy()
    for half in (1 << level for level in range(padded.bit_length() - 1)):
        first = np.arange(padded).reshape(-1, 2, half)[:, 0]
        top, bottom, left, right = first[..., None], first[..., None] + half, first[:, None], first[:, None] + half
        corner = strict[..., bottom, left]
        if half > 1:
            corner = product(inverse[..., bottom, right], product(corner, inverse[..., top, left]))
        inverse[..., bottom, left] = -corner
    return inverse[..., :size, :size]


def _by_series(product: Product, strict: Array) -> Array:
    """(I - S) (I + S^2) (I + S^4) ..., which ends because S is nilpotent."""
    size = strict.shape[-1]
    inverse, power = np.eye(size) - strict, strict
    for _ in range(1, (size - 1).bit_length()):
        power = product(power, power)
        inverse = inverse + product(inverse, power)
    return inverse
