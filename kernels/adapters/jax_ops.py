"""JAX's own matmul and attention, and a mixture of experts on its `ragged_dot`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp

from goldref.kernels.adapters.place import Place
from goldref.kernels.backend import Kernel
from goldref.kernels.cpu import jax_delta_rule


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b)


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


@partial(jax.jit, static_argnames=("top_k", "renormalize"))
def ragged_moe(
    x: jax.Array,
    router_logits: jax.Array,
    w_gate: jax.Array,
    w_up: jax.Array,
    w_down: jax.Array,
    *,
    top_k: int,
    renormalize: bool = True,
) -> jax.Array:
    """JAX has no such layer. This one sorts the tokens by expert, and does all but the three products in float32."""
    chosen = jax.lax.top_k(router_logits, top_k)[1]
    weights = jnp.take_along_axis(jax.nn.softmax(router_logits), chosen, axis=-1)
    if renormalize:
        weights /= weights.sum(axis=-1, keepdims=True)
    order = jnp.argsort(chosen.ravel())
    sizes = jnp.bincount(chosen.ravel(), length=len(w_gate))
    product = partial(jax.lax.ragged_dot, group_sizes=sizes, preferred_element_type=jnp.float32)
    rows = x[order // top_k]
    hidden = jax.nn.silu(product(rows, w_gate)) * product(rows, w_up)
    shares = product(hidden.astype(x.dtype), w_down)[jnp.argsort(order)].reshape(*chosen.shape, -1)
    return (weights[..., None] * shares).sum(axis=1).astype(x.dtype)


_CONVENTIONS = {"layout": "BLHD", "alignment": "top-left", "empty_rows": "unspecified"}
_EAGER = Kernel("jax-eager", "sdpa", sdpa, "jax", "cpu", conventions=_CONVENTIONS, library="jax", differentiable=True)
_JITTED = jax.jit(sdpa, static_argnames=("scale", "causal", "window"))
# A backward pass takes seconds to compile.
_QUICK = "(?!gradients-).*|gradients-(normal|peaked|nearly-flat)"

_LIBRARY_KERNELS = (
    Kernel("jax", "matmul", matmul, "jax", "cpu", library="jax"),
    # XLA's CPU backend rejects the float16 product that JAX asks for, and only an eager call can fall back from that.
    # An eager call compiles each of its operations for each shape, which takes half a second a case.
    replace(_EAGER, name="jax", function=_JITTED, dtypes=("float32", "bfloat16"), quick_cases=_QUICK),
    replace(_EAGER, dtypes=("float16",), tier="full"),
)
CPU_KERNELS = (*_LIBRARY_KERNELS, *jax_delta_rule.CPU_KERNELS)

#: Every new shape costs a compilation, so the quick tier leaves out the cases that only vary the sizes.
FEW_SHAPES = "(?!edge-|heads-|window-[0-9]|causal-Lq|one-key-D).*"


def device_at(place: Place) -> str | None:
    """JAX's name for the hardware, if this JAX was installed with support for it."""
    device = place.device({"cpu": "cpu", "cuda": "cuda", "tpu": "tpu"})
    try:
        return device if device and jax.devices(device) else None
    except RuntimeError:
        return None


def float32_products(device: str) -> tuple[str, ...]:
    """What JAX documents of a float32 product at its default precision."""
    return {"cuda": ("tf32", "tensor-core"), "tpu": ("bf16x1",)}.get(device, ())


def kernels(place: Place) -> Iterator[Kernel]:
    if device := device_at(place):
        moe = Kernel("jax-ragged-dot", "moe", ragged_moe, "jax", conventions={"weights": "in-out"})
        for kernel in (*_LIBRARY_KERNELS, replace(moe, quick_cases=FEW_SHAPES)):
            quick_cases = FEW_SHAPES if kernel.tier == "full" else kernel.quick_cases
            yield replace(kernel, device=device, precision=float32_products(device), quick_cases=quick_cases)
