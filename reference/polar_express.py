"""The PolarExpress iteration, a polynomial that approaches the orthogonal factor of a matrix."""

from collections.abc import Sequence

import numpy as np

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array
from goldref.reference.precision import OUTPUT, Role, Site

Triple = tuple[float, float, float]

SQUARES = Site("squares", Role.WORKING)
SCALAR = Site("scalar", Role.SCALAR)
ITERATE = Site("iterate", Role.ACTIVATION)
GRAM = Site("gram", Role.ACTIVATION)
POWER = Site("power", Role.ACTIVATION)
TERM = Site("term", Role.ACTIVATION)
POLYNOMIAL = Site("polynomial", Role.ACTIVATION)
SITES = (SQUARES, SCALAR, ITERATE, GRAM, POWER, TERM, POLYNOMIAL, OUTPUT)

#: "gram" builds b A + c A^2; "horner" applies A to X twice; "narrow-scalars" is "gram" with the norm and the
#: coefficients in the input dtype, which is what JAX, MLX and NumPy make of a Python scalar; "powers" adds
#: b (A X) and c (A (A X)), whose large terms cancel only after they are rounded.
FORMS = ("gram", "horner", "narrow-scalars", "powers")


def polar_express(
    ar: Arithmetic,
    x: Array,
    *,
    coefficients: Sequence[Triple],
    norm_scale: float,
    eps: float,
    form: str = FORMS[0],
    epsilon: str = "add",
) -> Array:
    """X <- x / (norm_scale |x|_F + eps), then for each (a, b, c): X <- a X + (b A + c A^2) X, with A = X X^T.

    Args:
        x: [..., M, N]; each matrix is normalised on its own.
        coefficients: One triple a step, with any safety factor applied.
        epsilon: A convention; "clamp" divides by max(norm_scale |x|_F, eps).
    """
    scalars = SCALAR if form == "narrow-scalars" else None
    # The polynomial commutes with transposition, and the wide way round has the smaller Gram matrix.
    tall = x.shape[-2] > x.shape[-1]
    x = ar.lift(x.mT if tall else x)

    squares = ar.store(SQUARES, ar.sum((x * x).reshape(*x.shape[:-2], 1, -1)))
    norm = ar.sqrt(squares) * ar.constant(norm_scale, scalars)
    divisor = np.maximum(norm, ar.constant(eps)) if epsilon == "clamp" else norm + ar.constant(eps)
    x = ar.store(ITERATE, x / (ar.store(scalars, divisor) if scalars else divisor))

    for triple in coefficients:
        a, b, c = (ar.constant(coefficient, scalars) for coefficient in triple)
        gram = ar.store(GRAM, ar.matmul(x, x.mT))
        if form == "horner":
            inner = ar.store(TERM, b * x) + ar.store(TERM, c * ar.store(POWER, ar.matmul(gram, x)))
            correction = ar.matmul(gram, ar.store(POLYNOMIAL, inner))
        elif form == "powers":
            once = ar.store(POWER, ar.matmul(gram, x))
            correction = ar.store(TERM, b * once) + ar.store(TERM, c * ar.store(POWER, ar.matmul(gram, once)))
        else:
            inner = ar.store(TERM, b * gram) + ar.store(TERM, c * ar.store(POWER, ar.matmul(gram, gram)))
            correction = ar.matmul(ar.store(POLYNOMIAL, inner), x)
        x = ar.store(ITERATE, ar.store(TERM, a * x) + ar.store(TERM, correction))
    return ar.store(OUTPUT, x.mT if tall else x)


def scalar_polynomial(sigma: Array, coefficients: Sequence[Triple]) -> Array:
    """What the steps do to each singular value of the normalised matrix."""
    for a, b, c in coefficients:
        sigma = a * sigma + b * sigma**3 + c * sigma**5
    return sigma
