"""Telling rounding from wrong maths, with no model of either.

Move the inputs a little. The error of a wrong formula hardly changes, whereas rounding errors are drawn anew.
"""

import numpy as np

from goldref.diagnosis.context import DiagnosisContext, Failure
from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.reference.formats import DTYPES, Array, widen

_NUDGES = (0.031, 0.0071, 0.0013)
_SHOVES = (0.13, 0.09)
_TINY_NMSE = 1e-6
#: How far the right answer may move, relative to its length, for the two calls to count as the same problem.
_NEARBY = 0.3
_FEWEST_ELEMENTS = 16
_UNCORRELATED = 0.6


def correlation(x: Array, y: Array) -> float:
    lengths = float(np.linalg.norm(x) * np.linalg.norm(y))
    return float(np.vdot(x, y)) / lengths if 0 < lengths < np.inf else 0.0


def _nudged(call: Call, size: float, *, unevenly: bool) -> Call:
    """One factor for all leaves ties, cancellations and common shifts as they are. But a normalisation undoes it."""
    draw = Draw("nudge", 0, call.dtype)
    floats = {name: widen(x) for name, x in call.tensors.items() if x.dtype in DTYPES.values()}
    return call.with_(
        **{name: x * (1 - size * (draw.uniform(*x.shape) if unevenly else 1)) for name, x in floats.items()}
    )


def is_noise(context: DiagnosisContext, failure: Failure) -> bool | None:
    """Whether the failure's error is drawn anew by a nudge; None if that cannot be told."""
    if "noise" not in failure.memo:
        found = _is_noise(context, failure, unevenly=False)
        if found is False:
            # A fast approximation errs smoothly but very little, and it takes a longer step to draw its errors anew.
            is_tiny = failure.comparison and failure.comparison.nmse < _TINY_NMSE
            found = _is_noise(context, failure, unevenly=True)
            found = bool(found or (is_tiny and _is_noise(context, failure, unevenly=False, sizes=_SHOVES)))
        failure.memo["noise"] = found
    return failure.memo["noise"]


def _is_noise(
    context: DiagnosisContext, failure: Failure, *, unevenly: bool, sizes: tuple[float, ...] = _NUDGES
) -> bool | None:
    before = failure.comparison
    if before is None or before.nmse > _NEARBY**2:
        return None
    over = before.errors.rows > before.budget.rows / 2
    if over.sum() * before.output.shape[-1] < _FEWEST_ELEMENTS:
        return None
    if np.median(before.errors.rows[over] - _NEARBY * before.target.row_lengths[over]) > 0:
        return None  # Those rows are lost outright, which is no rounding.
    for size in sizes:
        after = context.worst(_nudged(failure.call, size, unevenly=unevenly), only=before.target.name)
        if not after:
            return None
        moved = np.linalg.norm(after.target.values - before.target.values)
        if moved < _NEARBY * before.target.length:
            if not (0.5 < after.ratio < np.inf and 1 / 8 < after.errors.total / before.errors.total < 8):
                return None
            # Each row counts alike, so that no one row decides.
            old, new = (
                (x.target.difference(x.output) / (x.errors.rows[..., None] + 1e-300))[over] for x in (before, after)
            )
            return correlation(old, new) < _UNCORRELATED
    return None
