"""Causes that are a rule and no more: the failure follows the sizes or the options, whatever the values."""

from collections.abc import Sequence

from goldref.diagnosis import variations
from goldref.diagnosis.bisection import bisect
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, claiming, symptom
from goldref.diagnosis.observations import where_wrong
from goldref.diagnosis.rules import Rule, rule_of
from goldref.diagnosis.size_rules import spelled
from goldref.judge.verdict import BUDGET_CHECKS, Verdict

#: Rounding grows with a size by degrees. An error this far over budget, one step after a pass, is something else.
FAR = 4.0
_NARROW_INDICES = {1 << 15: "a signed 16-bit", 1 << 16: "an unsigned 16-bit", 1 << 31: "a signed 32-bit"}
#: A wrapped index shows only once something is read through it.
_NEAR = 0.01
#: An option with so many passes for each failure is not ignored. The failures need something more.
_RARE = 8


def narrow_index(size: int) -> str:
    return next((f"look for {x} index" for limit, x in _NARROW_INDICES.items() if abs(size / limit - 1) < _NEAR), "")


def _is_plain(failure: Failure, rule: Rule) -> bool:
    """Whether one call on ordinary values shows it. Otherwise the rule is true, but may be the lesser part."""
    return not rule.needs_inputs and (failure.is_direct or failure.outputs is None)


def _kind(failure: Failure, rule: Rule) -> str:
    if symptom(failure.result) != "values":
        return "shape" if rule.conditions or failure.result.check == "shape" else "interface"
    if not _is_plain(failure, rule) or not rule:
        return "unknown"
    is_unexplained = failure.result.check == "finite" or (rule.formats and rule.formats == rule.options)
    return "shape" if rule.conditions else "unknown" if is_unexplained else "ignored-option"


def _by_rule(failure: Failure, rule: Rule) -> Cause:
    gives_values = symptom(failure.result) == "values"
    check, place = failure.result.check, where_wrong(failure)

    def explains(other: Failure) -> bool:
        return symptom(other.result) == symptom(failure.result) and rule.cures(other)

    def finish(failures: Sequence[Failure]) -> Cause:
        fitted, case = rule.fitted(failures), failure.case
        is_nan = {x.result.check for x in failures} == {"finite"} and check == "finite"
        what = "raises" if check == "exception" else "is wrong" if not is_nan else "is not finite where it should be"
        what = "is wrong" if is_nan and failure.call.has_poison else what
        claim = f"it {what} {fitted.words}".rstrip()
        if fitted.needs_inputs:
            claim += f"{',' * bool(fitted)} on inputs like those of {case.id}"
            claim += "; ordinary values pass" * fitted.passes_plainly
        elif not (fitted.conditions or fitted.formats):
            claim += f", and right without {'it' if len(fitted.options) == 1 else 'any one of them'}"
        text = claim
        if clauses := [x.clause for x in fitted.conditions if x.clause]:
            held = spelled(case.sizes, without=[x.dimension for x in clauses])
            first = ", ".join(f"{x.dimension} = {x.smallest}" for x in clauses)
            text += f"; first at {first}" + f" (found with {held})" * bool(held)
        notes = [narrow_index(x.threshold) for x in fitted.conditions]
        notes += [f"there, {place}" if place else ""] if gives_values else [failure.result.headline]
        text += "".join(f"; {note}" for note in notes if note) + fitted.agreement(failures)
        if combination := failure.memo.get("combination"):
            text += f". The least combination that fails is {combination}"
        kind = _kind(failure, fitted)
        is_rare = kind == "ignored-option" and fitted.passes >= _RARE * len(failures)
        return Cause("unknown" if is_rare else kind, text, explains, claim, evidence=fitted.names)

    return Cause(_kind(failure, rule), rule.words, explains, finish=finish)


def shape(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """Ordinary values fail with these options at these sizes, and pass without any one of them."""
    rule = rule_of(failure)
    return _by_rule(failure, rule) if rule and _kind(failure, rule) != "unknown" else None


def shape_pattern(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """`shape`, if the rule is a tile's or an index's. A lost state or a misapplied option would give a mere bound."""
    rule = rule_of(failure)
    # Where only some inputs show a fault, the sizes at which they happen to do so can look periodic.
    agrees = rule.passes <= sum(rule.holds(x.case) for x in context.failures)
    is_periodic = agrees and any(x.clause and x.clause.form == "periodic" for x in rule.conditions)
    return shape(context, failure) if is_periodic or any(narrow_index(x.threshold) for x in rule.conditions) else None


def circumstances(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """No cause, but what the failure is known to need."""
    rule = rule_of(failure)
    return _by_rule(failure, rule) if rule or rule.needs_inputs else None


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
    if results[failing].check in BUDGET_CHECKS and (results[failing].ratio or 0) < FAR:
        return None

    def explains(other: Failure) -> bool:
        size = getattr(other.case.sizes, name, 0)
        return size > passing and variations.passes(context, other.case.resized(**{name: passing}))

    claim = f"it is right at {name} = {passing} and wrong at {name} = {failing}, on the inputs of {case.id}"
    return claiming("shape", claim, narrow_index(failing), explains, name)
