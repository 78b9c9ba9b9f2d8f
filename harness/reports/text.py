"""A report in plain words, for the terminal and for the other formats to quote."""

import re
from collections import Counter
from collections.abc import Iterable

from goldref.judge.verdict import Verdict
from goldref.kernels.backend import Device
from goldref.reports.origin import UNOPENED
from goldref.reports.record import OUTCOMES, Document, Run, Sheet
from goldref.terminal import table

HEADINGS = ("kernel", "op", "dtype", *OUTCOMES, "error/budget")

_FAILURES_IN_FULL = 3
_NAMES_SHOWN = 12
#: What XML forbids, UTF-8 cannot encode or a terminal would obey.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """With control characters spelled out as Python spells them."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def figure(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2g}"


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome]) or "no cases"


def some_of(names: list[str]) -> str:
    hidden = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def headline(document: Document) -> str:
    status = document.status.upper()
    return f"{status}{', PARTIAL' * (status == 'FAILED' and bool(document.warnings))}: {tally(document.counts)}"


def describe(name: str, device: Device) -> list[str]:
    def listed(items: list[str]) -> str:
        return ", ".join(items) or "none"

    if device == UNOPENED:
        return [f"backend {name}: no device has been opened"]
    return [
        f"backend {name}: {device.name} ({device.driver}), {'EMULATED' if device.emulated else 'hardware'}",
        f"libraries: {listed([f'{library} {version}' for library, version in device.libraries.items()])}",
        f"numeric settings: {listed([f'{setting}={value}' for setting, value in device.settings.items()])}",
    ]


def cells(sheet: Sheet) -> tuple[str, ...]:
    """Its row under HEADINGS."""
    counts = sheet.counts
    return (*sheet.key, *(str(counts[outcome] or "-") for outcome in OUTCOMES), figure(sheet.worst_ratio))


def remarks(run: Run) -> list[str]:
    declared = {(x.kernel, x.op, x.declarations) for x in run.sheets if x.declarations != "precision default"}
    notes = {(x.kernel, x.op, note) for x in run.sheets for entry in x.results for note in entry.notes}
    return [
        *(f"declared: {kernel} {op}: {text}" for kernel, op, text in sorted(declared)),
        *(f"note: {kernel} {op}: {note}" for kernel, op, note in sorted(notes)),
        *run.remarks,
    ]


def run_summary(run: Run) -> str:
    lines = [
        *describe(run.backend, run.device),
        f"\n{table(HEADINGS, map(cells, run.sheets), labels=3)}\n",
        *remarks(run),
        *(f"diagnosis: {x.title}, {len(found.case_ids)} failed: {found}" for x in run.sheets for found in x.diagnoses),
    ]
    return _joined(lines)


def as_text(document: Document) -> str:
    lines = []
    for run in document.runs:
        lines += [run.title, run_summary(run).rstrip()]
        lines += [f"failed: {x.title}: {some_of([y.case_id for y in x.failures])}" for x in run.sheets if x.failures]
        lines += [*(f"error: {name}" for name in run.errors), ""]
    if document.changes is not None:
        lines += [f"{x.kind}: {x.where}: {x.text}" for x in document.changes] or ["no change from the baseline"]
    return _joined([*lines, *document.remarks, *(f"partial: {x}" for x in document.warnings), headline(document)])


def sheet_headline(sheet: Sheet, *, partial: bool = False) -> str:
    outcome = "FAILED" if sheet.failures else "PASSED" if sheet.counts[Verdict.PASS] else "NOTHING PASSED"
    outcome = ("FAILED, PARTIAL" if sheet.failures else "PARTIAL") if partial else outcome
    return f"{outcome}: {sheet.op} {sheet.kernel} in {sheet.dtype}: {tally(sheet.counts)}"


def sheet_text(sheet: Sheet, seed: int, *, partial: bool = False) -> str:
    """All that someone who checks one kernel wants to read."""
    lines = [sheet_headline(sheet, partial=partial), f"{sheet.framework}, seed {seed}, {sheet.declarations}"]
    if sheet.worst_ratio is not None:
        lines.append(f"worst error: {sheet.worst_ratio:.3g} of its budget")
    lines += [f"diagnosis: {diagnosis}" for diagnosis in sheet.diagnoses]

    notes = Counter(f"note: {note}" for result in sheet.results for note in result.notes)
    notes.update(f"unsupported: {x.message}" for x in sheet.results if x.verdict is Verdict.UNSUPPORTED)
    lines += [f"{note} ({count} case{'s' * (count > 1)})" for note, count in notes.items()]
    if doubtful := [result.case_id for result in sheet.results if result.verdict is Verdict.INCONCLUSIVE]:
        lines.append(f"inconclusive: {some_of(doubtful)}")

    lines += [f"\n{failure.case_id}: {failure.message}" for failure in sheet.failures[:_FAILURES_IN_FULL]]
    if rest := [failure.case_id for failure in sheet.failures[_FAILURES_IN_FULL:]]:
        lines.append(f"\nalso failed: {some_of(rest)}")
    return _joined(lines)


def _joined(lines: Iterable[str]) -> str:
    return printable("\n".join(lines))
