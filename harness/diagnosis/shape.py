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


def fails_at(inquiry: DiagnosisContext, case: Case, reseed: int = 0) -> Test:
    def test(sizes: Sizes) -> bool | None:
        verdict = inquiry.verdict(inquiry.build(replace(case, sizes=sizes, golden=False), reseed))
        return {Verdict.FAIL: True, Verdict.PASS: False}.get(verdict)

    return test


def _with_plain_values(inquiry: DiagnosisContext, witness: Failure) -> Case | None:
    """A failing case with the witness's sizes and options, and values that are aimed at nothing but the edges."""
    for kind in ("tail", "ordinary"):
        plain = inquiry.first_of_kind(kind)
        if plain and type(plain.sizes) is type(witness.case.sizes):
            case = replace(witness.case, family=plain.family, golden=False)
            if inquiry.fails(inquiry.build(case)) and inquiry.fails(inquiry.build(case, reseed=1)):
                return case
    return None


def _is_telling(inquiry: DiagnosisContext, case: Case, clause: Clause) -> bool:
    """Whether sizes that pass are real work, and stay on the same side for fresh inputs."""
    passing = sorted(size for size, fails in clause.seen.items() if not fails)
    if not isinstance(passing[-1], tuple) and passing[-1] < _DEGENERATE:
        usual = inquiry.first_of_kind("ordinary")
        if usual is None or getattr(usual.sizes, clause.dimension) not in passing:
            return False
    again = fails_at(inquiry, case, reseed=2)
    ordered = sorted(clause.seen.items())
    edges = {x for before, after in pairwise(ordered) if before[1] != after[1] for x in (before, after)}
    changed = [again(case.sizes._replace(**{clause.dimension: size})) != fails for size, fails in sorted(edges)[:8]]
    return sum(changed) <= len(changed) // 6


def _is_periodic(clause: Clause) -> bool:
    return "multiple" in clause.text or " mod " in clause.text


def _is_abrupt(inquiry: DiagnosisContext, case: Case, clause: Clause) -> bool:
    """Whether the sizes that fail do so by far. Otherwise the sizes merely make some other fault a little worse."""
    failing = [size for size, fails in clause.seen.items() if fails]
    calls = [inquiry.build(case.resized(**{clause.dimension: size})) for size in (min(failing), max(failing))]
    runs = [(call, outputs) for call in calls if call and (outputs := inquiry.run(call))]
    return not any((worst := inquiry.worst(*run)) and worst.ratio < _FAR for run in runs)


def _investigate(inquiry: DiagnosisContext, witness: Failure) -> Finding | None:
    if "shape" not in witness.memo:
        witness.memo["shape"] = None
        if case := _with_plain_values(inquiry, witness):
            rule = [x for x in find_rule(case.sizes, fails_at(inquiry, case)) if _is_telling(inquiry, case, x)]
            is_gradual = any(not (x.is_threshold or _is_periodic(x) or _is_abrupt(inquiry, case, x)) for x in rule)
            witness.memo["shape"] = Finding(case, rule) if rule and not is_gradual else None
    return witness.memo["shape"]


def shape(inquiry: DiagnosisContext, witness: Failure) -> Cause | None:
    if not (found := _investigate(inquiry, witness)):
        return None
    case, rule = found

    def explains(other: Failure) -> bool:
        sizes = other.case.sizes
        in_rule = all(clause.holds(getattr(sizes, clause.dimension, None) or 0) for clause in rule)
        return in_rule or (other.case.work <= AFFORDABLE and _with_plain_values(inquiry, other) is not None)

    ruled = {clause.dimension for clause in rule}
    held = ", ".join(f"{name} = {size}" for name, size in case.sizes._asdict().items() if size and name not in ruled)
    smallest = ", ".join(f"{clause.dimension} = {clause.smallest}" for clause in rule)
    what = "raises" if witness.result.check == "exception" else "is wrong"
    return Cause("shape", f"it {what} when {describe(rule)}; first at {smallest} (found with {held})", explains)


def shape_pattern(inquiry: DiagnosisContext, witness: Failure) -> Cause | None:
    """`shape`, if the rule is more than "large enough", which a lost state or a misapplied option would also give."""
    found = _investigate(inquiry, witness)
    is_pattern = found and any(map(_is_periodic, found.rule))
    return shape(inquiry, witness) if is_pattern else None
