"""A case with one of its conditions taken away, and the least case that still fails."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from goldref.diagnosis.context import DiagnosisContext, Failure
from goldref.judge.verdict import BUDGET_CHECKS, Result, Verdict
from goldref.ops.call import Call
from goldref.ops.case import Case, Family, Procedure, Sizes, conforms
from goldref.ops.factors import Level

if TYPE_CHECKING:
    from goldref.judge.trial import Trial

#: The least case must not fail so slightly that experiments on it show nothing.
_CLEAR_RATIO = 8.0
#: How many times a cheap case's cost it may have.
_AFFORDABLE = 4


def severity(result: Result) -> float:
    """Error over budget; without end for a failure that no budget measures."""
    is_measured = result.verdict is not Verdict.FAIL or result.check in BUDGET_CHECKS
    return result.ratio or 0.0 if is_measured else np.inf


def options_of(context: DiagnosisContext, case: Case) -> dict[str, Any]:
    """Those in which it differs from the plain case."""
    usual, defaults = context.plain.options, context.subject.op.features

    def is_usual(name: str, x: Any) -> bool:
        other = usual.get(name, defaults.get(name, ...))
        return x is other or (isinstance(x, bool | int | float | str) and type(x) is type(other) and x == other)

    return {name: x for name, x in case.options.items() if not is_usual(name, x)}


def outcome(context: DiagnosisContext, case: Case, reseed: int = 0) -> Result | None:
    """Of a case that has been changed. None if it cannot be built, or its procedure needs what it had."""
    with suppress(ArithmeticError, LookupError, ValueError):
        call = context.build(case, reseed)
        # Without their format, the bytes of quantised blocks can have the shape of a dense array by chance.
        stored = (name for name, x in call.arrays.items() if x.dtype == np.uint8) if call else ()
        if call and all("uint8" in context.subject.op.dtypes_of(name, call) for name in stored):
            return context.examine(replace(case, golden=False), reseed=reseed).result()
    return None


def passes(context: DiagnosisContext, case: Case) -> bool:
    return bool((result := outcome(context, case)) and result.verdict is Verdict.PASS)


def at_sizes(case: Case, sizes: Sizes) -> Case:
    return replace(case, sizes=sizes, golden=False, refitted=True)


def _levels(context: DiagnosisContext) -> list[Level]:
    factors = context.subject.op.factors
    return [level for _, level in factors.by_name.values()] if factors else []


def _plain_family(context: DiagnosisContext, case: Case) -> Family:
    """Ordinary numbers, in whatever format the case's options ask for."""
    op = context.subject.op
    formats = [(name, x) for name, x in case.options.items() if name in op.open_options]
    levels = [x for x in _levels(context) if any(x.keywords.get(name) == format for name, format in formats)]
    return op.factors.assemble(levels[:1], case.sizes).family if op.factors and levels else context.plain.family


def with_plain_values(context: DiagnosisContext, case: Case) -> Case:
    return replace(case, family=_plain_family(context, case), procedure=conforms, repeats=1, golden=False)


def without_option(context: DiagnosisContext, case: Case, name: str) -> Result | None:
    """The result at the same sizes. Inputs that were made for the option, as blocks are for a format, go with it."""
    changed = _without(context, case, name)
    plain = with_plain_values(context, changed)
    # So do other options' arrays, as packed sequences have a state each.
    usual = {
        key: x for level in _levels(context)[::-1] if name not in level.keywords for key, x in level.keywords.items()
    }
    options = {key: usual.get(key, x) if callable(x) else x for key, x in plain.options.items()}
    return outcome(context, changed) or outcome(context, plain) or outcome(context, replace(plain, options=options))


def _without(context: DiagnosisContext, case: Case, *names: str) -> Case:
    usual = {name: x for name, x in context.plain.options.items() if name in names}
    if (factors := context.subject.op.factors) and case.levels and case.family is not context.plain.family:
        # An option's level may change the inputs to suit it, and they go with it.
        levels = (factors.by_name[level][1] for level in case.levels.values())
        rest = factors.assemble([x for x in levels if x.keywords.keys().isdisjoint(names)], case.sizes)
        case = replace(case, family=rest.family, levels=rest.levels)
    return replace(case, options={name: x for name, x in case.options.items() if name not in names} | usual)


def viewing(layouts: Mapping[str, str]) -> Procedure:
    def views(trial: "Trial", call: Call) -> None:
        trial.conforms(replace(call, layouts={name: x for name, x in layouts.items() if name in call.tensors}))

    return views


def least_failure(failure: Failure) -> Failure:
    """The same failure with no level, option, odd input or size that it does not need. Experiments start there."""
    context, best = failure.context, failure
    floor = min(severity(failure.result) / 2, _CLEAR_RATIO)

    def accept(case: Case | None) -> bool:
        nonlocal best
        if case and not context.subject.takes_on(case) and context.subject.takes_on(best.case):
            return False  # It would fail for want of an option that it must be given.
        result = outcome(context, case) if case and context.dtype in case.dtypes else None
        if not (case and result and result.verdict is Verdict.FAIL and severity(result) >= floor):
            return False
        if len({"budget" if x in BUDGET_CHECKS else x for x in (result.check, failure.result.check)}) > 1:
            return False
        best = Failure(context, replace(case, golden=False), result)
        return True

    while any(map(accept, _with_fewer_levels(context, best.case))):
        pass
    combination = best.case.id if best.case.levels else ""
    if best.case.procedure is not conforms and not accept(replace(best.case, procedure=conforms, repeats=1)):
        layouts = best.call.layouts
        accept(replace(best.case, procedure=viewing(layouts), repeats=1) if layouts else None)
    if best.case.family is not context.plain.family:
        plain = replace(best.case, family=context.plain.family, kind="option" if best.case.options else "ordinary")
        if not accept(replace(plain, family=_plain_family(context, plain))) and plain.options:
            accept(_without(context, plain, *plain.options))
    for name in options_of(context, best.case):
        accept(_without(context, best.case, name))
    for name, usual in context.plain.sizes._asdict().items() if best.case.sizes else ():
        with suppress(ValueError):  # Batch shapes that do not broadcast.
            sizes = best.case.sizes._replace(**{name: usual})
            if (
                sizes != best.case.sizes
                and sizes.valid
                and (sizes.work < best.case.sizes.work or _is_cheap(context, sizes))
            ):
                accept(context.subject.fitted(at_sizes(best.case, sizes)))
    best.memo["combination"] = combination
    return best


def _is_cheap(context: DiagnosisContext, sizes: Sizes) -> bool:
    """Such sizes are better than tiny ones, whose few errors fit any model."""
    factors = context.subject.op.factors
    return bool(factors and factors.cost(sizes) <= _AFFORDABLE * factors.cheap)


def _with_fewer_levels(context: DiagnosisContext, case: Case) -> Iterator[Case]:
    """The cheapest first."""
    if factors := context.subject.op.factors:
        fewer = (factors.case({x: level for x, level in case.levels.items() if x != name}) for name in case.levels)
        yield from sorted(map(context.subject.fitted, filter(None, fewer)), key=lambda x: x.work)
