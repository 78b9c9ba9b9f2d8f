"""Which cases cost a kernel too much: on an emulator, when each shape is compiled, or at the sizes of its limits."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from goldref.judge.subject import Subject
from goldref.ops.case import Case, includes
from goldref.run.options import Options
from goldref.run.shard import digest

#: Limits may make generated cases so many times as costly as they were, beyond what they add to the plain case.
_GROWTH = 2
#: Of a slow kernel's generated cases, a run of many kernels takes one in so many.
_TURNS = 8


def due_cases(
    subject: Subject, cases: Sequence[Case], dtypes: Sequence[str], options: Options, *, sampled: bool
) -> dict[str, set[Case]]:
    """By dtype, the cases that the kernel can afford. `sampled` is as for `plan`."""
    device, op = subject.executor.device(), subject.op.name
    cases, is_quick = within_growth(subject, cases), not includes(options.tier, "full")
    if is_quick:
        cases = [x for x in cases if subject.compiles(x)]
    if is_quick and device.emulated:
        cases = [x for x in cases if not x.is_shape_variant or x.matches(device.shape_variants)]
    if sampled and options.tier != "smoke" and (device.emulated or subject.quick_cases != Subject.quick_cases):
        cases = [x for x in cases if not x.is_generated or turn(x, options.seed, _TURNS) == 0]
    shares = {dtype: [case for case in cases if dtype in case.dtypes] for dtype in dtypes}
    if is_quick and op in device.rotated:
        shares = one_dtype_per_case([x for x in cases if not x.is_generated], dtypes)
        shares = {dtype: share + [x for x in cases if x.is_generated] for dtype, share in shares.items()}
    return {dtype: set(affordable(share, device.max_work.get(op, math.inf))) for dtype, share in shares.items()}


def turn(case: Case, seed: int, turns: int) -> int:
    """By the id alone, so that no other case's coming or going moves it. Successive seeds give it every turn."""
    return (int(digest([case.id, str(turns)]), 16) + seed) % turns


def within_growth(subject: Subject, cases: Sequence[Case]) -> list[Case]:
    """Without the generated cases that the kernel's limits make most costly, but for the cheapest with each level.

    One long axis is cheap only while the others are tiny, and a limit such as "multiple of 128" ends that.
    """
    if not subject.size_limits or not (factors := subject.op.factors):
        return list(cases)
    costs = {x: factors.cost(subject.fitted(x).sizes) for x in cases if x.is_generated}
    least = max(factors.cheap, factors.cost(subject.fitted(factors.plain).sizes))
    allowance = _GROWTH * sum(max(factors.cost(x.sizes), least) for x in costs)
    ranked = sorted(costs, key=costs.__getitem__)
    cheapest = {level: x for x in reversed(ranked) for level in x.levels.values()}
    kept = {*ranked[: bisect(list(accumulate(costs[x] for x in ranked)), allowance)], *cheapest.values()}
    return [x for x in cases if x in kept or not x.is_generated]


def _cheapest_by_kind(cases: Sequence[Case]) -> dict[str, Case]:
    return {case.kind: case for case in sorted(cases, key=lambda case: -case.work)}


def affordable(cases: Sequence[Case], max_work: float) -> list[Case]:
    """The cases within `max_work`, and beyond it the cheapest of any kind that would otherwise have none."""
    cheapest = _cheapest_by_kind(cases)
    return [case for case in cases if case.work <= max_work or case is cheapest[case.kind]]


def one_dtype_per_case(cases: Sequence[Case], dtypes: Sequence[str]) -> dict[str, list[Case]]:
    """By dtype, its share of `cases`.

    The dtypes take turns within each kind, so every case runs once. A dtype that gets no turn at a kind takes that
    kind's cheapest case as well.
    """
    taken: Counter[tuple[str, str]] = Counter()
    turn: dict[Case, str] = {}
    for case in cases:
        if choices := [dtype for dtype in dtypes if dtype in case.dtypes]:
            turn[case] = min(choices, key=lambda dtype: taken[case.kind, dtype])
            taken[case.kind, turn[case]] += 1

    def share(dtype: str) -> list[Case]:
        possible = [case for case in cases if dtype in case.dtypes]
        spares = [case for kind, case in _cheapest_by_kind(possible).items() if not taken[kind, dtype]]
        return [case for case in possible if turn[case] == dtype or case in spares]

    return {dtype: share(dtype) for dtype in dtypes}
