"""The kernel rounds more than it declares."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from goldref.diagnosis.advice import precision_words
from goldref.diagnosis.bits import kept_in_words, narrow_operands, truncated_sums
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, claiming, varied
from goldref.diagnosis.noise import is_noise
from goldref.diagnosis.precision_fit import Fit, Sample, best_fits, is_contradicted
from goldref.judge.verdict import BUDGET_CHECKS, Verdict
from goldref.reference.precision import PRESETS, Precision

_SAMPLE = 6
_RERUNS, _MOST_RERUNS = 10, 60
#: So many fits are tried by declaring them, of those whose cost is this near the best's.
_TRIED, _NEAR_BEST = 4, 1.5
#: No rounding to a format that hardware has scales a whole output by more than this, short of a sum that stalls.
_LARGE_BIAS = 2.0**-6
#: Well above what cutting both operands to bfloat16 gives.
_TRUNCATION_NMSE = 1e-3
_GROSS_NMSE = 1e-4
#: With no further call to tell rounding from wrong maths, only a near copy of the errors is evidence.
_NEAR_COPY = 0.95
#: By how many powers of two the length of such a copy may be off.
_COPY_MISMATCH = 0.1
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


def _with(context: DiagnosisContext, added: Precision) -> DiagnosisContext:
    return context.declaring(declared=[context.subject.declared, added])


def _is_biased(sample: Sample) -> bool:
    errors, target = sample.seen.errors, sample.seen.target
    return abs(errors.gain) > _LARGE_BIAS and abs(errors.gain) * target.length > 0.7 * errors.total


def _by_declaration(context: DiagnosisContext, fit: Fit, lead: str, *sizes: str) -> Cause:
    """It has the failures that pass once the fit is declared."""
    declared = _with(context, fit.declared)
    cause = Cause("precision", lead, declared.clears, fit.text, evidence=(fit.site,) * bool(fit.site) + sizes)

    def advised(failures: Sequence[Failure]) -> Cause:
        every = len(context.failures)
        count = f"all {every}" if len(failures) == every > 1 else f"{len(failures)} of the {every}"
        advice = f"Declaring {precision_words(context, fit.declared)} makes {count} failing cases pass"
        return cause._replace(advice=advice + _switch(context, fit))

    return cause._replace(is_conditional=True, declarations={"declared": declared.subject.declared}, finish=advised)


def _by_prediction(context: DiagnosisContext, fit: Fit) -> Cause:
    """Rounding that loses the whole answer leaves a budget that passes nothing, so there is nothing to declare."""

    declared = _with(context, fit.declared)

    def is_predicted(other: Failure) -> bool:
        return any(sample.is_predicted_by(fit) for sample in _samples([other], 1)) or declared.clears(other)

    text = f"{fit.text}: a model of that makes the same errors"
    cause = Cause("precision", text, is_predicted, fit.text, evidence=(fit.site,) * bool(fit.site))
    return cause._replace(is_conditional=True, declarations={"declared": declared.subject.declared})


def _best_declared(context: DiagnosisContext, fits: Sequence[Fit], reruns: Sequence[Failure]) -> Fit | None:
    """The fit that makes most of these failures pass. The first is the one at hand, which must not fail under it."""
    best, most = None, 0
    for fit in [x for x in fits if x.cost <= fits[0].cost + _NEAR_BEST][:_TRIED]:
        declared = _with(context, fit.declared)
        if reruns[0].under(declared).verdict is Verdict.FAIL:
            continue
        verdicts = [x.under(declared).verdict for x in reruns]
        passed, failed = verdicts.count(Verdict.PASS), verdicts.count(Verdict.FAIL)
        # The same errors are proof enough, however many other failures a second fault has.
        if fit.is_exact or (passed and not failed):
            return fit
        if passed > max(most, failed):
            best, most = fit, passed
    return best


def precision(context: DiagnosisContext, failure: Failure) -> Cause | None:
    if not _could_be_rounding(failure) or (failure.outputs and not any(x.any() for x in failure.outputs)):
        return None
    related = [other for other in context.failures if _could_be_rounding(other) and other.case.id != failure.case.id]
    related = [other for other in related if other.case.work <= max(4 * failure.case.work, 2e6)]
    # So gross a loss of bits would fail much else, and among the many models some would match a lone error by chance.
    is_gross = context.dtype == "float32" and failure.comparison and failure.comparison.nmse > _GROSS_NMSE
    if is_gross and len(related) < 2 < len(context.passed()):
        return None
    sample, own_vote = _samples((failure, *varied(related, 2 * _SAMPLE)), _SAMPLE), is_noise(context, failure)
    # Truncation errs one way, so it looks like a wrong factor rather than noise. The probe tells them apart.
    may_be_cut = all(x.seen.nmse < _TRUNCATION_NMSE for x in sample[:1])
    if own_vote or may_be_cut:  # The others may have a second fault.
        sample = [x for x in sample if x.seen.nmse < _TRUNCATION_NMSE or is_noise(context, x.failure) is not False]
    votes = [vote for vote in (is_noise(context, x.failure) for x in sample) if vote is not None]
    is_biased = bool(sample) and sample[0].failure is failure and _is_biased(sample[0])
    noisy = 2 * sum(votes) >= len(votes) > 0 and not is_biased and (own_vote is not False or may_be_cut)
    may_be_noise = not is_biased and (noisy or not votes or failure.result.check in ("exact", "bias"))
    probed, sizes = _probed(context, failure) if may_be_noise or may_be_cut else ("", [])
    fits = best_fits(context, sample, noisy=may_be_noise or bool(probed)) if sample else []
    if not (noisy or probed):
        fits = [x for x in fits if x.is_exact or (_is_consistent(x, sample) and not is_contradicted(failure, x))]
    if probed:  # A measurement outranks a likeness.
        fits = [x for x in fits if x.is_exact or not (x.site or x.precision.accumulator != "float32")]
    reruns = [failure, *varied(related, _RERUNS - 1)]
    if fit := _best_declared(context, fits, reruns):
        if not any(map(_with(context, fit.declared).clears, varied(context.failures, _MOST_RERUNS))):
            return cause if (cause := _by_prediction(context, fit)).explains(failure) else None
        if fit.is_exact or fit.slicing or _is_consistent(fit, sample):
            lead = fit.text if fit.is_exact else f"its errors are as if {fit.text}"
            if probed and not fit.slicing:
                return _by_declaration(context, fit, f"{lead}; by probing, {probed}", *sizes)
            return _by_declaration(context, fit, lead)
        return _by_declaration(context, fit._replace(site=""), probed or _noise_in_words(sample), *sizes)
    # What is left over from a cause that has been declared is more likely its fringe than a second one.
    is_rounding = (noisy or probed) and not context.has_advised_precision
    return _unnamed(context, failure, probed or _noise_in_words(sample), *sizes) if is_rounding else None


def _probed(context: DiagnosisContext, failure: Failure) -> tuple[str, list[str]]:
    """What a probe finds lost, in words, and the sizes that those name."""
    if narrow := list(narrow_operands(context)):
        return kept_in_words(narrow), [name for operand in narrow for name in operand.depends]
    # Narrow partial sums look to the probe like truncation.
    cut = "; ".join(truncated_sums(context))
    return cut if cut and _with(context, PRESETS["tensor-core"]).clears(failure) else "", []


def _unnamed(context: DiagnosisContext, failure: Failure, text: str, *sizes: str) -> Cause | None:
    """Rounding that no declaration fits. It has the failures that are noise, or that bfloat16 products would pass."""
    coarse = _with(context, PRESETS["bf16x1"])

    def is_rounding(other: Failure) -> bool:
        if not _could_be_rounding(other):
            return False
        if other.result.check in ("exact", "relation") and context.passes(other.call, other.outputs):
            return True
        return bool(is_noise(context, other)) or coarse.clears(other)

    cause = Cause("precision", text, is_rounding, "rounding", evidence=sizes, is_conditional=True)
    return cause if is_rounding(failure) else None


def same_errors(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """A narrower precision makes the very same errors, element by element. This calls no kernel."""
    if failure.case.work > _FITTED_WORK or not _samples([failure], 1):
        return None
    others = varied((x for x in context.failures if x is not failure and x.case.work <= failure.case.work), 3)
    for fit in best_fits(context, _samples((failure, *others), 3), noisy=True):
        if fit.likeness > _NEAR_COPY and _with(context, fit.declared).clears(failure):
            return _by_declaration(context, fit, fit.text)
    return None


def rounded_constant(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """A site that no nudge moves, such as a table of frequencies, errs like wrong maths. Only a near copy tells."""
    if failure.case.work > _FITTED_WORK or not _could_be_rounding(failure) or not (sample := _samples([failure], 1)):
        return None
    for fit in best_fits(context, sample, noisy=True):
        if fit.site and fit.likeness > _NEAR_COPY and fit.mismatch < _COPY_MISMATCH:
            return _by_prediction(context, fit)
    return None


def needless_rounding(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """An answer that needs no rounding is off, but by no more than rounding."""

    def is_slight(other: Failure) -> bool:
        return other.result.check == "exact" and context.passes(other.call, other.outputs)

    claim, evidence = "something is held in too few bits", f"{failure.case.id} needs no rounding, yet is slightly off"
    return claiming("precision", claim, evidence, is_slight)._replace(is_slight=True) if is_slight(failure) else None


def _noise_in_words(sample: Sequence[Sample]) -> str:
    worst = max((x.seen.ratio for x in sample if is_noise(x.failure.context, x.failure)), default=sample[0].seen.ratio)
    return (
        f"its errors are rounding noise, up to {worst:.3g} times the budget, in a pattern that no one narrow format "
        "gives (look for narrow partial sums, cancellation or a fast approximation)"
    )


def _is_consistent(fit: Fit, sample: Sequence[Sample]) -> bool:
    """A stalled sum is smooth, not noisy. A model shows it by predicting several errors of very different sizes."""
    errors = [math.log2(x.seen.nmse) / 2 for x in sample if x.seen.nmse]
    return len(errors) >= 3 and fit.mismatch < 0.5 and float(np.std(errors)) > 3 * fit.mismatch + 0.25


def _switch(context: DiagnosisContext, fit: Fit) -> str:
    switch = fit.precision.operands and context.dtype == "float32" and _SWITCHES.get(context.subject.framework)
    return f"; for true float32, try {switch}" if switch else ""
