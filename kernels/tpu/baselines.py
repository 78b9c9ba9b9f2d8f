"""Each op as JAX itself offers it, or in plain JAX, to time the kernels against. These are not judged."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from goldref.kernels.tpu.target import Array

matmul = jax.jit(partial(jnp.matmul, precision=lax.Precision.HIGHEST))


@partial(jax.jit, static_argnames=("scale", "causal"))
def sdpa(q: Array, k: Array, v: Array, *, scale: float, causal: bool = False) -> Array:
    queries, keys = q.shape[2], k.shape[2]
    mask = jnp.tri(queries, keys, keys - queries, dtype=bool) if causal else None
    with jax.default_matmul_precision("highest"):  # Or float32 would get one bfloat16 pass, against the kernel's six.
        out = jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in (q, k, v)), scale=scale, mask=mask)
    return out.swapaxes(1, 2)


@partial(jax.jit, static_argnames="l2norm")
def delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    *,
    scale: float,
    initial_state: Array | None = None,
    l2norm: bool = False,
) -> tuple[Array, Array]:
    def per_value_head(x: Array) -> Array:
        x = jnp.repeat(x.astype(jnp.float32), v.shape[2] // x.shape[2], axis=2)
        return x * lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-6) if l2norm else x

    def step(state: Array, token: tuple[Array, ...]) -> tuple[Array, Array]:
        q, k, v, g, beta = token
        state = jnp.exp(g)[..., None, None] * state
        update = beta[..., None] * (v - jnp.sum(k[..., None] * state, axis=-2))
        state = state + k[..., None] * update[..., None, :]
        return state, scale * jnp.sum(q[..., None] * state, axis=-2)

    if initial_state is None:
        initial_state = jnp.zeros((v.shape[0], v.shape[2], k.shape[3], v.shape[3]), jnp.float32)
    tokens = tuple(x.swapaxes(0, 1) for x in (per_value_head(q), per_value_head(k), v, g, beta))
    state, out = lax.scan(step, initial_state, tokens)
    return out.swapaxes(0, 1).astype(q.dtype), state


@partial(jax.jit, static_argnames=("top_k", "renormalize"))
def moe(
    x: Array, router_logits: Array, w_gate: Array, w_up: Array, w_down: Array, *, top_k: int, renormalize: bool = True
) -> Array:
    weights, chosen = lax.top_k(jax.nn.softmax(router_logits), top_k)
    if renormalize:
        weights /= weights.sum(axis=1, keepdims=True)
    order = jnp.argsort(chosen.ravel())
    sizes = jnp.bincount(chosen.ravel(), length=len(w_gate))
    project = partial(lax.ragged_dot, group_sizes=sizes, precision=lax.Precision.HIGHEST)
    rows = x[order // top_k]
    results = project(jax.nn.silu(project(rows, w_gate.mT)) * project(rows, w_up.mT), w_down.mT)
    by_token = results[jnp.argsort(order)].reshape(len(x), top_k, -1)
    return jnp.sum(weights[..., None] * by_token, axis=1).astype(x.dtype)


@jax.jit
def polar_express(x: Array, *, coefficients: Sequence[Sequence[float]], norm_scale: float, eps: float) -> Array:
    tall = x.shape[-2] > x.shape[-1]
    norm = jnp.linalg.norm(x.astype(jnp.float32), axis=(-2, -1), keepdims=True)
    x = ((x.mT if tall else x) / (norm_scale * norm + eps)).astype(x.dtype)
    for a, b, c in coefficients:
        gram = matmul(x, x.mT)
        x = a * x + matmul(b * gram + c * matmul(gram, gram), x)
    return x.mT if tall else x


BASELINES: dict[str, Callable[..., Any]] = {
    "matmul": matmul,
    "sdpa": sdpa,
    "delta_rule": delta_rule,
    "moe": moe,
    "polar_express": polar_express,
}
