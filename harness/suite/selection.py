"""Which cases an emulator can afford."""

from collections.abc import Sequence

from goldref.judge.case import Case


def affordable(cases: Sequence[Case], max_work: float) -> list[Case]:
    """The cases within `max_work`, and beyond it the cheapest of any kind that would otherwise have none."""
    cheapest = {case.kind: case for case in sorted(cases, key=lambda case: -case.work)}
    return [case for case in cases if case.work <= max_work or case is cheapest[case.kind]]
