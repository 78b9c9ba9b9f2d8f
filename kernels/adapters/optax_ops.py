"""The Newton-Schulz iteration of optax's Muon."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from optax.contrib._muon import MuonDimensionNumbers, orthogonalize_via_newton_schulz

from goldref.kernels.adapters.jax_ops import FEW_SHAPES, device_at, float32_products
from goldref.kernels.adapters.place import Place
from goldref.kernels.adapters.restrictions import Triple
from goldref.kernels.backend import Kernel


@jax.jit
def _orthogonalise(x: jax.Array, coefficients: jax.Array, eps: float) -> jax.Array:
    axes = MuonDimensionNumbers(reduction_axis=x.ndim - 2, output_axis=x.ndim - 1)
    return orthogonalize_via_newton_schulz(x, coefficients, eps=eps, dimension_numbers=axes)


def muon(x: jax.Array, *, coefficients: Sequence[Triple], norm_scale: float, eps: float) -> jax.Array:
    # It divides by the plain norm. Dividing by s more is the same as a first step of p(x / s).
    (a, b, c), *later = coefficients
    first = (a / norm_scale, b / norm_scale**3, c / norm_scale**5)
    return _orthogonalise(x, jnp.array([first, *later]), eps / norm_scale)


def kernels(place: Place) -> Iterator[Kernel]:
    if device := device_at(place):
        precision = float32_products(device)
        yield Kernel("optax-muon", "polar_express", muon, "jax", device, precision=precision, quick_cases=FEW_SHAPES)
