"""Elementary functions to float32 accuracy, for use inside kernels.

A TPU's own exp and tanh are fast approximations whose error the interpreters do not reproduce. These need only
multiplication, addition and one division, so the emulator tests the arithmetic that the chip will do.
"""

import math

import jax.numpy as jnp
from jax import lax

from goldref.kernels.tpu.target import Array

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
LN2_HIGH = 355 / 512
LN2_LOW = math.log(2) - LN2_HIGH
EXPONENT_BIAS = 127
FRACTION_BITS = 23


def power_of_two(exponent: Array) -> Array:
    """2^exponent for int32 exponents from -126 to 127, and 0 for -127."""
    return lax.bitcast_convert_type((exponent + EXPONENT_BIAS) << FRACTION_BITS, jnp.float32)


def exponent_of(x: Array) -> Array:
    """floor(log2 x) for x > 0, and -127 for 0."""
    return (lax.bitcast_convert_type(x, jnp.int32) >> FRACTION_BITS) - EXPONENT_BIAS


def _reduce(x: Array) -> tuple[Array, Array]:
    """(2^n, e^r - 1), where x = n ln 2 + r <= 0 and |r| <= ln 2 / 2."""
    x = jnp.maximum(x, -88.0)  # Gives n = -127, and so a power of 0.
    n = jnp.floor(x * math.log2(math.e) + 0.5)
    r = (x - n * LN2_HIGH) - n * LN2_LOW
    series = 1 / math.factorial(7)
    for degree in range(6, 1, -1):
        series = series * r + 1 / math.factorial(degree)
    return power_of_two(n.astype(jnp.int32)), r + r * r * series


def exp(x: Array) -> Array:
    """e^x for x <= 0. It is exactly 1 at 0, and 0 at minus infinity."""
    power, rest = _reduce(x)
    return power * (1 + rest)


def tanh(x: Array) -> Array:
    """Through e^y - 1, which keeps the relative accuracy of tiny arguments."""
    power, rest = _reduce(-2 * jnp.abs(x))
    expm1 = power * rest + (power - 1)
    return jnp.where(x < 0, expm1, -expm1) / (2 + expm1)


def silu(x: Array) -> Array:
    small = exp(-jnp.abs(x))
    return x * (jnp.where(x < 0, small, 1.0) / (1 + small))
