from functools import cache, partial

import numpy as np

from .. import products
from ..plain.polar_express import Polar
from .subject import FLOAT32, subjects_of


class Untransposed(Polar):
    """Use X X^T on tall matrices too, unless it would be too large to compute quickly."""

    def transposes(self, rows, columns):
        return rows > max(columns, 256)


class Horner(Polar):
    def step(self, x, a, b, c):
        gram = self.gram(x)
        return a * x + self.product(gram, b * x + c * self.product(gram, x))


class Powers(Polar):
    def step(self, x, a, b, c):
        gram = self.gram(x)
        once = self.product(gram, x)
        return a * x + b * once + c * self.product(gram, once)


class Sequential(Polar):
    def squares(self, x):
        return np.cumsum((x * x).reshape(*x.shape[:-2], 1, -1), -1)[..., -1:]


def torch_polar(x, *, coefficients, norm_scale, eps):
    """Muon's eager loop, which stores the result of every operator in the input type. The norm is float32."""
    tall = x.shape[-2] > x.shape[-1]
    wide = (x.mT if tall else x).float()
    x = (wide / (wide.square().sum((-2, -1), keepdim=True).sqrt() * norm_scale + eps)).to(x.dtype)
    for a, b, c in coefficients:
        gram = x @ x.mT
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return x.mT if tall else x


@cache
def compiled_jax_polar():
    import jax
    import jax.numpy as jnp

    def step(x, triple):
        a, b, c = triple
        gram = x.mT @ x
        return x @ (a * jnp.eye(x.shape[-1], dtype=x.dtype) + b * gram + c * gram @ gram), None

    @jax.jit
    def polar(x, coefficients, norm_scale, eps):
        wide = x.shape[-2] < x.shape[-1]
        tall = (x.mT if wide else x).astype(jnp.float32)
        tall /= norm_scale * jnp.linalg.norm(tall, axis=(-2, -1), keepdims=True) + eps
        with jax.default_matmul_precision("highest"):
            tall, _ = jax.lax.scan(step, tall, coefficients)
        return (tall.mT if wide else tall).astype(x.dtype)

    return polar


def jax_polar(x, *, coefficients, norm_scale, eps):
    """One float32 product per step with the whole polynomial, from the right."""
    return compiled_jax_polar()(x, np.array(coefficients, np.float32).reshape(-1, 3), norm_scale, eps)


subject = subjects_of("polar_express")
SUBJECTS = [
    subject("transposed", Polar()),
    subject("transposed-narrow", Polar(products.blocked, narrow=True)),
    subject("untransposed-narrow", Untransposed(narrow=True)),
    subject("horner", Horner()),
    subject("horner-narrow", Horner(products.pairwise, narrow=True)),
    subject("powers-narrow", Powers(narrow=True)),
    subject("sequential", Sequential(products.sequential)),
    subject("float64", Polar(working=np.float64)),
    subject("torch", torch_polar, framework="torch"),
    subject("jax", jax_polar, framework="jax"),
    subject("bf16x3", Polar(partial(products.multipass, count=2)), dtypes=FLOAT32, precision=("bf16x3",)),
]
