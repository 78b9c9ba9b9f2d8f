"""Which gradients a backward pass gets wrong, how, and when."""

from collections.abc import Sequence

import numpy as np

from goldref.diagnosis.finding import Diagnosis
from goldref.judge.comparison import Comparison
from goldref.judge.expectation import expect
from goldref.judge.subject import Subject
from goldref.judge.trial import examine_call
from goldref.judge.verdict import FailureError, Result, UnsupportedError, Verdict
from goldref.ops.case import Case
from goldref.ops.registry import load_gradients

_CLEARLY_OVER = 8.0


def diagnose_gradients(
    forward: Subject, dtype: str, seed: int, results: Sequence[Result], drawn: Sequence[Case]
) -> list[Diagnosis]:
    """One diagnosis for the gradient cases that failed among `results`, from a closer look at the first of them."""
    if not (failures := [result for result in results if result.verdict is Verdict.FAIL and result.backward]):
        return []
    cases = {case.id: case for case in (*forward.backward.op.cases("huge"), *drawn)}
    text = _explain(forward, cases[failures[0].case_id], dtype, seed) or failures[0].headline
    passes = [result for result in results if result.verdict is Verdict.PASS and result.backward]
    failing, passing = ([set(cases[x.case_id].options) for x in group] for group in (failures, passes))
    if passing and (needed := set.intersection(*failing) - set.intersection(*passing)):
        text += f"; every gradient case that fails has {' and '.join(sorted(needed))}"
    return [Diagnosis("gradient", f"in {failures[0].case_id}, {text}", tuple(x.case_id for x in failures))]


def _explain(forward: Subject, case: Case, dtype: str, seed: int) -> str:
    """Empty if a plain call does not show the fault."""
    call = case.build(dtype, seed)
    if examine_call(forward, call.without(*load_gradients(forward.op.name).cotangents)).ending:
        return "the forward pass is wrong already, so fix that first"
    try:
        with np.errstate(invalid="ignore"):
            comparisons = expect(forward.backward, call).compare(forward.backward.run(call))
    except (FailureError, UnsupportedError):
        return ""
    judged = [comparison for comparison in comparisons if not comparison.is_vacuous]
    # One hopeless gradient ends the draws early, so nothing is said of another that is only just over.
    over = _CLEARLY_OVER if any(comparison.ratio > _CLEARLY_OVER for comparison in judged) else 1
    if not (wrong := [_fault(comparison) for comparison in judged if comparison.ratio > over]):
        return ""
    right = ["the forward pass", *(comparison.target.name for comparison in judged if comparison.ratio <= 1)]
    return f"{', '.join(wrong)}; within budget: {', '.join(right)}"


def _fault(comparison: Comparison) -> str:
    target, output, errors, budget = comparison
    if not np.isfinite(output).all():
        return f"{target.name} is not finite"
    if not output.any():
        return f"{target.name} is all zeros"
    factor = 1 + errors.gain
    if errors.total > budget.total and factor and target.errors(output / factor).total <= budget.total:
        return f"{target.name} is {factor:.4g} times the right one"
    return f"{target.name} is {comparison.ratio:.3g} times over its budget"
