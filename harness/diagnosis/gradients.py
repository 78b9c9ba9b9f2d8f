"""Which gradients a backward pass gets wrong, how, and when."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from goldref.diagnosis.finding import Diagnosis
from goldref.judge.case import Case
from goldref.judge.comparison import Comparison
from goldref.judge.subject import Subject
from goldref.judge.trial import Trial
from goldref.judge.verdict import FailureError, Result, UnsupportedError, Verdict

if TYPE_CHECKING:
    from goldref.judge.backward import Backward

_CLEARLY_OVER = 8.0


def diagnose_gradients(
    forward: Subject, backward: "Backward", dtype: str, seed: int, results: Sequence[Result]
) -> list[Diagnosis]:
    """One diagnosis for the gradient cases that failed among `results`, from a closer look at the first of them."""
    cases = {case.id: case for case in backward.op.cases("huge")}
    failures = [result for result in results if result.verdict is Verdict.FAIL and result.case_id in cases]
    if not failures:
        return []
    text = _explain(forward, backward, cases[failures[0].case_id], dtype, seed) or failures[0].message.splitlines()[0]
    passes = [result for result in results if result.verdict is Verdict.PASS and result.case_id in cases]
    failing, passing = ([set(cases[x.case_id].options) for x in group] for group in (failures, passes))
    if passing and (needed := set.intersection(*failing) - set.intersection(*passing)):
        text += f"; every gradient case that fails has {' and '.join(sorted(needed))}"
    return [Diagnosis("gradient", f"in {failures[0].case_id}, {text}", tuple(x.case_id for x in failures))]


def _explain(forward: Subject, backward: "Backward", case: Case, dtype: str, seed: int) -> str:
    """Empty if a plain call does not show the fault."""
    call, trial = case.build(dtype, seed), Trial(backward, case, dtype, seed)
    try:
        Trial(forward, case, dtype, seed).conforms(call.without(*backward.op.cotangents))
    except (FailureError, UnsupportedError):
        return "the forward pass is wrong already, so mend that first"
    try:
        with np.errstate(invalid="ignore"):
            comparisons = trial.expectation(call).compare(trial.run(call))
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
