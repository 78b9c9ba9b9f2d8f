"""The matrix product."""

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array
from goldref.reference.precision import OUTPUT, Role, Site

A = Site("a", Role.INPUT)
PRODUCT = Site("product", Role.WORKING)
SITES = (A, PRODUCT, OUTPUT)
FORMS = ("direct",)


def matmul(ar: Arithmetic, a: Array, b: Array, *, form: str = FORMS[0]) -> Array:
    """a [..., M, K] @ b [..., K, N], with NumPy's broadcasting."""
    return ar.store(OUTPUT, ar.store(PRODUCT, ar.matmul(ar.store(A, ar.lift(a)), ar.lift(b))))
