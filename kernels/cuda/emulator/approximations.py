"""PTX's approximate float32 instructions, as wrong as NVIDIA documents that they may be.

Their tables are not published. So each result is the exact one, moved by a share of the documented bound that a hash of
the operand chooses. The share is zero where a table needs no interpolation: 2^n, and a power of two's root or inverse.
"""

from collections.abc import Callable

import numpy as np

_SMALLEST_NORMAL = np.float32(2.0**-126)
_FRACTION = 2**23 - 1
_EXPONENT_OF_DOUBLE = 0x7FF << 52


def _share(key: np.ndarray) -> np.ndarray:
    """A number in [-1, 1) for each 32-bit key, and 0 for 0."""
    mixed = key.astype(np.uint32) * np.uint32(0x9E3779B1)
    return ((mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)).view(np.int32) * 2.0**-31


def _fraction(x: np.ndarray) -> np.ndarray:
    return x.view(np.int32) & _FRACTION


def _moved(exact: np.ndarray, key: np.ndarray, *, ulps: float = 0, error: np.ndarray | float = 0) -> np.ndarray:
    """`exact` as float32, within `ulps` or `error` of it. The final rounding takes half an ulp of that allowance."""
    ulp = (exact.view(np.int64) & _EXPONENT_OF_DOUBLE).view(np.float64) * 2.0**-23
    reach = np.maximum(ulps * ulp + error - ulp / 2, 0)
    return np.where(np.isfinite(exact) & (exact != 0), exact + reach * _share(key), exact).astype(np.float32)


def _wide(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64)


def _relative(exact: np.ndarray, key: np.ndarray, bound: float) -> np.ndarray:
    return _moved(exact, key, error=np.abs(exact) * bound)


def _root_key(x: np.ndarray) -> np.ndarray:
    """Zero for powers of four."""
    return (x.view(np.int32) ^ 2**23) & (2**24 - 1)


def ex2(x: np.ndarray) -> np.ndarray:
    wide = _wide(x)
    fixed_point = np.rint(np.fmin(np.fmax(wide, -200), 200) * 2**23).astype(np.int32)
    return _moved(np.exp2(wide), fixed_point & _FRACTION, ulps=2)


def lg2(x: np.ndarray) -> np.ndarray:
    exact = np.log2(_wide(x))
    return _moved(exact, _fraction(x), error=np.maximum(np.abs(exact), 1) * 2.0**-22)


def tanh(x: np.ndarray) -> np.ndarray:
    exact = np.tanh(_wide(x))
    saturated = np.abs(exact.astype(np.float32)) == 1
    return np.clip(_relative(exact, np.where(saturated, 0, np.abs(x).view(np.int32)), 2.0**-11), -1, 1)


def div(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A GPU multiplies by the inverse, so the quotients of one divisor all err the same way."""
    return _moved(_wide(x) / y, _fraction(y), ulps=2)


def rcp(x: np.ndarray) -> np.ndarray:
    return _moved(1 / _wide(x), _fraction(x), ulps=1)


def sqrt(x: np.ndarray) -> np.ndarray:
    return _relative(np.sqrt(_wide(x)), _root_key(x), 2.0**-23)


def rsqrt(x: np.ndarray) -> np.ndarray:
    return _relative(1 / np.sqrt(_wide(x)), _root_key(x), 2.0**-22.9)


def exp(x: np.ndarray) -> np.ndarray:
    """2^(x log2 e), where the rounding of that product is most of the error."""
    return ex2(x * np.float32(np.log2(np.e)))


def flushing(instruction: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Its `.ftz` form, which reads and writes subnormals as zeros."""

    def flush(x: np.ndarray) -> np.ndarray:
        return np.where(np.abs(x) < _SMALLEST_NORMAL, x * 0, x)

    return lambda *operands: flush(instruction(*map(flush, operands)))


def fast_div(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`div.approx` does not rescale its divisor, so above 2^126 the inverse is zero."""
    return np.where(np.abs(y) > 2.0**126, x * np.copysign(np.float32(0), y), div(x, y))


def nearest_tf32(x: np.ndarray) -> np.ndarray:
    """Ties go away from zero."""
    return np.where(np.isfinite(x), ((x.view(np.int32) + 0x1000) & -0x2000).view(np.float32), x)


_APPROXIMATE: dict[str, Callable[..., np.ndarray]] = {
    "ex2.approx": ex2,
    "lg2.approx": lg2,
    "rcp.approx": rcp,
    "sqrt.approx": sqrt,
    "rsqrt.approx": rsqrt,
    "div.approx": fast_div,
    "div.full": div,
}
#: By their names in PTX.
INSTRUCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{f"{name}.f32": function for name, function in _APPROXIMATE.items()},
    **{f"{name}.ftz.f32": flushing(function) for name, function in _APPROXIMATE.items()},
    "tanh.approx.f32": tanh,
    "cvt.rna.tf32.f32": nearest_tf32,
}
