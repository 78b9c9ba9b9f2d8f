"""Outputs against the reference: the one place where numbers become verdicts."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from goldref.judge.comparison import Comparison, describe_mismatch
from goldref.judge.constants import DRAWS, HEADROOM
from goldref.judge.expectation import Expectation, Observation, expect
from goldref.judge.subject import Subject
from goldref.judge.verdict import UnsupportedError, Verdict
from goldref.ops.call import Call, Outputs
from goldref.reference.formats import FLOAT32
from goldref.reference.precision import Precision


class OutputResult(NamedTuple):
    """What one check made of one output. The fields are those of a Result."""

    output: str
    verdict: Verdict
    message: str = ""
    check: str | None = None
    ratio: float | None = None
    nmse: float | None = None


def compare(
    subject: Subject,
    call: Call,
    outputs: Outputs,
    *,
    observe: Observation | None = None,
    golden: Outputs | None = None,
    most_draws: int = DRAWS,
    only: str | None = None,
) -> Iterator[OutputResult]:
    """Whether the float64 `outputs`, or `only` one, are finite and within the budget. The plainest faults come first.

    Raises UnsupportedError if they are not, beyond a range that the kernel declares.
    """
    settled, judged = subject.op.interpret(call, outputs, subject.conventions)
    expectation = expect(subject, settled, observe, golden if settled is call else None)
    with np.errstate(invalid="ignore"):
        comparisons = expectation.compare(judged, most_draws, only)
    measurable = []
    for comparison in comparisons:
        target, output, *_ = comparison
        if reason := _meaningless(comparison):
            yield OutputResult(target.name, Verdict.INCONCLUSIVE, reason)
            continue
        # With no NaN or infinity coming in, a NaN in the reference is 0/0: the op has no answer there.
        undefined = np.isnan(target.exact) & (not target.finite.all() and not _has_poison(call))
        if (wrong := (np.isfinite(output) != target.finite) & ~undefined).any():
            lost = "is not finite" if (wrong & target.finite).any() else "hides a NaN that should reach it"
            where = describe_mismatch(target.name, wrong, output, target.exact)
            yield _failure(subject, call, expectation, target.name, "finite", f"{target.name} {lost} in {where}")
            continue
        measurable.append(comparison)
        if undefined.any():
            reason = f"the op is undefined in {undefined.sum()} elements of {target.name}"
            yield OutputResult(target.name, Verdict.INCONCLUSIVE, reason)
    for comparison in measurable:
        found = OutputResult(comparison.target.name, Verdict.PASS)
        if exceeded := [check for check, ratio in comparison.ratios.items() if ratio > 1]:
            found = _failure(subject, call, expectation, found.output, exceeded[0], str(comparison))
        is_measured = found.verdict is not Verdict.INCONCLUSIVE
        yield found._replace(ratio=comparison.ratio, nmse=comparison.nmse) if is_measured else found


def compare_bits(
    subject: Subject, call: Call, outputs: Outputs, golden: Outputs | None, only: Collection[str], *, refitted: bool
) -> Iterator[OutputResult]:
    """Whether the outputs named are correctly rounded. Those that the declared precision cannot reach are left out."""
    expectation = expect(subject, call, None, golden)
    declared = None if subject.precision == Precision() and not refitted else expectation.undithered()
    for index, (target, output) in enumerate(zip(expectation.targets, outputs, strict=True)):
        expected = target.format.round(target.exact)
        reachable = declared is None or (
            np.array_equal(declared[index], expected) and expected.any() == target.exact.any()
        )
        if refitted:  # Other sizes may bring sums that round, and the model may be right by luck.
            reachable = reachable and np.array_equal(FLOAT32.round(target.exact), target.exact)
        if not reachable or target.name not in only:
            continue
        if (wrong := output != expected).any():
            where = describe_mismatch(target.name, wrong, output, expected)
            message = f"{target.name} should be exact, but differs in {where}"
            check = "exact" if np.isfinite(output).all() else "finite"
            yield _failure(subject, call, expectation, target.name, check, message)
        else:
            yield OutputResult(target.name, Verdict.PASS)


def _meaningless(comparison: Comparison) -> str:
    name = comparison.target.name
    if not comparison.target.finite.any():
        return f"no element of the exact {name} is finite, so there is nothing to compare"
    if comparison.is_vacuous:
        limit = f"NMSE limit {comparison.nmse_limit:.2g}"
        return f"the budget of {name} would accept zeros ({limit}): honest rounding alone destroys this answer"
    return ""


def _has_poison(call: Call) -> bool:
    """Minus infinity is none: it is how a key or an expert is ruled out."""
    return any(not (call.wide(name) < np.inf).all() for name in call.tensors)


def _failure(subject: Subject, call: Call, exact: Expectation, output: str, check: str, message: str) -> OutputResult:
    """Inconclusive if no kernel can be blamed here. Raises if it is this kernel's own limit that is passed."""
    for site, peak in exact.peaks.items():
        if peak > (ceiling := subject.precision.ceilings.get(site.name, np.inf)):
            raise UnsupportedError(f"{site.name} reaches {peak:.3g}, above its declared ceiling of {ceiling:.3g}")
    for site, trough in exact.troughs.items() if subject.precision.floors else ():
        if trough < (floor := subject.precision.floors.get(site.name, 0.0)):
            raise UnsupportedError(f"{site.name} falls to {trough:.3g}, below its declared floor of {floor:.3g}")
    for site, peak in exact.peaks.items():
        if peak > site.default_format(call.dtype).largest:
            reason = f"the exact {site.name} reaches {peak:.3g}, which its default format cannot hold"
            return OutputResult(output, Verdict.INCONCLUSIVE, reason)
    if subject.op.needs_headroom:
        top = FLOAT32.largest / HEADROOM
        large = {name for name in call.tensors if (np.abs(x := call.wide(name))[np.isfinite(x)] > top).any()}
        # In an option, such a number is a mask's stand-in for minus infinity, and every kernel must take it.
        if (large or max(exact.peaks.values()) > top) and not large & call.options.keys():
            reason = "so near the largest float32, any order of work may overflow"
            return OutputResult(output, Verdict.INCONCLUSIVE, reason)
    return OutputResult(output, Verdict.FAIL, message, check)
