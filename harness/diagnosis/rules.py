"""When a failure happens: the options, sizes and inputs that it needs. Each is named only if it passes without."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product
from typing import Any

from goldref.diagnosis import variations
from goldref.diagnosis.context import DiagnosisContext, Failure
from goldref.diagnosis.size_relations import Condition, on_one_size
from goldref.diagnosis.size_search import SizeSearch, is_jump
from goldref.diagnosis.time_limit import OutOfTimeError
from goldref.diagnosis.variations import at_sizes, options_of, outcome, severity
from goldref.judge.verdict import Verdict
from goldref.ops.case import Case, Sizes, conforms

_COUNTEREXAMPLES, _CURES = 6, 3
_MOST_VALUES, _MOST_ALTERNATIVES = 6, 3
#: Among fewer cases than this, an option may be missing by chance.
_MANY = 4


@dataclass(frozen=True, eq=False)
class Rule:
    """What one failure needs.

    Attributes:
        search: The case from which it was found, at the sizes that were tried.
        needs_inputs: Whether it may need its own inputs.
        passes_plainly: Whether ordinary values, given in one call, were seen to pass.
        values: By option, those that fail, where others pass.
        alternatives: Options of which it needs any one.
        unless: Options with any of which it passes.
    """

    search: SizeSearch
    options: tuple[str, ...]
    conditions: tuple[Condition, ...]
    needs_inputs: bool
    passes_plainly: bool
    values: tuple[tuple[str, tuple[Any, ...]], ...] = ()
    alternatives: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.options or self.alternatives or self.conditions)

    @property
    def context(self) -> DiagnosisContext:
        return self.search.context

    @property
    def names(self) -> tuple[str, ...]:
        sizes = (name for x in self.conditions for name in x.names)
        return tuple(dict.fromkeys((*self.options, *self.alternatives, *self.unless, *sizes)))

    @property
    def formats(self) -> tuple[str, ...]:
        """Those of its options that only say what the arrays hold, which a kernel cannot ignore or go without."""
        op = self.context.subject.op
        return tuple(x for x in self.options if x in op.open_options and x not in op.features)

    def if_regular(self) -> "Rule":
        """Without its sizes, if some follow no rule. Beside a cause, those are where its inputs happen to show it."""
        clauses = (x.clause for x in self.conditions if x.clause)
        is_erratic = any(x.form == "listed" and not isinstance(x.smallest, tuple) for x in clauses)
        return replace(self, conditions=()) if is_erratic else self

    def _sizes(self, case: Case) -> Sizes | None:
        if type(case.sizes) is not type(self.search.case.sizes):
            return None
        tied = self.context.subject.op.tied_sizes.items()
        return case.sizes._replace(**{a: getattr(case.sizes, a) or getattr(case.sizes, b) for a, b in tied})

    def _meets(self, case: Case, condition: Condition) -> bool:
        return (sizes := self._sizes(case)) is not None and condition.holds(sizes)

    def has_options(self, case: Case) -> bool:
        given = options_of(self.context, case).keys()
        lacks_alternative = self.alternatives and given.isdisjoint(self.alternatives)
        return given >= {*self.options} and not lacks_alternative and given.isdisjoint(self.unless)

    def holds(self, case: Case) -> bool:
        has_values = self.has_options(case) and all(case.options[name] in values for name, values in self.values)
        return has_values and all(self._meets(case, x) for x in self.conditions)

    def cures(self, failure: Failure) -> bool:
        """Whether a failure has the rule's options, and passes once one of the things that the rule names is gone.

        Where there are options, it need not have the sizes: `fitted` then gives those up.
        """
        context, case = failure.context, failure.case
        if not self.has_options(case) or not (self.options or self.holds(case)):
            return False
        if any(_passes_without(failure, name) for name in self.options):
            return True
        nearby = (at_sizes(case, sizes) for x in self.conditions for sizes in islice(self._outside(case, x), _CURES))
        if self.holds(case) and any(variations.passes(context, x) for x in nearby):
            return True
        is_alike = self.needs_inputs and not self and case.kind == self.search.case.kind
        return is_alike and variations.passes(context, variations.with_plain_values(context, case))

    def _outside(self, case: Case, condition: Condition) -> Iterator[Sizes]:
        """Sizes near the case's, at which the condition does not hold."""
        own = self._sizes(case)
        assert own is not None
        nearby = []
        for name in condition.names:
            size, passing = (
                getattr(own, name),
                [x for x, fails in condition.clause.seen.items() if not fails] if condition.clause else [],
            )
            if isinstance(size, tuple):
                nearby += [(0.0, name, x) for x in passing]
                continue
            rounded = [size - size % step for step in (2, 8, 32, 64, 128, 256)]
            related = [x * y for other in condition.names for x in (1, 2) for y in [getattr(own, other)]]
            for x in filter(None, {*passing, *rounded, *related, *(size >> shift for shift in range(1, 17))}):
                nearby.append((max(x / size, size / x), name, x))
        for _, name, size in sorted(nearby):
            changed = at_sizes(case, case.sizes._replace(**{name: size}))
            if not self._meets(changed, condition) and _is_affordable(changed, case) and self.context.build(changed):
                yield changed.sizes

    def fitted(self, failures: Sequence[Failure]) -> "Rule":
        """One that holds for all these failures, and for as few of the report's passes as experiments can make it."""
        rule = self._for_all(self.conditions, failures)
        with suppress(OutOfTimeError):
            if len(rule.conditions) < len(self.conditions):
                # A bound that this case has by chance may hide the true one, which a case outside it would show.
                outside = min((x for x in failures if not self.holds(x.case)), key=lambda x: x.case.work)
                other = rule_of(variations.least_failure(outside))
                named = {name for x in rule.conditions for name in x.names}
                rule = self._for_all(
                    [*rule.conditions, *(x for x in other.conditions if not named & {*x.names})], failures
                )
            rule = rule._with_values(failures)._with_alternatives({*self.options} - {*rule.options}, failures)
            rule = rule._with_exceptions(failures)
            tried: set[Sizes] = set()
            for case in sorted(filter(rule.holds, self.context.passed()), key=lambda x: x.work):
                if len(tried) < _COUNTEREXAMPLES and case.sizes not in tried and rule.holds(case):
                    tried.add(case.sizes)
                    rule = rule._narrowed(case.sizes, failures)
        is_shared = all(x.case.kind == self.search.case.kind for x in failures)
        return replace(
            rule,
            needs_inputs=self.needs_inputs
            and (is_shared or all(x.case.family is not self.context.plain.family for x in failures)),
        )

    def _for_all(self, conditions: Sequence[Condition], failures: Sequence[Failure]) -> "Rule":
        options = tuple(x for x in self.options if all(x in options_of(self.context, y.case) for y in failures))
        kept = tuple(x for x in conditions if all(self._meets(failure.case, x) for failure in failures))
        return replace(self, options=options, conditions=kept)

    def _with_alternatives(self, lost: set[str], failures: Sequence[Failure]) -> "Rule":
        """Where another option does in some failures what the `lost` ones do in this, as a window hides keys too."""
        names = sorted(lost)[:1]
        for failure in sorted(failures, key=lambda x: x.case.work) if names else ():
            if (given := options_of(self.context, failure.case)).keys().isdisjoint(names):
                needed = (x for x in given if x not in self.options and _passes_without(failure, x))
                if len(names) == _MOST_ALTERNATIVES or not (name := next(needed, None)):
                    return self
                names.append(name)
        return replace(self, alternatives=tuple(names))

    def _with_exceptions(self, failures: Sequence[Failure]) -> "Rule":
        """Where an option leads to another path: no failure has it, and the rule's own case passes with it."""
        context, case = self.context, self.search.case
        usual = {name for x in failures for name in options_of(context, x.case)} | case.options.keys()
        given: dict[str, list[Any]] = {}
        for passed in filter(self.holds, context.passed()) if len(failures) >= _MANY and self.options else ():
            for name, value in options_of(context, passed).items():
                given.setdefault(name, []).append(value)

        def is_exception(name: str) -> bool:
            changed = replace(case, options={**case.options, name: given[name][0]})
            return self.search.is_clear_pass(outcome(context, changed))

        common = (name for name, values in given.items() if name not in usual and len(values) >= _MANY)
        return replace(self, unless=tuple(filter(is_exception, common)))

    def _with_values(self, failures: Sequence[Failure]) -> "Rule":
        """Where an option fails at some of its values, and its other values pass in the report."""
        values = []
        for name in self.options:
            failing = [x.case.options[name] for x in failures]
            if all(isinstance(x, str | int | float | tuple) for x in failing):
                listed = tuple(dict.fromkeys(failing))
                others = (x.options[name] for x in self.context.passed() if self.holds(x))
                is_telling = len(listed) <= _MOST_VALUES and any(not callable(x) and x not in listed for x in others)
                if is_telling or name in self.formats:
                    values.append((name, listed))
        return replace(self, values=tuple(values))

    def _narrowed(self, passing: Sizes, failures: Sequence[Failure]) -> "Rule":
        """With the size that makes the difference, if the rule's own case passes at these sizes too."""
        search, base = self.search, self.search.case.sizes
        if search.test(passing) is not False:
            return self
        for _, name in product(range(2), base._fields):  # Some sizes can move only once others have.
            moved = base._replace(**{name: getattr(passing, name)})
            if moved == base or not _is_affordable(at_sizes(search.case, moved), at_sizes(search.case, passing)):
                continue
            if (fails := search.test(moved)) is False:
                found = on_one_size(search.scan(base, name, getattr(passing, name)))
                if found and search.is_telling(found) and self._for_all([found], failures).conditions:
                    kept = [x for x in self.conditions if x.names != found.names or x.threshold]
                    is_wider = found.clause and found.clause.form == "bounded" and found.clause.holds(1)
                    kept = [x for x in kept if x.names != found.names or is_wider]
                    return replace(self, conditions=(*kept, found))
                return self
            base = moved if fails else base
        return self

    @cached_property
    def words(self) -> str:
        """Such as "with sinks, when Lq <= 8 and Lk > 512"."""
        # A switch that is on by default differs from the plain case by being off.
        values = {name: (x,) for name, x in self.search.case.options.items() if x is False} | dict(self.values)
        options = (
            name + (f" = {' or '.join(map(_spelled, values[name]))}" if name in values else "") for name in self.options
        )
        parts = (
            ("with", [*options, *filter(None, [" or ".join(self.alternatives)])]),
            ("without", [" or ".join(self.unless)] * bool(self.unless)),
            ("when", [x.text for x in self.conditions]),
        )
        return ", ".join(f"{word} {' and '.join(texts)}" for word, texts in parts if texts)

    @property
    def passes(self) -> int:
        """How many of the report's passes meet it. Their inputs hide the fault, or the rule lacks a part."""
        return sum(map(self.holds, self.context.passed()))

    def agreement(self, failures: Sequence[Failure]) -> str:
        passed = 0 if self.needs_inputs else self.passes
        return f"; of the cases that meet this, {len(failures)} fail so and {passed} pass" if passed else ""


def _passes_without(failure: Failure, name: str) -> bool:
    result = variations.without_option(failure.context, failure.case, name)
    return bool(result and result.verdict is Verdict.PASS)


def _spelled(value: Any) -> str:
    return (
        _spelled(value[0])
        if isinstance(value, tuple) and {type(x) for x in value} == {str} and len({*value}) == 1
        else str(value)
    )


def _is_affordable(changed: Case, case: Case) -> bool:
    try:
        return bool(changed.sizes.valid and changed.sizes.work <= max(2e6, 4 * case.sizes.work))
    except ValueError:  # Batch shapes that do not broadcast.
        return False


def rule_of(failure: Failure) -> Rule:
    """`failure` is best the least one, since two conditions that each suffice hide each other."""
    if "rule" not in failure.memo:
        context, case, result = failure.context, failure.case, failure.result
        needed = [x for x in options_of(context, case) if is_jump(result, variations.without_option(context, case, x))]
        tail = context.first_of_kind("tail")
        is_plain = case.procedure is conforms and case.family in (context.plain.family, tail and tail.family)
        plain = None if is_plain else outcome(context, variations.with_plain_values(context, case))
        if is_plain and tail and tail.family is not case.family:  # Its heavy edges make a lost element plain to see.
            heavy = outcome(context, replace(case, family=tail.family))
            case = (
                replace(case, family=tail.family)
                if heavy and heavy.check and severity(heavy) > severity(result)
                else case
            )
        search = SizeSearch(failure, case)
        conditions = search.conditions() if case.sizes and search.test(case.sizes) else []
        passes_plainly = bool(plain and plain.verdict is Verdict.PASS)
        # Inputs that were made for an option may have no plain counterpart.
        is_unusual = not (plain or is_plain) and case.kind not in ("ordinary", "option", "tail", "index-overflow")
        needs_inputs = passes_plainly or is_unusual
        failure.memo["rule"] = Rule(search, tuple(needed), tuple(conditions), needs_inputs, passes_plainly)
    return failure.memo["rule"]
