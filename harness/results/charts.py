"""Where the marks of the page's charts go. Positions are fractions of an axis."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from goldref.diagnosis.finding import Curve, HeatMap
from goldref.judge.verdict import Result, Verdict
from goldref.results.model import KernelResults
from goldref.results.text import figure

#: Error over budget is drawn from 10**-DECADES to 10**DECADES; anything beyond sits at the end.
DECADES = 3
_BINS = 96


class Mark(NamedTuple):
    x: float
    y: float
    size: float
    outcome: str
    label: str


def ratio_position(ratio: float) -> float:
    exponent = math.log10(ratio) if ratio > 0 else -DECADES if ratio <= 0 else DECADES
    return (min(max(exponent, -DECADES), DECADES) + DECADES) / (2 * DECADES)


def _height(ratio: float | None, has_failed: bool) -> float | None:
    """A failure with no ratio above 1, such as a NaN or a crash, is beyond any budget."""
    if has_failed and not (ratio or 0) > 1:
        return 1.0
    return None if ratio is None else ratio_position(ratio)


def strip(sheet: KernelResults) -> list[Mark]:
    """Cases of like error share a mark, which keeps the page of a full tier small."""
    bins: dict[tuple[int, str], list[Result]] = defaultdict(list)
    for entry in sheet.results:
        if (position := _height(entry.ratio, entry.verdict is Verdict.FAIL)) is not None:
            bins[min(int(position * _BINS), _BINS - 1), entry.outcome].append(entry)
    marks = []
    for (index, outcome), (first, *rest) in bins.items():
        label = f"{first.case_id}: {first.check or outcome}, {figure(first.ratio)} of its budget"
        label += f", and {len(rest)} more like it" if rest else ""
        marks.append(Mark((index + 0.5) / _BINS, 0.5, min(2.5 + math.log1p(len(rest)) * 1.3, 8), outcome, label))
    return marks


def curve_marks(curve: Curve) -> list[Mark]:
    """One for each point, in order. Those that could not be judged lie along the bottom."""
    points = [point for point in curve.points if 0 < point.scale < math.inf]
    logs = [math.log(point.scale) for point in points]
    return [
        Mark(
            (log - min(logs)) / (max(logs) - min(logs) or 1),
            _height(point.ratio, point.verdict is Verdict.FAIL) or 0.0,
            3,
            point.verdict,
            f"s = {point.scale:.3g}: {point.verdict}, {figure(point.ratio)} of its budget",
        )
        for log, point in zip(logs, points, strict=True)
    ]


def heat_runs(heat_map: HeatMap) -> Iterator[tuple[int, int, int, str]]:
    """The row, first column, length and level of each stretch of equal cells that are over budget."""
    for row, levels in enumerate(heat_map.levels):
        column = 0
        for level, run in groupby(levels):
            length = len(list(run))
            if level != "0":
                yield row, column, length, level
            column += length
