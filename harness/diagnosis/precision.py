"""The kernel rounds more than it declares."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from goldref.diagnosis.bits import lost_bits, truncated_sums
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, claiming, varied
from goldref.diagnosis.noise import is_noise
from goldref.diagnosis.precision_fit import Fit, Sample, best_fits
from goldref.diagnosis.shape import fails_at
from goldref.diagnosis.size_rules import describe, find_rule
from goldref.judge.verdict import BUDGET_CHECKS, Verdict
from goldref.reference.precision import Precision

_SAMPLE = 6
_RERUNS = 10
#: An error this many times its budget on one side of a size, and within it on the other, means another code path.
_JUMP = 8.0
#: Well above what cutting both operands to bfloat16 gives.
_TRUNCATION_NMSE = 1e-3
_GROSS_NMSE, _LOST_NMSE = 1e-4, 0.1
#: With no further call to tell rounding from wrong maths, only a near copy of the errors is evidence.
_NEAR_COPY = 0.95
#: Fitting a precision runs the model some hundred times, so without further calls it ends at so many multiply-adds.
_FITTED_WORK = 2e7

#: Settings that are known to lower float32 products, by framework.
_SWITCHES = {
    "torch": 'torch.set_float32_matmul_precision("highest"), or input_precision="ieee" in Triton',
    "jax": "precision=jax.lax.Precision.HIGHEST",
    "mlx": "MLX_ENABLE_TF32=0",
}


def _could_be_rounding(failure: Failure) -> bool:
    return failure.result.check in (*BUDGET_CHECKS, "exact", "relation")


def _samples(failures: Iterable[Failure], count: int) -> list[Sample]:
    samples = (Sample(x, x.comparison) for x in failures if x.comparison and x.comparison.target.length)
    return list(islice(samples, count))


def _cleared(context: DiagnosisContext, fit: Fit, failures: Sequence[Failure]) -> int:
    """How many of the failures go once the fit is declared; none unless the fit is exact or one truly passes."""
    declared = context.declaring(declared=[context.subject.precision, fit.precision])
    verdicts = [declared.judge(failure.case) for failure in failures]
    # Rounding that loses the whole answer leaves a budget that passes nothing. To predict the errors is proof enough.
    is_proven = Verdict.PASS in verdicts or fit.is_exact
    return sum(verdict is not Verdict.FAIL for verdict in verdicts) if is_proven else 0


def _when(context: DiagnosisContext, failure: Failure) -> str:
    """The sizes that switch the rounding on, if the error jumps there."""
    case, fails = failure.case, fails_at(context, failure.case)
    if failure.comparison is None or failure.comparison.ratio < _JUMP or not fails(case.sizes):
        return ""

    def jumps(dimension: str, size: object) -> bool:
        return bool((worst := context.worst(context.build(case.resized(**{dimension: size})))) and worst.ratio > _JUMP)

    rule = [x for x in find_rule(case.sizes, fails) if x.form != "listed"]
    # A softmax over one key, or a product of two terms, is exact in any kernel.
    rule = [x for x in rule if not (x.form == "threshold" and x.smallest <= 3) and jumps(x.dimension, x.smallest)]
    return f", when {describe(rule)}" if rule else ""


def precision(context: DiagnosisContext, failure: Failure) -> Cause | None:
    if not _could_be_rounding(failure) or (failure.outputs and not any(x.any() for x in failure.outputs)):
        return None
    related = [other for other in context.failures if _could_be_rounding(other) and other is not failure]
    related = [other for other in related if other.case.work <= max(4 * failure.case.work, 2e6)]
    # So gross a loss of bits would fail much else, and among the many models some would match a lone error by chance.
    is_gross = context.dtype == "float32" and failure.comparison and failure.comparison.nmse > _GROSS_NMSE
    if is_gross and len(related) < 2 < len(context.passed()):
        return None
    sample = _samples((failure, *varied(related, 2 * _SAMPLE)), _SAMPLE)
    votes = [vote for vote in (is_noise(context, x.failure) for x in sample) if vote is not None]
    noisy = 2 * sum(votes) >= len(votes) > 0
    may_be_noise = noisy or not votes or failure.result.check in ("exact", "bias")
    # Truncation errs one way, so it looks like a wrong factor rather than noise. The probe tells them apart.
    may_be_cut = all(x.seen.nmse < _TRUNCATION_NMSE for x in sample[:1])
    probed = "; ".join([*lost_bits(context)] or truncated_sums(context)) if may_be_noise or may_be_cut else ""
    reruns = [failure, *varied(related, _RERUNS - 1)]
    fits = best_fits(context, sample, noisy=may_be_noise or bool(probed)) if sample else []
    if probed:  # A measurement outranks a likeness.
        fits = [x for x in fits if x.is_exact or x.precision.operands or x.precision.accumulator_rounding == "truncate"]
    for fit in [fit for fit in fits if noisy or probed or fit.is_exact or _is_consistent(fit, sample)][:3]:
        if 4 * (cleared := _cleared(context, fit, reruns)) >= 3 * len(reruns):
            if fit.is_exact or _is_consistent(fit, sample):
                lead = fit.text if fit.is_exact else f"its errors are as if {fit.text}"
                lead = f"{lead}; by probing, {probed}" if probed else lead + _when(context, failure)
            else:
                lead = probed or _noise_in_words(sample) + _when(context, failure)
            declared = _spelled(Precision.of([context.subject.declared, fit.precision]))
            text = f"{lead}. Declaring precision={declared} clears {cleared} of the {len(reruns)} failures rerun"
            return Cause("precision", text + _switch(context, fit), _could_be_rounding, claim=fit.text)
    # A kernel that loses bits may have a second fault, so only a fit that clears it explains a lost answer.
    is_lost = failure.comparison is not None and failure.comparison.nmse > _LOST_NMSE
    is_explained = noisy or (probed and not is_lost)
    return Cause("precision", probed or _noise_in_words(sample), _could_be_rounding) if is_explained else None


def same_errors(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """A narrower precision makes the very same errors, element by element. This calls no kernel."""
    if failure.case.work > _FITTED_WORK or not _samples([failure], 1):
        return None
    others = varied((x for x in context.failures if x is not failure and x.case.work <= failure.case.work), 3)
    for fit in best_fits(context, _samples((failure, *others), 3), noisy=True):
        declared = context.declaring(declared=[context.subject.precision, fit.precision])
        if fit.likeness > _NEAR_COPY and declared.judge(failure.case) is Verdict.PASS:
            text = f"{fit.text}; if that is meant, declare precision {fit.precision}"
            return Cause("precision", text, declared.clears)
    return None


def needless_rounding(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """An answer that needs no rounding is off, but by no more than rounding."""

    def is_slight(other: Failure) -> bool:
        return other.result.check == "exact" and context.passes(other.call, other.outputs)

    claim, evidence = "something is held in too few bits", f"{failure.case.id} needs no rounding, yet is slightly off"
    return claiming("precision", claim, evidence, is_slight)._replace(is_slight=True) if is_slight(failure) else None


def _noise_in_words(sample: Sequence[Sample]) -> str:
    worst = max(x.seen.ratio for x in sample)
    return (
        f"its errors are rounding noise, up to {worst:.3g} times the budget, in a pattern that no one narrow format "
        "gives (look for narrow partial sums, cancellation or a fast approximation)"
    )


def _is_consistent(fit: Fit, sample: Sequence[Sample]) -> bool:
    """A stalled sum is smooth, not noisy. A model shows it by predicting several errors of very different sizes."""
    errors = [math.log2(x.seen.nmse) / 2 for x in sample if x.seen.nmse]
    return len(errors) >= 3 and fit.mismatch < 0.5 and float(np.std(errors)) > 3 * fit.mismatch + 0.25


def _spelled(precision: Precision) -> str:
    return repr(precision) if str(precision) == repr(precision) else f'"{precision}"'


def _switch(context: DiagnosisContext, fit: Fit) -> str:
    switch = fit.precision.operands and context.dtype == "float32" and _SWITCHES.get(context.subject.framework)
    return f"; for true float32, try {switch}" if switch else ""
