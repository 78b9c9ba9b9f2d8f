"""The ways to multiply two tiles. Each returns float32.

The matrix unit (MXU) multiplies bfloat16 only, so a float32 product is either put together from several passes over it,
or done on the vector unit (VPU).
"""

from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl

from goldref.kernels.tpu.target import Array, Ref

#: Multiplies the tiles in two buffers.
Product: TypeAlias = Callable[..., Array]

SUBLANES = 8


def dot(a: Array, b: Array, contract: tuple[int, int] = (1, 0)) -> Array:
    """On the MXU, over the given axis of each. Without HIGHEST, a TPU would round float32 operands to bfloat16."""
    precision = lax.Precision.HIGHEST if a.dtype == jnp.float32 else lax.Precision.DEFAULT
    axes = ((contract[:1], contract[1:]), ((), ()))
    return lax.dot_general(a, b, axes, precision=precision, preferred_element_type=jnp.float32)


def bfloat16_pieces(x: Array, count: int) -> list[Array]:
    """The leading 8 bits of x, then the next 8, and so on. Three pieces add up to x exactly."""
    pieces = []
    for _ in range(count):
        pieces.append(x.astype(jnp.bfloat16))
        x = x - pieces[-1].astype(jnp.float32)
    return pieces


def _in_pieces(count: int) -> Product:
    def product(a: Ref, b: Ref) -> Array:
        left, right = bfloat16_pieces(a[...], count), bfloat16_pieces(b[...], count)
        # Pieces i and j give a term of relative size 2^(-8 (i + j)). The smallest are added first.
        terms = [dot(left[i], right[order - i]) for order in reversed(range(count)) for i in range(order + 1)]
        return sum(terms[1:], terms[0])

    return product


#: By the precision preset that each one declares.
BFLOAT16_PASSES = {"bf16x1": _in_pieces(1), "bf16x3": _in_pieces(2), "bf16x6": _in_pieces(3)}


def mxu(a: Ref, b: Ref) -> Array:
    return dot(a[...], b[...])


def mxu_transposed(a: Ref, b: Ref) -> Array:
    """a @ b^T."""
    return dot(a[...], b[...], (1, 1))


def vpu(a: Ref, b: Ref, a_transposed: Ref) -> Array:
    """True float32, as a sum of outer products. Only rows can be picked by a loop index, hence the transposed copy."""
    a_transposed[...] = a[...].T

    def add_eight(step: Array, total: Array) -> Array:
        depth = pl.ds(pl.multiple_of(step * SUBLANES, SUBLANES), SUBLANES)
        columns, rows = a_transposed[depth, :].T, b[depth, :]
        terms = [columns[:, i : i + 1] * rows[i : i + 1, :] for i in range(SUBLANES)]
        return total + sum(terms[1:], terms[0])

    return lax.fori_loop(0, b.shape[0] // SUBLANES, add_eight, jnp.zeros((a.shape[0], b.shape[1]), jnp.float32))
