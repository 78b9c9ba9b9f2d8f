"""Properties of the iteration. The spectrum can be judged where rounding leaves nothing of the matrix itself."""

import numpy as np

from goldref.judge.trial import Trial
from goldref.ops.call import Call, Outputs
from goldref.reference.formats import Array
from goldref.reference.schedules import LOWER_BOUND, image


def _normalised_svd(call: Call) -> tuple[Array, Array, Array]:
    u, sigma, vt = np.linalg.svd(call.wide("x"), full_matrices=False)
    return u, sigma / (call["norm_scale"] * np.linalg.norm(sigma, axis=-1, keepdims=True) + call["eps"]), vt


def _along_singular_vectors(call: Call, outputs: Outputs) -> dict[str, Array]:
    """u^T out v for each of the input's singular pairs that the schedule is made for: exactly, that is p(sigma)."""
    u, sigma, vt = _normalised_svd(call)
    gains = np.einsum("...mi,...mn,...in->...i", u, outputs[0], vt, optimize=True)
    return {"singular_values": np.where(sigma >= LOWER_BOUND, gains, 0.0)}


def _outside_the_interval(call: Call, outputs: Outputs) -> dict[str, Array]:
    """1 for each singular value inside the schedule's interval, and more by how far it is outside; zeros score 2."""
    _, sigma, _ = _normalised_svd(call)
    low, high = image(call["coefficients"], LOWER_BOUND, 1)
    finite = np.isfinite(outputs[0]).all()
    found = np.linalg.svd(outputs[0], compute_uv=False) if finite else np.full(sigma.shape, np.inf)
    covered = sigma >= LOWER_BOUND
    excess = np.maximum(found - high, np.where(covered, low - found, 0.0)).clip(min=0) / low
    # One figure a matrix, so that its budget accepts zeros exactly when the judge calls it inconclusive.
    return {"interval_excess": 1 + excess.max(axis=-1, keepdims=True)}


def spectrum_follows_the_polynomial(trial: Trial, call: Call) -> None:
    trial.conforms(call, observe=_along_singular_vectors)


def spectrum_stays_in_the_interval(trial: Trial, call: Call) -> None:
    trial.conforms(call, observe=_outside_the_interval)


def commutes_with_transposition(trial: Trial, call: Call) -> None:
    trial.conforms(call)
    (out,) = trial.run(call.with_(x=call["x"].mT))
    trial.conforms(call, (out.mT,), context="on the transposed input")
