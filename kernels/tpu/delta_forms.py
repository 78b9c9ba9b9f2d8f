"""The two ways to carry the delta rule's state over one chunk of C tokens.

Both take float32 q, k [C, K], v [C, V], g, beta [C, 1] and the state [K, V], and return S^T q for each token, unscaled,
with the new state. Tokens past `length` are all zeros, which leave the state as it is.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from goldref.kernels.tpu.elementary import exp
from goldref.kernels.tpu.products import dot
from goldref.kernels.tpu.target import Array

CHUNK = 64


class Chunk(NamedTuple):
    q: Array
    k: Array
    v: Array
    g: Array
    beta: Array
    length: Array
    #: The dtype in which q, k and v arrived.
    dtype: Any


def recurrent(chunk: Chunk, state: Array) -> tuple[Array, Array]:
    """Token by token on the vector unit, all in float32."""
    decays = exp(chunk.g)
    token = lax.broadcasted_iota(jnp.int32, (CHUNK, 1), 0)

    def step(t: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        out, state = carry
        # Registers cannot be indexed by a loop counter, so a masked sum picks the token's row.
        q, k, v, decay, beta = (
            jnp.sum(jnp.where(token == t, x, 0.0), axis=0, keepdims=True)
            for x in (chunk.q, chunk.k, chunk.v, decays, chunk.beta)
        )
        state = decay * state
        state = state + k.T * (beta * (v - jnp.sum(k.T * state, axis=0, keepdims=True)))
        return jnp.where(token == t, jnp.sum(q.T * state, axis=0, keepdims=True), out), state

    return lax.fori_loop(0, chunk.length, step, (jnp.zeros_like(chunk.v), state))


def _invert_unit_lower(strict: Array, row: Array, column: Array) -> Array:
    """(I + strict)^-1, by doubling the diagonal blocks: [[P, 0], [L, Q]]^-1 = [[P^-1, 0], [-Q^-1 L P^-1, Q^-1]].

    Every intermediate is a block of the answer. The powers in a Neumann series grow huge when keys repeat.
    """

    def double(level: Array, inverse: Array) -> Array:
        corners = jnp.where((row ^ column) >> level == 1, strict, 0.0)
        return inverse - dot(inverse, dot(corners, inverse))

    pairs = jnp.where(row == column, 1.0, jnp.where(row ^ column == 1, -strict, 0.0))
    return lax.fori_loop(1, CHUNK.bit_length() - 1, double, pairs)


def chunked(chunk: Chunk, state: Array) -> tuple[Array, Array]:
    """All tokens at once on the matrix unit. The triangular solve is float32; other operands have the inputs' dtype."""
    q, k, v, g, beta, _, dtype = chunk
    row, column = (lax.broadcasted_iota(jnp.int32, (CHUNK, CHUNK), axis) for axis in (0, 1))

    def product(a: Array, b: Array, contract: tuple[int, int] = (1, 0)) -> Array:
        return dot(a.astype(dtype), b.astype(dtype), contract)

    # Each span of gates is summed on its own. A difference of running sums would lose weak gates after a strong one.
    g_across = jnp.sum(jnp.where(row == column, g, 0.0), axis=0, keepdims=True)
    since_start = exp(jnp.sum(jnp.where(column <= row, g_across, 0.0), axis=1, keepdims=True))
    until_end = exp(jnp.sum(jnp.where(column > row, g_across, 0.0), axis=1, keepdims=True))
    between = exp(dot(jnp.where(column <= row, g_across, 0.0), jnp.where(column < row, 1.0, 0.0)))

    overlap = jnp.where(column < row, beta * between * product(k, k, (1, 1)), 0.0)
    updates = dot(_invert_unit_lower(overlap, row, column), beta * (v - since_start * product(k, state)))
    attention = jnp.where(column <= row, between * product(q, k, (1, 1)), 0.0)
    out = since_start * product(q, state) + product(attention, updates)
    return out, exp(jnp.sum(g, axis=0, keepdims=True)) * state + product(until_end * k, updates, (0, 0))
