"""Float32 matrix products in JAX at a chosen precision, which their gradients keep.

XLA on a CPU ignores `precision=`, so the operands are narrowed here, and every device computes the same passes.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

#: How many bfloat16 terms each operand is split into.
_TERMS = {"bf16x1": 1, "bf16x3": 2, "bf16x6": 3}
PRECISIONS = (*_TERMS, "tf32", "f32")

_TF32_BITS = 0xFFFF_E000


def _terms(x: jax.Array, count: int) -> list[jax.Array]:
    # XLA may drop a cast to bfloat16 and back as excess precision, but never a reduce_precision.
    leading = lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
    return [leading.astype(jnp.bfloat16), *(_terms(x - leading, count - 1) if count > 1 else ())]


def _tf32(x: jax.Array) -> jax.Array:
    return (x.view(jnp.uint32) & jnp.uint32(_TF32_BITS)).view(jnp.float32)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def product(precision: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """a @ b, for equal batch dimensions. Sums are float32."""
    if precision not in _TERMS:
        a, b = (_tf32(a), _tf32(b)) if precision == "tf32" else (a, b)
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
    count = _TERMS[precision]
    left, right = _terms(a, count), _terms(b, count)
    pairs = sorted(((i, j) for i in range(count) for j in range(count - i)), key=sum, reverse=True)
    return sum(jnp.matmul(left[i], right[j], preferred_element_type=jnp.float32) for i, j in pairs)


def _backward(precision: str, saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    a, b = saved
    return product(precision, gradient, b.mT), product(precision, a.mT, gradient)


product.defvjp(lambda precision, a, b: (product(precision, a, b), (a, b)), _backward)
