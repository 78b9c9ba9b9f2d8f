"""JAX's own matmul and attention."""

from dataclasses import replace

import jax

from goldref.kernels.backend import Kernel
from goldref.kernels.cpu import jax_delta_rule


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    return jax.numpy.matmul(a, b)


def sdpa(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    *,
    scale: float,
    causal: bool = False,
    mask: jax.Array | None = None,
    window: tuple[int, int] | None = None,
) -> jax.Array:
    if v.shape[-1] != k.shape[-1]:
        raise NotImplementedError("jax.nn.dot_product_attention needs Dv = D")
    masking = {} if mask is None else {"mask" if mask.dtype == bool else "bias": mask}
    return jax.nn.dot_product_attention(q, k, v, scale=scale, is_causal=causal, local_window_size=window, **masking)


_CONVENTIONS = {"layout": "BLHD", "alignment": "top-left", "empty_rows": "unspecified"}
_EAGER = Kernel("jax-eager", "sdpa", sdpa, "jax", "cpu", conventions=_CONVENTIONS, library="jax", differentiable=True)
_JITTED = jax.jit(sdpa, static_argnames=("scale", "causal", "window"))
# A backward pass takes seconds to compile.
_QUICK = "(?!gradients-).*|gradients-(normal|peaked|nearly-flat)"

CPU_KERNELS = (
    Kernel("jax", "matmul", matmul, "jax", "cpu", library="jax"),
    # XLA's CPU backend rejects the float16 product that JAX asks for, and only an eager call can fall back from that.
    # An eager call compiles each of its operations for each shape, which takes half a second a case.
    replace(_EAGER, name="jax", function=_JITTED, dtypes=("float32", "bfloat16"), quick_cases=_QUICK),
    replace(_EAGER, dtypes=("float16",), tier="full"),
    *jax_delta_rule.CPU_KERNELS,
)
