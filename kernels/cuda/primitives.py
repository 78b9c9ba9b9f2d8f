"""Device functions that the kernels share."""

import triton
import triton.language as tl


@triton.jit
def block_indices(block: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """The indices of the `block`-th block, in 64 bits so that no offset made from them can wrap."""
    return tl.cast(block, tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def round_to_tf32(x: tl.tensor) -> tl.tensor:
    """Round to 11 significant bits, ties to even. Tensor cores would truncate, which shrinks every product."""
    x = x.to(tl.float32)
    bits = x.to(tl.int32, bitcast=True)
    rounded = (bits + 0xFFF + ((bits >> 13) & 1)) & -0x2000
    return tl.where(x == x, rounded.to(tl.float32, bitcast=True), x)  # The carry would turn a NaN into zero.


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, TF32: tl.constexpr) -> tl.tensor:
    """`total + a @ b` in float32; `total` may be None. Triton's default for float32 is tf32, so always say which."""
    if TF32:
        total = tl.dot(round_to_tf32(a), round_to_tf32(b), total, input_precision="tf32")
    else:
        total = tl.dot(a, b, total, input_precision="ieee")
    return total


@triton.jit
def exp_rounded(x: tl.tensor) -> tl.tensor:
    """exp to the nearest float32. `tl.exp` may be 2 ulp off, which compounds in a decay applied at every token."""
    return tl.exp(x.to(tl.float64)).to(tl.float32)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """tanh to a few ulp. The form in exp cancels near zero, where the Taylor series takes over."""
    square = x * x
    series = tl.fma(square, -1382 / 155925, 62 / 2835)
    series = tl.fma(square, series, -17 / 315)
    series = tl.fma(square, series, 2 / 15)
    series = tl.fma(square, series, -1 / 3)
    falling = tl.exp(-2 * tl.abs(x))
    magnitude = tl.div_rn(1 - falling, 1 + falling)  # `/` would add 2 ulp.
    return tl.where(square < 0.125, tl.fma(x * square, series, x), tl.where(x < 0, -magnitude, magnitude))
