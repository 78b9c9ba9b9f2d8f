"""PolarExpress coefficients, computed in mpmath (Amsel, Persson, Musco and Gower, arXiv 2505.16932)."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import mpmath

from goldref.reference.polar_express import Triple

#: The smallest singular value, after normalising, that the schedules are made for.
LOWER_BOUND = 1e-3
CLASSIC_MUON: Triple = (3.4445, -4.7750, 2.0315)
#: The limit of the best quintic as its interval closes on 1.
NEWTON_SCHULZ: Triple = (15 / 8, -10 / 8, 3 / 8)

_PAPER_CUSHION = 0.02407327424182761
_PAPER_STEPS = 7

_mp = mpmath.mp.clone()
_mp.dps = 60


def _value(triple: Sequence[Any], x: Any) -> Any:
    a, b, c = triple
    return a * x + b * x**3 + c * x**5


def _turning_points(triple: Sequence[Any]) -> list[Any]:
    """The positive x where the quintic is flat, in rising order."""
    a, b, c = map(_mp.mpf, triple)
    discriminant = 9 * b * b - 20 * a * c
    if c == 0:
        squares = [-a / (3 * b)] if b else []
    else:
        squares = [(-3 * b + sign * _mp.sqrt(discriminant)) / (10 * c) for sign in (-1, 1) if discriminant >= 0]
    return sorted(_mp.sqrt(square) for square in squares if square > 0)


def _equioscillating(low: Any, high: Any) -> list[Any]:
    """The odd quintic nearest to 1 on [low, high], by Remez's iteration."""
    inner = [(3 * low + high) / 4, (low + 3 * high) / 4]
    while True:
        system = _mp.matrix([[x, x**3, x**5, (-1) ** i] for i, x in enumerate((low, *inner, high))])
        triple = list(_mp.lu_solve(system, _mp.ones(4, 1)))[:3]
        previous, inner = inner, _turning_points(triple)
        if abs(inner[0] - previous[0]) < 1e-25:
            return triple


def _with_safety(triple: Sequence[Any], safety: float) -> list[Any]:
    """The coefficients of p(x / safety)."""
    return [coefficient / _mp.mpf(safety) ** power for coefficient, power in zip(triple, (1, 3, 5), strict=True)]


def _generate(steps: int, cushion: float, safety: float) -> list[list[Any]]:
    """Each step is the best quintic for the interval that the steps before leave. The last has no safety factor."""
    low, high, triples = _mp.mpf(LOWER_BOUND), _mp.mpf(1), []
    for step in range(steps):
        triple = _equioscillating(max(low, cushion * high), high)
        centring = 2 / (_value(triple, low) + _value(triple, high))
        triple = _with_safety([coefficient * centring for coefficient in triple], safety if step < steps - 1 else 1)
        triples.append(triple)
        low = _value(triple, low)
        high = 2 - low
    return triples


def _floats(triples: Iterable[Sequence[Any]]) -> tuple[Triple, ...]:
    return tuple((float(a), float(b), float(c)) for a, b, c in triples)


@cache
def paper_schedule(steps: int, safety: float = 1.01) -> tuple[Triple, ...]:
    """The paper's triples. The safety factor goes on the first seven; the eighth is the limit, and repeats."""
    early = _floats(_with_safety(triple, safety) for triple in _generate(_PAPER_STEPS, _PAPER_CUSHION, safety=1))
    return (early + (NEWTON_SCHULZ,) * steps)[:steps]


@cache
def nanogpt_schedule(steps: int = 5) -> tuple[Triple, ...]:
    """The triples of modded-nanogpt and dion, whose safety factor of 1.02 is inside the recursion."""
    return _floats(_generate(steps, cushion=0.02, safety=1.02))


def image(coefficients: Sequence[Triple], low: float, high: float) -> tuple[float, float]:
    """The interval into which the steps map singular values from [low, high]."""
    low, high = _mp.mpf(low), _mp.mpf(high)
    for triple in coefficients:
        values = [_value(triple, x) for x in (low, high, *_turning_points(triple)) if low <= x <= high]
        low, high = min(values), max(values)
    return float(low), float(high)
