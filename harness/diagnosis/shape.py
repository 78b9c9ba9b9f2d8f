"""The failure follows the sizes, whatever the values."""

from dataclasses import replace
from itertools import pairwise

from goldref.diagnosis.bisection import bisect
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, claiming
from goldref.diagnosis.size_rules import AFFORDABLE, Clause, Test, describe, find_rule, spelled
from goldref.judge.verdict import BUDGET_CHECKS, Verdict
from goldref.ops.case import Case, Sizes

#: Many faults need two or three of something before they can show at all. That is no fault of those sizes.
_DEGENERATE = 4
#: Rounding grows with a size by degrees. An error this far over budget, one step after a pass, is something else.
_FAR = 4.0
_NARROW_INDICES = {1 << 15: "a signed 16-bit", 1 << 16: "an unsigned 16-bit", 1 << 31: "a signed 32-bit"}
#: A wrapped index shows only once something is read through it.
_NEAR = 0.01


def fails_at(context: DiagnosisContext, case: Case, reseed: int = 0) -> Test:
    def test(sizes: Sizes) -> bool | None:
        verdict = context.verdict(context.build(replace(case, sizes=sizes, golden=False), reseed))
        return {Verdict.FAIL: True, Verdict.PASS: False}.get(verdict)

    return test


def _with_plain_values(context: DiagnosisContext, failure: Failure) -> Case | None:
    """A failing case with the failure's sizes and options, and values that are aimed at nothing but the edges."""
    for kind in ("tail", "ordinary"):
        plain = context.first_of_kind(kind)
        if plain and type(plain.sizes) is type(failure.case.sizes):
            case = replace(failure.case, family=plain.family, golden=False)
            if context.fails(context.build(case)) and context.fails(context.build(case, reseed=1)):
                return case
    return None


def _is_telling(context: DiagnosisContext, case: Case, clause: Clause) -> bool:
    """Whether sizes that pass are real work, and stay on the same side for fresh inputs."""
    passing = sorted(size for size, fails in clause.seen.items() if not fails)
    if not isinstance(passing[-1], tuple) and passing[-1] < _DEGENERATE:
        usual = context.first_of_kind("ordinary")
        if usual is None or getattr(usual.sizes, clause.dimension) not in passing:
            return False
    again = fails_at(context, case, reseed=2)
    ordered = sorted(clause.seen.items())
    edges = {x for before, after in pairwise(ordered) if before[1] != after[1] for x in (before, after)}
    changed = [again(case.sizes._replace(**{clause.dimension: size})) != fails for size, fails in sorted(edges)[:8]]
    return sum(changed) <= len(changed) // 6


def _is_abrupt(context: DiagnosisContext, case: Case, clause: Clause) -> bool:
    """Whether the sizes that fail do so by far. Otherwise the sizes merely make some other fault a little worse."""
    failing = [size for size, fails in clause.seen.items() if fails]
    calls = (context.build(case.resized(**{clause.dimension: size})) for size in (min(failing), max(failing)))
    return not any(worst and worst.ratio < _FAR for worst in list(map(context.worst, calls)))


def _investigate(context: DiagnosisContext, failure: Failure) -> tuple[Case, list[Clause]] | None:
    if "shape" not in failure.memo:
        failure.memo["shape"] = None
        if case := _with_plain_values(context, failure):
            rule = [x for x in find_rule(case.sizes, fails_at(context, case)) if _is_telling(context, case, x)]
            is_gradual = any(x.form in ("bounded", "listed") and not _is_abrupt(context, case, x) for x in rule)
            failure.memo["shape"] = (case, rule) if rule and not is_gradual else None
    return failure.memo["shape"]


def shape(context: DiagnosisContext, failure: Failure) -> Cause | None:
    if not (found := _investigate(context, failure)):
        return None
    case, rule = found

    def explains(other: Failure) -> bool:
        sizes = other.case.sizes
        in_rule = all(clause.holds(getattr(sizes, clause.dimension, None) or 0) for clause in rule)
        return in_rule or (other.case.work <= AFFORDABLE and _with_plain_values(context, other) is not None)

    held = spelled(case.sizes, without=[clause.dimension for clause in rule])
    smallest = ", ".join(f"{clause.dimension} = {clause.smallest}" for clause in rule)
    what = "raises" if failure.result.check == "exception" else "is wrong"
    return Cause("shape", f"it {what} when {describe(rule)}; first at {smallest} (found with {held})", explains)


def shape_pattern(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """`shape`, if the rule is more than "large enough", which a lost state or a misapplied option would also give."""
    found = _investigate(context, failure)
    return shape(context, failure) if found and any(x.form == "periodic" for x in found[1]) else None


def wraparound(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """A very long input fails abruptly beyond one size, as it does when an index is too narrow.

    This goes by the case's own procedure, which for some long inputs costs far less than a budget.
    """
    case = failure.case
    if case.kind != "index-overflow" or failure.repeated.result().verdict is not Verdict.FAIL:
        return None
    longest, name = max((size, name) for name, size in case.sizes._asdict().items() if isinstance(size, int))
    short, results = case.resized(**{name: longest // 8}), {longest: failure.result}
    if longest < 8 or not context.build(short) or context.judge(short) is not Verdict.PASS:
        return None

    def fails(size: int) -> bool:
        results[size] = context.examine(case.resized(**{name: size})).result()
        return results[size].verdict is Verdict.FAIL

    failing, passing = bisect(fails, longest, longest // 8)
    if results[failing].check in BUDGET_CHECKS and (results[failing].ratio or 0) < _FAR:
        return None
    claim = f"it is right at {name} = {passing} and wrong at {name} = {failing}, on the inputs of {case.id}"
    advice = (f"look for {index} index" for limit, index in _NARROW_INDICES.items() if abs(failing / limit - 1) < _NEAR)
    return claiming("shape", claim, next(advice, ""), lambda other: other.case.kind == "index-overflow")
