"""The failure follows the sizes, whatever the values."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from goldref.diagnosis.context import Cause, DiagnosisContext, Failure
from goldref.diagnosis.size_rules import AFFORDABLE, Clause, Test, describe, find_rule
from goldref.judge.verdict import Verdict
from goldref.ops.case import Case, Sizes

#: Many faults need two or three of something before they can show at all. That is no fault of those sizes.
_DEGENERATE = 4
_FAR = 4.0


class Finding(NamedTuple):
    case: Case
    rule: list[Clause]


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


def _is_periodic(clause: Clause) -> bool:
    return "multiple" in clause.text or " mod " in clause.text


def _is_abrupt(context: DiagnosisContext, case: Case, clause: Clause) -> bool:
    """Whether the sizes that fail do so by far. Otherwise the sizes merely make some other fault a little worse."""
    failing = [size for size, fails in clause.seen.items() if fails]
    calls = [context.build(case.resized(**{clause.dimension: size})) for size in (min(failing), max(failing))]
    runs = [(call, outputs) for call in calls if call and (outputs := context.run(call))]
    return not any((worst := context.worst(*run)) and worst.ratio < _FAR for run in runs)


def _investigate(context: DiagnosisContext, failure: Failure) -> Finding | None:
    if "shape" not in failure.memo:
        failure.memo["shape"] = None
        if case := _with_plain_values(context, failure):
            rule = [x for x in find_rule(case.sizes, fails_at(context, case)) if _is_telling(context, case, x)]
            is_gradual = any(not (x.is_threshold or _is_periodic(x) or _is_abrupt(context, case, x)) for x in rule)
            failure.memo["shape"] = Finding(case, rule) if rule and not is_gradual else None
    return failure.memo["shape"]


def shape(context: DiagnosisContext, failure: Failure) -> Cause | None:
    if not (found := _investigate(context, failure)):
        return None
    case, rule = found

    def explains(other: Failure) -> bool:
        sizes = other.case.sizes
        in_rule = all(clause.holds(getattr(sizes, clause.dimension, None) or 0) for clause in rule)
        return in_rule or (other.case.work <= AFFORDABLE and _with_plain_values(context, other) is not None)

    ruled = {clause.dimension for clause in rule}
    held = ", ".join(f"{name} = {size}" for name, size in case.sizes._asdict().items() if size and name not in ruled)
    smallest = ", ".join(f"{clause.dimension} = {clause.smallest}" for clause in rule)
    what = "raises" if failure.result.check == "exception" else "is wrong"
    return Cause("shape", f"it {what} when {describe(rule)}; first at {smallest} (found with {held})", explains)


def shape_pattern(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """`shape`, if the rule is more than "large enough", which a lost state or a misapplied option would also give."""
    found = _investigate(context, failure)
    is_pattern = found and any(map(_is_periodic, found.rule))
    return shape(context, failure) if is_pattern else None
