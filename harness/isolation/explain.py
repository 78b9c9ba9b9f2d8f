"""Diagnoses and evidence from a supervised kernel. Whatever the further calls do, the verdicts stand."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from goldref.isolation.child import LostError
from goldref.isolation.station import Station
from goldref.isolation.supervisor import LOSSES, REPLACED, Answer, Supervisor
from goldref.reports.record import Curve, Entry, Finding, Sheet

#: How many children one step may cost, by the way they end. Each hang costs the whole time limit.
_LIVES = {"crash": 6, "timeout": 2}
_LOSS_WORDS = {
    "crash": ("crash", "{}: look for an access out of bounds, an abort or an exit"),
    "timeout": ("hang", "{}: look for a loop or a barrier that never ends, or allow more with --timeout"),
    "poison": ("state", "a failing call leaves its process or device unusable: {}"),
    "error": ("unknown", "{}"),
}


def explain(
    supervisor: Supervisor, sheet: Sheet, seed: int, *, diagnose: bool = True, illustrate: bool, curves: bool
) -> Sheet:
    """`sheet` with what is asked for: diagnoses, their reproducers and heat maps, and range curves."""
    inquest = _Inquest(supervisor, sheet, seed)
    findings = inquest.diagnose() if diagnose else []
    if illustrate:
        findings = [inquest.illustrate(found) for found in findings]
    if diagnose and (losses := _losses(sheet)):
        findings = sorted([*findings, *losses], key=_rank)
    return replace(sheet, diagnoses=tuple(findings), curves=inquest.curves() if curves else ())


def _rank(found: Finding) -> tuple[bool, int]:
    return (found.kind == "unknown", -len(found.case_ids))


def _losses(sheet: Sheet) -> list[Finding]:
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in sheet.failures:
        if entry.check in LOSSES:
            groups[entry.check, entry.message.partition("\n")[0] * (entry.check != "poison")].append(entry)
    findings = []
    for (check, _), entries in groups.items():
        kind, words = _LOSS_WORDS[check]
        findings.append(Finding(kind, words.format(entries[0].message.partition("\n")[0]), _ids(entries)))
    return findings


def _ids(entries: list[Entry]) -> tuple[str, ...]:
    return tuple(entry.case_id for entry in entries)


class _Inquest:
    """Further calls of one kernel. If one ends the child, the step starts again without any of its shapes."""

    def __init__(self, supervisor: Supervisor, sheet: Sheet, seed: int) -> None:
        self._supervisor, self._seed = supervisor, seed
        self._sheet = replace(sheet, results=tuple(x for x in sheet.results if x.check not in LOSSES and not x.known))
        self._fatal: set[str] = set()
        self._may_poison = any(x.check in (*LOSSES, "exception") or REPLACED in x.message for x in sheet.failures)

    def _ask(self, method: Callable[..., Answer], **arguments: Any) -> Answer:
        lives = dict(_LIVES)
        while True:
            try:
                answer = self._supervisor.ask(method, self._fatal, sheet=self._sheet, seed=self._seed, **arguments)
            except LostError as lost:
                lives[lost.check] = lives.get(lost.check, 0) - 1
                # Leaving out the very failures under inquiry would make them look cured.
                is_needed = any(f"inputs: {lost.inputs}" in entry.message for entry in self._sheet.failures)
                if not lost.inputs or is_needed or lives[lost.check] <= 0:
                    raise
                self._fatal.add(lost.inputs)
            else:
                if self._may_poison:
                    self._supervisor.close()
                return answer

    def diagnose(self) -> list[Finding]:
        try:
            return list(self._ask(Station.diagnose)) if self._sheet.failures else []
        except LostError as lost:
            reason = str(lost).splitlines()[-1 if lost.check == "error" else 0]
            return [Finding("unknown", f"the search for a cause was cut short: {reason}", _ids(self._sheet.failures))]

    def illustrate(self, found: Finding) -> Finding:
        with suppress(LostError):
            return self._ask(Station.illustrate, found=found)
        return found

    def curves(self) -> tuple[Curve, ...]:
        with suppress(LostError):
            return self._ask(Station.curves)
        return ()
