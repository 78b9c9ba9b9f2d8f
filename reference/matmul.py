"""The matrix product."""

import numpy as np

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array, widen
from goldref.reference.precision import OUTPUT, Role, Site
from goldref.reference.quantised import DEQUANTISED, weight_rows

A = Site("a", Role.INPUT)
PRODUCT = Site("product", Role.WORKING)
SITES = (A, DEQUANTISED, PRODUCT, OUTPUT)
FORMS = ("direct",)


def matmul(
    ar: Arithmetic,
    a: Array,
    b: Array,
    *,
    quantization: str | None = None,
    bias: Array | None = None,
    form: str = FORMS[0],
) -> Array:
    """a [..., M, K] @ b [..., K, N], with NumPy's broadcasting.

    Args:
        quantization: A GGUF type such as "Q4_K". b is then uint8 [..., N, bytes]: the blocks of each of its columns.
        bias: [N], added to every row.
    """
    b = ar.lift(b) if quantization is None else weight_rows(ar, b, quantization).mT
    a = ar.store(A, ar.lift(a))
    if bias is None:
        return ar.store(OUTPUT, ar.store(PRODUCT, ar.matmul(a, b)))
    # One kernel starts its accumulator at the bias. Another stores the product, and adds the bias to that.
    start = ar.lift(np.where(np.isfinite(bias), widen(bias), 0.0))
    ones, row = ar.lift(np.ones((*a.shape[:-1], 1))), np.broadcast_to(start, (*b.shape[:-2], 1, b.shape[-1]))
    total = ar.store(PRODUCT, ar.matmul(np.concatenate([ones, a], axis=-1), np.concatenate([row, b], axis=-2)))
    return ar.store(OUTPUT, ar.store(OUTPUT, total - start) + ar.lift(bias))
