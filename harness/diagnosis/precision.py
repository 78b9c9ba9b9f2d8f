"""The kernel rounds more than it declares."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np

from goldref.diagnosis.bits import lost_bits, truncated_sums
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, varied
from goldref.diagnosis.noise import is_noise
from goldref.diagnosis.precision_fit import Fit, best_fits
from goldref.diagnosis.shape import fails_at
from goldref.diagnosis.size_rules import describe, find_rule
from goldref.judge.verdict import Verdict
from goldref.reference.precision import Precision

_SAMPLE = 6
_RERUNS = 10
#: An error this many times its budget on one side of a size, and within it on the other, means another code path.
_JUMP = 8.0
#: Well above what cutting both operands to bfloat16 gives.
_TRUNCATION_NMSE = 1e-3
_GROSS_NMSE = 1e-4

#: Settings that are known to lower float32 products, by framework.
_SWITCHES = {
    "torch": 'torch.set_float32_matmul_precision("highest"), or input_precision="ieee" in Triton',
    "jax": "precision=jax.lax.Precision.HIGHEST",
    "mlx": "MLX_ENABLE_TF32=0",
}


def _could_be_rounding(failure: Failure) -> bool:
    return failure.result.check in ("nmse", "worst-row", "bias", "exact", "relation")


def _cleared(context: DiagnosisContext, fit: Fit, failures: Sequence[Failure]) -> int:
    """How many of the failures go once the fit is declared; none unless the fit is exact or one truly passes."""
    declared = context.declaring(declared=[context.subject.precision, fit.precision])
    verdicts = [declared.judge(failure.case).verdict for failure in failures]
    # Rounding that loses the whole answer leaves a budget that passes nothing. To predict the errors is proof enough.
    is_proven = Verdict.PASS in verdicts or fit.is_exact
    return sum(verdict is not Verdict.FAIL for verdict in verdicts) if is_proven else 0


def _when(context: DiagnosisContext, failure: Failure) -> str:
    """The sizes that switch the rounding on, if the error jumps there."""
    case, fails = failure.case, fails_at(context, failure.case)
    if failure.comparison is None or failure.comparison.ratio < _JUMP or not fails(case.sizes):
        return ""

    def jumps(dimension: str, size: object) -> bool:
        if not ((call := context.build(case.resized(**{dimension: size}))) and (outputs := context.run(call))):
            return False
        return bool((worst := context.worst(call, outputs)) and worst.ratio > _JUMP)

    rule = [x for x in find_rule(case.sizes, fails) if " but not " not in x.text]
    # A softmax over one key, or a product of two terms, is exact in any kernel.
    rule = [x for x in rule if not (x.is_threshold and x.smallest <= 3) and jumps(x.dimension, x.smallest)]
    return f", when {describe(rule)}" if rule else ""


def precision(context: DiagnosisContext, failure: Failure) -> Cause | None:
    if not _could_be_rounding(failure) or (failure.outputs and not any(x.any() for x in failure.outputs)):
        return None
    related = [other for other in context.failures if _could_be_rounding(other) and other is not failure]
    related = [other for other in related if other.case.work <= max(4 * failure.case.work, 2e6)]
    # So gross a loss of bits would fail much else, and among the many models some would match a lone error by chance.
    is_gross = context.dtype == "float32" and failure.comparison and failure.comparison.nmse > _GROSS_NMSE
    if is_gross and len(related) < 2 < len(context.cases_with(Verdict.PASS)):
        return None
    measurable = (x for x in (failure, *varied(related, 2 * _SAMPLE)) if x.comparison and x.comparison.target.length)
    sample = list(islice(measurable, _SAMPLE))
    votes = [vote for vote in (is_noise(context, other) for other in sample) if vote is not None]
    noisy = 2 * sum(votes) >= len(votes) > 0
    may_be_noise = noisy or not votes or failure.result.check in ("exact", "bias")
    # Truncation errs one way, so it looks like a wrong factor rather than noise. The probe tells them apart.
    may_be_cut = all(x.comparison and x.comparison.nmse < _TRUNCATION_NMSE for x in sample[:1])
    probed = "; ".join([*lost_bits(context)] or truncated_sums(context)) if may_be_noise or may_be_cut else ""
    reruns = [failure, *varied(related, _RERUNS - 1)]
    fits = best_fits(context, sample, noisy=may_be_noise or bool(probed)) if sample else []
    if probed:  # A measurement outranks a likeness.
        fits = [fit for fit in fits if fit.is_exact or fit.precision.operands or _truncates(fit)]
    for fit in [fit for fit in fits if noisy or probed or fit.is_exact or _is_consistent(fit, sample)][:3]:
        if 4 * (cleared := _cleared(context, fit, reruns)) >= 3 * len(reruns):
            if fit.is_exact or _is_consistent(fit, sample):
                lead = fit.text if fit.is_exact else f"its errors are as if {fit.text}"
                lead = f"{lead}; by probing, {probed}" if probed else lead + _when(context, failure)
            else:
                lead = probed or _noise_in_words(sample) + _when(context, failure)
            declared = _spelled(Precision.of([context.subject.declared, fit.precision]))
            text = f"{lead}. Declaring precision={declared} clears {cleared} of the {len(reruns)} failures rerun"
            return Cause("precision", text + _switch(context, fit), _could_be_rounding)
    if probed or noisy:
        return Cause("precision", probed or _noise_in_words(sample), _could_be_rounding)
    return None


def _truncates(fit: Fit) -> bool:
    return fit.precision.accumulator_rounding == "truncate"


def needless_rounding(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """An answer that needs no rounding is off, but by no more than rounding."""

    def is_slight(other: Failure) -> bool:
        return other.result.check == "exact" and context.passes(other.call, other.outputs)

    if not is_slight(failure):
        return None
    text = f"something is held in too few bits: {failure.case.id} needs no rounding, yet is slightly off"
    return Cause("precision", text, is_slight, is_slight=True)


def _noise_in_words(sample: Sequence[Failure]) -> str:
    worst = max(x.comparison.ratio for x in sample if x.comparison)
    return (
        f"its errors are rounding noise, up to {worst:.3g} times the budget, in a pattern that no one narrow format "
        "gives (look for narrow partial sums, cancellation or a fast approximation)"
    )


def _is_consistent(fit: Fit, sample: Sequence[Failure]) -> bool:
    """A stalled sum is smooth, not noisy. A model shows it by predicting several errors of very different sizes."""
    errors = [math.log2(x.comparison.nmse) / 2 for x in sample if x.comparison and x.comparison.nmse]
    return len(errors) >= 3 and fit.mismatch < 0.5 and float(np.std(errors)) > 3 * fit.mismatch + 0.25


def _spelled(precision: Precision) -> str:
    return repr(precision) if str(precision) == repr(precision) else f'"{precision}"'


def _switch(context: DiagnosisContext, fit: Fit) -> str:
    switch = _SWITCHES.get(context.subject.framework)
    return (
        f"; for true float32, try {switch}" if switch and fit.precision.operands and context.dtype == "float32" else ""
    )
