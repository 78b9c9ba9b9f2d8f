"""Outputs against the reference: the one place where numbers become verdicts."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from goldref.judge.calling import OUTPUT_DTYPE
from goldref.judge.comparison import Comparison, describe_mismatch
from goldref.judge.constants import DRAWS, HEADROOM
from goldref.judge.draws import Draws
from goldref.judge.expectation import Observation, expect
from goldref.judge.subject import Subject
from goldref.judge.summary import Summary
from goldref.judge.sweep import Sweep
from goldref.judge.tiling import Tiling
from goldref.judge.verdict import UnsupportedError, Verdict
from goldref.ops.call import Call, Outputs, runs
from goldref.reference.formats import FLOAT32, Array, widen
from goldref.reference.precision import OUTPUT, Precision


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
    """Whether the `outputs`, or `only` one, are finite and within the budget. The plainest faults come first.

    Raises UnsupportedError if they are not, beyond a range that the kernel declares.
    """
    tiling = Tiling(subject.op, call, subject.conventions)
    tiling.require_affordable(whole=bool(observe))
    if tiling.is_in_blocks and not observe:
        yield from _in_blocks(subject, tiling, outputs, most_draws, only)
        return
    wide = tuple(x if x.dtype == np.float64 else widen(x) for x in outputs)
    settled, judged = subject.interpret(call, wide)
    expectation = expect(subject, settled, observe, golden if settled is call else None)
    with np.errstate(invalid="ignore"):
        comparisons = expectation.compare(judged, most_draws, only, subject.executor.check_time)
    measurable = []
    for comparison in comparisons:
        target, output, *_ = comparison
        if reason := _meaningless(target.name, bool(target.finite.any()), comparison):
            yield OutputResult(target.name, Verdict.INCONCLUSIVE, reason)
            continue
        # With no NaN or infinity coming in, a NaN in the reference is 0/0: the op has no answer there.
        undefined = np.isnan(target.exact) & (not target.finite.all() and not call.has_poison)
        is_exact = target.name in subject.op.exact_infinities
        if (wrong := target.lost(output, exact_infinities=is_exact) & ~undefined).any():
            where = describe_mismatch(target.name, wrong, output, target.exact)
            message = _not_finite(subject, target.name, bool((wrong & target.finite).any()), where)
            yield _failure(subject, call, expectation, target.name, "finite", message)
            continue
        measurable.append(comparison)
        if undefined.any():
            yield _undefined(target.name, undefined.sum())
    for comparison in measurable:
        found = OutputResult(comparison.target.name, Verdict.PASS)
        if exceeded := [check for check, ratio in comparison.ratios.items() if ratio > 1]:
            found = _failure(subject, call, expectation, found.output, exceeded[0], str(comparison))
        yield _with_figures(found, comparison)


def _in_blocks(
    subject: Subject, tiling: Tiling, outputs: Outputs, most_draws: int, only: str | None
) -> Iterator[OutputResult]:
    with np.errstate(all="ignore"):
        summaries = Sweep(subject, tiling, outputs, most_draws, only).summaries()
    for summary in sorted(summaries, key=lambda x: not x.lost):
        name, fault = summary.name, summary.fault
        if reason := _meaningless(name, summary.has_finite, summary):
            yield OutputResult(name, Verdict.INCONCLUSIVE, reason)
        elif fault and summary.lost:
            message = _not_finite(subject, name, summary.is_lost_where_finite, summary.where_lost)
            yield _failure(subject, fault.call, fault.parts, name, "finite", message)
        else:
            if summary.undefined:
                yield _undefined(name, summary.undefined)
            if fault:
                found = _failure(subject, fault.call, fault.parts, name, summary.check, str(summary))
                yield _with_figures(found, summary)
            # One output's fault ends the draws, and leaves the others unsettled.
            elif not any(other.fault for other in summaries):
                yield _with_figures(OutputResult(name, Verdict.PASS), summary)


def _with_figures(found: OutputResult, measured: Comparison | Summary) -> OutputResult:
    is_measured = found.verdict is not Verdict.INCONCLUSIVE
    return found._replace(ratio=measured.ratio, nmse=measured.nmse) if is_measured else found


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


def _meaningless(name: str, has_finite: bool, measured: Comparison | Summary) -> str:
    if not has_finite:
        return f"no element of the exact {name} is finite, so there is nothing to compare"
    if measured.is_vacuous:
        limit = f"NMSE limit {measured.nmse_limit:.2g}"
        return f"the budget of {name} would accept zeros ({limit}): honest rounding alone destroys this answer"
    return ""


def _not_finite(subject: Subject, name: str, should_be: bool, where: str) -> str:
    if not should_be and name in subject.op.exact_infinities:
        return f"{name} lacks the infinity or the NaN that it should hold in {where}"
    return f"{name} {'is not finite' if should_be else 'hides a NaN that should reach it'} in {where}"


def _undefined(name: str, count: int) -> OutputResult:
    return OutputResult(name, Verdict.INCONCLUSIVE, f"the op is undefined in {count} elements of {name}")


def _is_above(x: Array, top: float) -> bool:
    return any((np.abs(wide := widen(run))[np.isfinite(wide)] > top).any() for run in runs(x))


def _failure(subject: Subject, call: Call, exact: Draws, output: str, check: str, message: str) -> OutputResult:
    """Inconclusive if no kernel can be blamed here. Raises if it is this kernel's own limit that is passed."""
    for site, peak in exact.peaks.items():
        if peak > (ceiling := subject.precision.ceilings.get(site.name, np.inf)):
            raise UnsupportedError(f"{site.name} reaches {peak:.3g}, above its declared ceiling of {ceiling:.3g}")
    for site, trough in exact.troughs.items() if subject.precision.floors else ():
        if trough < (floor := subject.precision.floors.get(site.name, 0.0)):
            raise UnsupportedError(f"{site.name} falls to {trough:.3g}, below its declared floor of {floor:.3g}")
    is_wide = OUTPUT_DTYPE in subject.calling.declared
    formats = {x: FLOAT32 if is_wide and x.name == OUTPUT.name else x.default_format(call.dtype) for x in exact.peaks}
    held = {site: x for site, x in exact.peaks.items() if x <= formats[site].largest}
    for site, peak in exact.peaks.items():
        if site not in held:
            if subject.op.outlives_overflow(call):
                break
            reason = f"the exact {site.name} reaches {peak:.3g}, which its default format cannot hold"
            return OutputResult(output, Verdict.INCONCLUSIVE, reason)
    if subject.op.needs_headroom:
        top = FLOAT32.largest / HEADROOM
        large = {name for name, x in call.tensors.items() if _is_above(x, top)}
        # Every kernel must take a mask's stand-in for minus infinity.
        is_near = (large or max(held.values(), default=0) > top) and large.isdisjoint(subject.op.masks(call))
        if is_near and not subject.op.outlives_overflow(call, top):
            reason = "so near the largest float32, any order of work may overflow"
            return OutputResult(output, Verdict.INCONCLUSIVE, reason)
    return OutputResult(output, Verdict.FAIL, message, check)
