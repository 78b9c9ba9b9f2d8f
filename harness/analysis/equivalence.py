"""Whether two kernels compute the same thing, and if not, which of them is wrong."""

import math
from collections.abc import Iterable, Iterator
from typing import Unpack

import numpy as np

from goldref.analysis.equivalence_report import Difference, Equivalence, Outcome
from goldref.analysis.testimony import Answer, testify
from goldref.api import select_cases, whole_seed
from goldref.declare import Declarations, KernelLike, declare
from goldref.errors import UsageError, require_choice
from goldref.judge.case import Case
from goldref.judge.subject import Subject
from goldref.judge.verdict import Result, Verdict
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import DTYPES, Array
from goldref.terminal import with_progress


def equivalent(
    op: str,
    a: KernelLike,
    b: KernelLike,
    *,
    dtype: str = "float32",
    seed: int = 0,
    tier: str = "quick",
    cases: str | Iterable[str] | None = None,
    a_declares: Declarations | None = None,
    b_declares: Declarations | None = None,
    **declarations: Unpack[Declarations],
) -> Equivalence:
    """Run an op's cases on two kernels, and say of each output: bit-identical, both within budget, or which is wrong.

    Neither kernel is the baseline. Each is judged against the reference, on the budget that it declares.

    Args:
        op, dtype, seed, tier, cases: As for `goldref.check`.
        a_declares, b_declares: What one of them declares, such as {"framework": "torch", "precision": "tf32"}.
        declarations: What both declare, unless they say otherwise; `goldref.check` describes each.

    Raises:
        UsageError: If the arguments, or a kernel's signature, leave nothing to compare. A wrong kernel never raises.
    """
    first, second = _declare(op, a, declarations, a_declares), _declare(op, b, declarations, b_declares)
    require_choice("dtype", dtype, DTYPES)
    seed = whole_seed(seed)
    available = [case for case in first.op.cases(tier) if dtype in case.dtypes]
    selected = with_progress(select_cases(first.op, available, dtype, tier, cases), f"{op} {dtype}")
    differences = [difference for case in selected for difference in _compare(first, second, case, dtype, seed)]
    return Equivalence(first, second, dtype, seed, tuple(differences))


def _declare(op: str, kernel: KernelLike, shared: Declarations, own: Declarations | None) -> Subject:
    if not isinstance(own, dict | None):
        raise UsageError(f'give what a kernel declares as a dict, such as {{"precision": "tf32"}}, not {own!r}')
    return declare(op, kernel, **shared | (own or Declarations()))


def _compare(a: Subject, b: Subject, case: Case, dtype: str, seed: int) -> Iterator[Difference]:
    first, second = testify(a, case, dtype, seed), testify(b, case, dtype, seed)
    pairs = [(answer, second.answers[key]) for key, answer in first.answers.items() if key in second.answers]
    asked_otherwise = _asked_otherwise(a, b, [answer for answer, _ in pairs])
    for index, name in enumerate(first.results):
        outputs = [(x.outputs[index], y.outputs[index]) for x, y in pairs]
        distance = max((_distance(*pair) for pair in outputs), default=None)
        identical = bool(outputs) and all(_same_bits(*pair) for pair in outputs)
        results = first.results[name], second.results[name]
        outcome = _outcome(*results, identical=identical, asked_otherwise=index in asked_otherwise)
        yield Difference(case.id, name, outcome, distance, *results)


def _asked_otherwise(a: Subject, b: Subject, answers: list[Answer]) -> set[int]:
    """The outputs whose right answer depends on a convention in which the two differ."""
    op, differing = a.op, set[int]()
    canonical = {name: op.conventions[name][0] for name in op.formula_conventions}
    if any(a.conventions.get(name, x) != b.conventions.get(name, x) for name, x in canonical.items()):
        for call, _ in answers:
            exact = zip(*(op.reference(Arithmetic(), call, x.conventions) for x in (a, b)), strict=True)
            differing |= {index for index, (x, y) in enumerate(exact) if not np.array_equal(x, y, equal_nan=True)}
    return differing


def _outcome(a: Result, b: Result, *, identical: bool, asked_otherwise: bool) -> Outcome:
    verdicts = (a.verdict, b.verdict)
    if verdicts == (Verdict.FAIL, Verdict.FAIL):
        return Outcome.BOTH_WRONG
    if Verdict.FAIL in verdicts:
        return Outcome.A_WRONG if a.verdict is Verdict.FAIL else Outcome.B_WRONG
    if Verdict.UNSUPPORTED in verdicts:
        return Outcome.UNSUPPORTED
    if identical:
        return Outcome.IDENTICAL
    if Verdict.INCONCLUSIVE in verdicts:
        return Outcome.INCONCLUSIVE
    return Outcome.OTHER_CONVENTIONS if asked_otherwise else Outcome.WITHIN_BUDGET


def _same_bits(x: Array, y: Array) -> bool:
    """Widening kept every bit but those of a NaN's payload."""
    return bool((((x == y) & (np.signbit(x) == np.signbit(y))) | (np.isnan(x) & np.isnan(y))).all())


def _distance(x: Array, y: Array) -> float:
    """|x - y| over the longer of the two, or infinity if they disagree on what is finite."""
    finite = np.isfinite(x) & np.isfinite(y)
    if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
        return math.inf
    x, y = x[finite], y[finite]
    apart = float(np.linalg.norm(x - y))
    return apart and apart / float(max(np.linalg.norm(x), np.linalg.norm(y)))
