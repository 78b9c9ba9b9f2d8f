"""Refusing the options that a library has built in, so that cases which change them count as unsupported."""

import math
from collections.abc import Sequence

Triple = tuple[float, float, float]


def require_usual_scale(scale: float, key_dim: int) -> None:
    if not math.isclose(scale, key_dim**-0.5):
        raise NotImplementedError("its scale is always 1 / sqrt(K)")


def repeated_triple(coefficients: Sequence[Triple], norm_scale: float) -> Triple:
    """The coefficients of every step, for a Muon that takes no schedule and divides by the plain norm."""
    if len(set(map(tuple, coefficients))) != 1 or norm_scale != 1:
        raise NotImplementedError("it repeats one triple of coefficients, and has no norm_scale")
    return coefficients[0]
