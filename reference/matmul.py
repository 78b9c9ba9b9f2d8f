"""The matrix product."""

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array
from goldref.reference.precision import OUTPUT, Role, Site
from goldref.reference.quantised import DEQUANTISED, weight_rows

A = Site("a", Role.INPUT)
PRODUCT = Site("product", Role.WORKING)
SITES = (A, DEQUANTISED, PRODUCT, OUTPUT)
FORMS = ("direct",)


def matmul(ar: Arithmetic, a: Array, b: Array, *, quantization: str | None = None, form: str = FORMS[0]) -> Array:
    """a [..., M, K] @ b [..., K, N], with NumPy's broadcasting.

    Args:
        quantization: A GGUF type such as "Q4_K". b is then uint8 [..., N, bytes]: the blocks of each of its columns.
    """
    b = ar.lift(b) if quantization is None else weight_rows(ar, b, quantization).mT
    return ar.store(OUTPUT, ar.store(PRODUCT, ar.matmul(ar.store(A, ar.lift(a)), b)))
