"""An audit as a table, a picture and plain words."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

from goldref.judge.verdict import Result, Verdict
from goldref.results.merge import severity
from goldref.results.model import Document, KernelResults
from goldref.results.modules import LIMITS, ModuleResult, by_place, share_judged
from goldref.results.text import figure, headline, printable, some_of
from goldref.terminal import table

HEADINGS = ("module", "class", "calls", "failed", "error/budget", "largest", "stored", *(f"{x} room" for x in LIMITS))

OVER = "OVER"

_FAILURES_IN_FULL = 3
#: The ratios at which a cell of the picture gets darker.
_WITHIN, _BEYOND = (0.25, 0.5), (10, 100)


def covered(sheet: KernelResults) -> str:
    judged, calls = (sum(getattr(x, name) for x in sheet.modules) for name in ("judged", "calls"))
    return f"{judged} of {calls} module calls were judged in full ({math.floor(100 * share_judged(sheet.modules))}%)"


def results_of(sheet: KernelResults, modules: Sequence[ModuleResult]) -> list[Result]:
    labels = {x.label for x in modules}
    return [x for x in sheet.results if x.case_id in labels]


def rows(sheet: KernelResults) -> Iterator[tuple[str, ...]]:
    """Under HEADINGS, one for all the layers."""
    for (place, kind), modules in by_place(sheet.modules).items():
        results, tightest = results_of(sheet, modules), max(modules, key=lambda x: x.stored_peak)
        failed = sum(x.verdict is Verdict.FAIL for x in results)
        ratios = (x.ratio or (math.inf if x.verdict is Verdict.FAIL else None) for x in results)
        ratio = max(filter(None, ratios), default=None)
        peaks = (f"{x:.3g}" if x else "-" for x in (max(x.peak for x in modules), tightest.stored_peak))
        rooms = ("-" if math.isinf(x) else f"{x:.3g}x" if x >= 1 else OVER for x in tightest.headroom.values())
        yield (
            printable(place),
            printable(kind),
            str(sum(x.calls for x in modules)),
            str(failed or "-"),
            figure(ratio),
            *peaks,
            *rooms,
        )


def shade(result: Result) -> str:
    if result.verdict is Verdict.FAIL:
        return f"over{bisect_left(_BEYOND, result.ratio if result.ratio and result.ratio > 1 else math.inf)}"
    return f"within{bisect_left(_WITHIN, result.ratio or 0)}" if result.verdict is Verdict.PASS else "unjudged"


def grid(sheet: KernelResults) -> tuple[list[int | None], dict[tuple[str, str], dict[int | None, Result]]]:
    """The layers, after None for what is in none; and for each row, the worst result in each."""
    cells: dict[tuple[str, str], dict[int | None, Result]] = {}
    for row, modules in by_place(sheet.modules).items():
        layer_of = {x.label: x.place[1] for x in modules}
        cells[row] = {layer_of[x.case_id]: x for x in sorted(results_of(sheet, modules), key=severity)}
    return sorted({layer for row in cells.values() for layer in row}, key=lambda x: -1 if x is None else x), cells


def headroom_lines(sheet: KernelResults) -> Iterator[str]:
    for name, limit in LIMITS.items():
        if over := sorted((x for x in sheet.modules if x.stored_peak > limit), key=lambda x: -x.stored_peak):
            others = f"; {len(over)} modules would" * (len(over) > 1)
            worst = f"module {over[0].label}, which holds {over[0].stored_peak:.3g}"
            yield f"headroom: {name} would overflow in {worst}{others}"


def audit_text(document: Document) -> str:
    ((run, sheet),) = document.sheets()
    lines = [table(HEADINGS, rows(sheet), labels=2), "", *headroom_lines(sheet)] if sheet.modules else []
    unjudged = defaultdict(list)
    for result in (x for x in sheet.results if x.verdict is Verdict.UNSUPPORTED):
        unjudged[result.message].append(result.case_id)
    lines += [f"not judged: {some_of(names)}: {reason}" for reason, names in unjudged.items()]
    lines += [*sheet.caveats, f"{covered(sheet)}, on {run.device.name}, with {sheet.declarations}"]
    lines += [f"\n{x.message}" for x in sheet.failures[:_FAILURES_IN_FULL]]
    if rest := [x.case_id for x in sheet.failures[_FAILURES_IN_FULL:]]:
        lines.append(f"\nalso failed: {some_of(rest)}")
    first = f"; first at {sheet.failures[0].case_id}" if sheet.failures else ""
    lines.append(f"\n{headline(document, f'the modules of {sheet.kernel} in {sheet.dtype}: ')}{first}")
    return printable("\n".join(lines).lstrip())
