"""Which cases an emulator can afford."""

from collections import Counter
from collections.abc import Sequence

from goldref.judge.case import Case


def _cheapest_by_kind(cases: Sequence[Case]) -> dict[str, Case]:
    return {case.kind: case for case in sorted(cases, key=lambda case: -case.work)}


def affordable(cases: Sequence[Case], max_work: float) -> list[Case]:
    """The cases within `max_work`, and beyond it the cheapest of any kind that would otherwise have none."""
    cheapest = _cheapest_by_kind(cases)
    return [case for case in cases if case.work <= max_work or case is cheapest[case.kind]]


def rotate(cases: Sequence[Case], dtypes: Sequence[str]) -> dict[str, list[Case]]:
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
