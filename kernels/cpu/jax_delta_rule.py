"""A differentiable chunked delta rule in plain JAX, with the precision of its matrix products as an argument.

B batch, T tokens, H value heads, K key dim, V value dim, C chunk size.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from goldref.kernels.backend import Kernel
from goldref.kernels.cpu.jax_products import PRECISIONS, product
from goldref.kernels.shapes import delta_rule_shape

INVERSES = ("f32", "doubling", "series")


def delta_rule(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    g: jax.Array,
    beta: jax.Array,
    *,
    scale: float,
    initial_state: jax.Array | None = None,
    l2norm: bool = False,
    cu_seqlens: jax.Array | None = None,
    precision: str = "f32",
    chunk_size: int = 64,
    inverse: str = "f32",
) -> tuple[jax.Array, jax.Array]:
    """S <- exp(g) S;  S <- S + k (beta (v - S^T k))^T;  out = scale S^T q. All but the products' operands is float32.

    Args:
        cu_seqlens: Must be concrete under `jit`. The sequences run as a batch, padded to the longest.
        precision: Of the matrix products, both ways: "bf16x1", "bf16x3" or "bf16x6" passes, "tf32" or "f32".
        inverse: How a chunk's triangular system is inverted: by "doubling" its diagonal blocks or by a Neumann
            "series", both at `precision`, or in "f32" whatever that is.
    """
    for name, choice, choices in (("precision", precision, PRECISIONS), ("inverse", inverse, INVERSES)):
        if choice not in choices:
            raise ValueError(f"{name} is {choice!r}; choose from {', '.join(choices)}")
    if chunk_size < 1:
        raise ValueError(f"chunk_size is {chunk_size}; it counts tokens, so use 1 or more")
    s = delta_rule_shape(q, k, v, g, beta, initial_state, cu_seqlens)
    state = np.zeros(s.state, np.float32) if initial_state is None else initial_state
    # The casts and the norm stay outside, so that one compiled core serves every dtype and option.
    wide_q, wide_k, *rest = (x.astype(jnp.float32) for x in (q, k, v, g, beta, state))
    if l2norm:
        wide_q, wide_k = _normalised(wide_q), _normalised(wide_k)
    out, state = _sequences(wide_q, wide_k, *rest, scale, s.offsets, precision, chunk_size, inverse)
    return out.astype(q.dtype), state


@jax.jit
def _normalised(x: jax.Array) -> jax.Array:
    return x / jnp.sqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-6)


@partial(jax.jit, static_argnames=("offsets", "precision", "size", "inverse"))
def _sequences(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    g: jax.Array,
    beta: jax.Array,
    state: jax.Array,
    scale: float,
    offsets: tuple[int, ...],
    precision: str,
    size: int,
    inverse: str,
) -> tuple[jax.Array, jax.Array]:
    heads, lengths = v.shape[2], np.diff(offsets)
    padded, is_ragged = -(-lengths.max() // size) * size, len(set(lengths)) > 1

    def pad(x: jax.Array) -> jax.Array:
        """Tokens of zeros neither decay the state nor write to it."""
        return lax.pad(x, 0.0, [(0, 0, 0), (0, padded - x.shape[1], 0), (0, 0, 0), (0, 0, 0)])

    def in_chunks(x: jax.Array) -> jax.Array:
        """[B, T, heads, D] as [chunks, sequences, H, C, D]."""
        x = jnp.repeat(x, heads // x.shape[2], axis=2)
        if is_ragged:
            x = jnp.concatenate([pad(x[:, start:stop]) for start, stop in pairwise(offsets)])
        else:
            x = pad(x.reshape(len(lengths), -1, *x.shape[2:]))
        return x.reshape(len(lengths), -1, size, *x.shape[2:]).transpose(1, 0, 3, 2, 4)

    q, k, v_chunks, g, beta = map(in_chunks, (q * scale, k, v, g[..., None], beta[..., None]))
    out, state = _chunks(q, k, v_chunks, g, beta, state, precision, inverse)
    out = out.transpose(1, 0, 3, 2, 4).reshape(len(lengths), padded, *v.shape[2:])
    out = jnp.concatenate([out[n, :end] for n, end in enumerate(lengths)]) if is_ragged else out[:, : lengths[0]]
    return out.reshape(v.shape), state


def _chunks(
    q: jax.Array, k: jax.Array, v: jax.Array, g: jax.Array, beta: jax.Array, state: jax.Array, precision: str, how: str
) -> tuple[jax.Array, jax.Array]:
    dot = partial(product, precision)
    elapsed = jnp.cumsum(g, axis=-2)
    # Masked before the exponential: an overflow above the diagonal would turn the gradients into NaN.
    between = jnp.exp(jnp.where(np.tri(q.shape[-2], dtype=bool), elapsed - elapsed.mT, -jnp.inf))
    since_start, until_end = jnp.exp(elapsed), between[..., -1:, :].mT

    solver = _inverse(precision, how, jnp.tril(dot(beta * k, k.mT) * between, -1))
    writes, erasers = dot(solver, beta * v), dot(solver, beta * k * since_start)

    def advance(state: jax.Array, chunk: tuple[jax.Array, ...]) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        writes, erasers, keys, decay = chunk
        updates = writes - dot(erasers, state)
        return decay * state + dot(keys.mT, updates), (state, updates)

    state, (starts, updates) = lax.scan(advance, state, (writes, erasers, k * until_end, since_start[..., -1:, :]))
    return dot(q * since_start, starts) + dot(dot(q, k.mT) * between, updates), state


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _inverse(precision: str, how: str, strict: jax.Array) -> jax.Array:
    """(I + strict)^-1."""
    dot, size = partial(product, "f32" if how == "f32" else precision), strict.shape[-1]
    levels, identity = (size - 1).bit_length(), jnp.eye(size, dtype=strict.dtype)
    if how == "series":  # (I - S) (I + S^2) (I + S^4) ...

        def extend(_: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            power = dot(carry[1], carry[1])
            return carry[0] + dot(carry[0], power), power

        return lax.fori_loop(1, levels, extend, (identity - strict, strict))[0]

    apart = np.arange(size)[:, None] ^ np.arange(size)

    def merge(level: jax.Array, blocks: jax.Array) -> jax.Array:
        return blocks - dot(blocks, dot(jnp.where(jnp.right_shift(apart, level) == 1, strict, 0), blocks))

    return lax.fori_loop(1, levels, merge, identity - jnp.where(apart == 1, strict, 0))


def _inverse_backward(precision: str, how: str, inverse: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
    return (-product(precision, inverse.mT, product(precision, gradient, inverse.mT)),)


_inverse.defvjp(lambda *arguments: (_inverse(*arguments),) * 2, _inverse_backward)

_KERNEL = Kernel("jax-chunked", "delta_rule", delta_rule, "jax", "cpu", differentiable=True)
# Each shape takes seconds to compile, so the quick tier keeps to cases that share one.
_QUICK = "(gradients-)?((moderate|strong)-decay.*|gates-exactly.*)|one-repeated-key|gradients-(normal|l2norm)"
_ONE_PASS = partial(delta_rule, precision="bf16x1")

CPU_KERNELS = (
    replace(_KERNEL, quick_cases=_QUICK),
    replace(_KERNEL, name="jax-bf16x1", function=_ONE_PASS, dtypes=("float32",), precision=("bf16x1",), tier="full"),
)
