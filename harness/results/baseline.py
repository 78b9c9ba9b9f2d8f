"""What changed since an earlier report."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from goldref.judge.verdict import Result, Verdict
from goldref.results.model import Change, Document
from goldref.results.text import figure, some_of

_ORDER = ("new failure", "grew", "lost", "not compared", "fixed")
#: These only choose what to point out; no verdict depends on them. With one seed the inputs are the same, so one case
#: is evidence. With two, a small case's error varies many times over by chance, and only a median is.
_CASE_GROWTH, _KIND_GROWTH, _KERNEL_GROWTH = 2.0, 1.5, 1.25
_FEWEST_CASES = 8
#: An error this far inside its budget is a matter of one or two roundings.
_NEGLIGIBLE = 0.02


class _Seen(NamedTuple):
    entry: Result
    seed: int


#: By case id.
_Cases = dict[str, _Seen]


def against(document: Document, baseline: Document | None, *, gate: bool) -> Document:
    return replace(document, changes=compare(document, baseline), gated=gate) if baseline else document


def compare(new: Document, old: Document) -> tuple[Change, ...]:
    """Kernels are matched by backend, name, op and dtype, and an emulator is never matched with hardware."""
    after, before = _by_kernel(new), _by_kernel(old)
    changes = [change for where, cases in after.items() for change in _changes(where, cases, before.get(where, {}))]
    for run in {run.label: run for run in new.runs}.values():
        fresh = [where for where in after if where not in before and where.startswith(f"{run.label}: ")]
        if fresh:
            names = some_of([where.removeprefix(f"{run.label}: ") for where in fresh])
            changes.append(Change("not compared", run.label, f"the baseline lacks {names}"))
    if gone := [where for where in before if where not in after]:
        changes.append(Change("lost", some_of(gone), "in the baseline, but not in this report"))
    return tuple(sorted(changes, key=lambda change: _ORDER.index(change.kind)))


def _by_kernel(document: Document) -> dict[str, _Cases]:
    kernels: dict[str, _Cases] = defaultdict(dict)
    for run, sheet in document.sheets():
        cases = kernels[f"{run.label}: {sheet.title}"]
        for entry in sheet.results:
            if entry.case_id not in cases or entry.outcome == Verdict.FAIL:
                cases[entry.case_id] = _Seen(entry, run.seed)
    return dict(kernels)


def _changes(where: str, after: _Cases, before: _Cases) -> Iterator[Change]:
    def having(cases: _Cases, *verdicts: Verdict) -> set[str]:
        return {case_id for case_id, seen in cases.items() if seen.entry.verdict in verdicts}

    passed = having(before, Verdict.PASS)
    for case_id, (entry, seed) in after.items():
        earlier = before.get(case_id)
        if entry.outcome == Verdict.FAIL and not (earlier and earlier.entry.outcome == Verdict.FAIL):
            was = f"was {earlier.entry.outcome}" if earlier else "not in the baseline"
            if earlier and earlier.seed != seed:
                was += f" with seed {earlier.seed}; rerun with that seed to tell a change from a rare input"
            yield Change("new failure", f"{where} {case_id}", f"{entry.headline} ({was})")
    yield from _growth(where, [(before[x], after[x]) for x in sorted(passed & having(after, Verdict.PASS))])

    # Whether a case is conclusive depends on its inputs, and so on the seed.
    judged = having(before, Verdict.PASS, Verdict.FAIL)
    by_chance = {x for x in judged & having(after, Verdict.INCONCLUSIVE) if before[x].seed != after[x].seed}
    if lost := sorted(judged - having(after, Verdict.PASS, Verdict.FAIL) - by_chance):
        were = "passed" if passed.issuperset(lost) else "passed or failed"
        yield Change("lost", where, f"{len(lost)} that {were} were not run, or not judged: {some_of(lost)}")
    if fixed := sorted(having(before, Verdict.FAIL) & having(after, Verdict.PASS)):
        seeds = "" if all(before[x].seed == after[x].seed for x in fixed) else ", with another seed"
        yield Change("fixed", where, f"{len(fixed)} that failed now pass{seeds}: {some_of(fixed)}")


def _growth(where: str, pairs: Sequence[tuple[_Seen, _Seen]]) -> Iterator[Change]:
    measured = [(old, new, factor) for old, new in pairs if (factor := _factor(old.entry, new.entry)) is not None]
    kinds: dict[str, list[float]] = defaultdict(list)
    for _, new, factor in measured:
        kinds[new.entry.kind].append(factor)

    def grew(factors: list[float], limit: float) -> bool:
        return len(factors) >= _FEWEST_CASES and median(factors) >= limit

    def typically(factors: list[float], cases: str) -> Change:
        return Change(
            "grew", where, f"the median error of {len(factors)} {cases} is {median(factors):.3g} times larger"
        )

    if grew(factors := [factor for *_, factor in measured], _KERNEL_GROWTH):
        yield typically(factors, "passing cases")
        return
    grown = [kind for kind, factors in kinds.items() if grew(factors, _KIND_GROWTH)]
    yield from (typically(kinds[kind], f"passing {kind} cases") for kind in grown)
    for old, (entry, seed), factor in measured:
        if old.seed == seed and factor >= _CASE_GROWTH and entry.kind not in grown:
            budget = f"from {figure(old.entry.ratio)} to {figure(entry.ratio)} of its budget"
            yield Change("grew", f"{where} {entry.case_id}", f"its error is {factor:.3g} times larger, {budget}")


def _factor(old: Result, new: Result) -> float | None:
    """Of the errors themselves, since a wider declaration would hide their growth in the ratio to the budget."""
    if old.nmse is None or new.nmse is None or not max(old.ratio or 0, new.ratio or 0) >= _NEGLIGIBLE:
        return None
    if not (old.nmse >= 0 and new.nmse >= 0 and old.nmse + new.nmse > 0):
        return None
    return math.sqrt(new.nmse / old.nmse) if old.nmse else math.inf
