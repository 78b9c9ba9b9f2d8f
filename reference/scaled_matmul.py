"""The product of two matrices of narrow elements, whose blocks each have a scale."""

import numpy as np

from goldref.reference.admitted import Fp8CoreArithmetic
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.block_scaling import spread
from goldref.reference.formats import FLOAT8, FLOAT32, Array
from goldref.reference.precision import OUTPUT, Role, Site

SCALES = Site("scales", Role.WORKING)
DEQUANTISED = Site("dequantised", Role.WORKING)
PRODUCT = Site("product", Role.WORKING)
#: An unfused bias is added to a product that was stored in the output's dtype.
BEFORE_BIAS = Site("before_bias", Role.ACTIVATION)
SITES = (SCALES, DEQUANTISED, PRODUCT, BEFORE_BIAS, OUTPUT)
#: Scaling each block's sum, or the whole one, rounds less often than scaling each element does.
FORMS = ("dequantised",)

_ULP = 2.0 ** (1 - FLOAT32.bits)


def scaled_matmul(
    ar: Arithmetic,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    *,
    block: tuple[int, int, int],
    out_dtype: str,
    alpha: float = 1.0,
    bias: Array | None = None,
    form: str = FORMS[0],
) -> Array:
    """alpha * (scaled a [M, K]) @ (scaled b [K, N]) + bias [N], summed in float32.

    Args:
        a_scale, b_scale: [ceil(M/m), ceil(K/k)] and [ceil(K/k), ceil(N/n)]. Each multiplies its block.
        block: (m, k, n).
        out_dtype: That of the arithmetic's output.
    """
    m, k, n = block
    a_scale, b_scale = (ar.store(SCALES, ar.lift(x)) for x in (a_scale, b_scale))
    if isinstance(ar, Fp8CoreArithmetic) and a.dtype.name in FLOAT8 and b.dtype.name in FLOAT8:
        of_rows = spread(a_scale, (m, 1), (len(a), len(b_scale)))
        of_columns = spread(b_scale, (n,), b.shape)
        product = ar.sum(ar.block_sums(a, b, k) * of_rows[:, None] * of_columns.T)[..., 0]
    else:
        left = ar.store(DEQUANTISED, ar.lift(a) * spread(a_scale, (m, k), a.shape))
        right = ar.store(DEQUANTISED, ar.lift(b) * spread(b_scale, (k, n), b.shape))
        # Products of so few bits often cancel exactly, in every draw, where an FMA leaves the rounding of one of them.
        product = ar.approximate("fma", ar.matmul(left, right), lambda: _ULP * np.sqrt(left**2 @ right**2))
    c = ar.store(PRODUCT, product)
    if alpha != 1:
        c = c * ar.constant(alpha, SCALES)
    return ar.store(OUTPUT, c if bias is None else ar.store(BEFORE_BIAS, c) + ar.lift(bias))
