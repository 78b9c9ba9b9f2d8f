"""Sweeping precision and chunk size over regimes of data."""

import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import product
from typing import Any, Unpack

import numpy as np

from goldref.conformance.delta_rule.regimes import Regime, Workload
from goldref.conformance.delta_rule.settings import Named, Setting, Studied, evaluate
from goldref.declare import Declarations, KernelLike, loaded
from goldref.errors import UsageError, require_choice
from goldref.judge.verdict import FailureError, UnsupportedError
from goldref.ops.call import Call
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import DTYPES
from goldref.reference.matrix_unit import Exact
from goldref.terminal import with_progress
from goldref.tools.study import axes
from goldref.tools.study.findings import Error, Goal, Row, Study

_USUAL_CHUNK = 64
#: A real kernel also runs at each of these in turn, so that a single value has something to differ from.
_CONTROLS = Setting(inverse="f32", chunk_size=_USUAL_CHUNK, precision="f32", storage="float32")._asdict()


def study(
    kernel: KernelLike | None = None,
    *,
    precisions: str | Iterable[str] | None = None,
    chunk_sizes: int | Iterable[int] | None = None,
    inverses: str | Iterable[str] | None = None,
    storage: str | Iterable[str] | None = None,
    qk_norm: bool | Iterable[bool] | None = None,
    decays: float | Iterable[float] | None = None,
    correlations: float | Iterable[float] | None = None,
    min_cosine: float = 0.9999,
    max_nmse: float | None = None,
    max_residual: float | None = None,
    tokens: int = 512,
    heads: int = 1,
    head_dim: int = 128,
    segments: int = 30,
    seeds: int = 1,
    seed: int = 0,
    dtype: str = "float32",
    gradients: bool | None = None,
    **declarations: Unpack[Declarations],
) -> Study:
    """Measure the chunked delta rule against float64, and find the cheapest precision that meets a target.

    Args:
        kernel: A delta_rule kernel, or None for the rounding model. Whichever of the keywords `precision`,
            `chunk_size`, `inverse` and `storage` it names are swept.
        precisions: Of the matrix products, cheapest first: "bf16x1", "tf32", "bf16x3", "bf16x6" and "f32".
        chunk_sizes: 16, 32, 64, 128 and 256 by default.
        inverses: How a chunk's triangular system is inverted: in "f32" whatever the precision, or at that precision
            by "doubling" or by a Neumann "series". The first two by default.
        storage: Of the intermediates, but not the gates or the state: "bfloat16", "float16" or "float32". Not swept
            by default; the model then keeps float32.
        qk_norm: Whether q and k are normalised; both by default.
        decays: Means of -g; 0.001 and 0.1 by default.
        correlations: Mean cosines between keys; 0 and 0.9 by default.
        min_cosine, max_nmse: The target for the output, the state and every gradient.
        max_residual: The target for the entries of (I + S) A - I; for the model only.
        segments: The state is carried over this many times `tokens`, at the weakest decay and the chunk size nearest
            to 64. 1 leaves that out.
        seeds: How many seeds, from `seed` on, to take the worst of.
        gradients: Whether to measure them. By default, for the model and for a shipped kernel that has them.
        dtype, declarations: As for `check`. A study has no budget, so a precision or a form changes nothing.

    Raises:
        UsageError: If an argument is wrong, or the kernel gives no answer in any setting.
    """
    counts = {"tokens": tokens, "heads": heads, "head_dim": head_dim, "segments": segments, "seeds": seeds}
    tokens, heads, head_dim, segments, seeds = (axes.integer(1).require(name, n) for name, n in counts.items())
    axes.integer(-math.inf).require("seed", seed)
    axes.between(0, 1).require("min_cosine", min_cosine)
    for name, limit in {"max_nmse": max_nmse, "max_residual": max_residual}.items():
        axes.between(0, math.inf).require(name, 0 if limit is None else limit)
    require_choice("dtype", dtype, DTYPES)

    if kernel is not None and max_residual is not None:
        raise UsageError("a real kernel does not return its inverse; leave out max_residual, or study the model")
    if kernel is None and any(map(declarations.get, ("framework", "device", "conventions", "keywords"))):
        raise UsageError("framework, device and conventions describe a kernel; give one, or leave them out")

    with nullcontext() if kernel is None else loaded("delta_rule", kernel, **declarations) as subject:
        studied = Studied(subject)
        if gradients is None:
            gradients = subject is None or subject.differentiable
        swept = partial(axes.Axis.swept, studied=studied)
        data = swept(axes.QK_NORM, qk_norm), swept(axes.DECAYS, decays), swept(axes.CORRELATIONS, correlations)
        knobs = swept(axes.INVERSE, inverses), swept(axes.CHUNK_SIZES, chunk_sizes), swept(axes.PRECISION, precisions)
        settings = [Setting(*knob, stored) for stored in swept(axes.STORAGE, storage) for knob in product(*knobs)]
        controls = [x._replace(**{key: value}) for x in settings for key, value in _CONTROLS.items() if getattr(x, key)]
        to_run = dict.fromkeys(settings + controls) if studied.subject else settings
        runs = [Row(Regime(*regime), setting) for regime in product(*data) for setting in to_run]
        rows = [row for row in runs if row.setting in settings]

        workload, seed_range = Workload(tokens, heads, head_dim, dtype), range(seed, seed + seeds)
        _measure(studied, workload, runs, seed_range, gradients)
        # The model applies every setting, but cuts a chunk that is longer than the sequence.
        for axis in Setting._fields if studied.subject else ["chunk_size"]:
            axes.mark_ties(runs, axis, tokens)
        if all(row.failure for row in rows):
            raise UsageError(f"{studied.name} gave no answer in any setting: {rows[0].failure}")
        if segments > 1 and studied.takes("initial_state"):
            _chain(studied, workload, rows, seed, segments)
    return Study(studied.name, workload, seed_range, Goal(min_cosine, max_nmse, max_residual), tuple(rows))


def _measure(studied: Studied, workload: Workload, rows: Sequence[Row], seeds: range, gradients: bool) -> None:
    @lru_cache(maxsize=1)
    def expected(regime: Regime, seed: int, chunk_size: int) -> tuple[Call, Named, float]:
        call, ar = workload.call(regime, seed), Exact()
        call = call if studied.takes("initial_state") else call.without("initial_state")
        return call, evaluate(ar, call, chunk_size, studied.conventions, gradients=gradients), ar.max_s

    for seed, row in with_progress(list(product(seeds, rows)), "sweep"):
        call, exact, max_s = expected(row.regime, seed, row.setting.chunk_size or _USUAL_CHUNK)
        row.max_s = max(row.max_s, max_s)
        row.max_state = max(row.max_state, float(np.max(np.abs(exact["final_state"]))))
        outputs, residual = _run(studied, row, call, gradients=gradients)
        for name, output in outputs.items():
            error = Error.between(output, exact[name])
            row.errors[name] = Error.worst(error, row.errors.get(name, error))
            row.digest = hash((row.digest, output.tobytes()))
        row.residual = None if residual is None else max(residual, row.residual or 0.0)


def _chain(studied: Studied, workload: Workload, rows: Sequence[Row], seed: int, segments: int) -> None:
    """The long horizon: each setting carries its own state from segment to segment, beside the exact one."""
    decay = min(row.regime.decay for row in rows)  # The weakest keeps errors longest.
    size = min((row.setting.chunk_size for row in rows), key=lambda size: abs((size or 0) - _USUAL_CHUNK))
    rows = [row for row in rows if (row.regime.decay, row.setting.chunk_size) == (decay, size) and not row.failure]
    states: dict[Regime | tuple[Regime, Setting], Any] = {}
    steps = list(product(range(segments), dict.fromkeys(row.regime for row in rows)))
    for segment, regime in with_progress(steps, "long horizon"):
        call = workload.call(regime, seed, segment)
        start = call.unrounded(initial_state=states.get(regime, call["initial_state"]))
        states[regime] = evaluate(Arithmetic(), start, _USUAL_CHUNK, studied.conventions, gradients=False)[
            "final_state"
        ]
        for row in (row for row in rows if row.regime == regime and not row.failure):
            with np.errstate(all="ignore"):
                carried = call.with_(initial_state=states.get((regime, row.setting), call["initial_state"]))
                if outputs := _run(studied, row, carried, gradients=False)[0]:
                    states[regime, row.setting] = outputs["final_state"]
                    row.chain.append(Error.between(outputs["final_state"], states[regime]))


def _run(studied: Studied, row: Row, call: Call, *, gradients: bool) -> tuple[Named, float | None]:
    try:
        return studied.run(call, row.setting, gradients=gradients)
    except (FailureError, UnsupportedError) as error:
        row.failure = str(error)
        return {}, None
