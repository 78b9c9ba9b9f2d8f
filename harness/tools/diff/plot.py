"""A picture of an Equivalence: for each output, who is over budget, and how far apart the two are."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from goldref.judge.verdict import Result, Verdict
from goldref.tools.diff.result import Difference, Equivalence, Outcome

_STYLES = {
    Outcome.IDENTICAL: ("tab:gray", "."),
    Outcome.WITHIN_BUDGET: ("tab:blue", "o"),
    Outcome.INCONCLUSIVE: ("tab:olive", "s"),
    Outcome.EXCUSED: ("tab:pink", "P"),
    Outcome.OTHER_CONVENTIONS: ("tab:cyan", "D"),
    Outcome.A_WRONG: ("tab:orange", ">"),
    Outcome.B_WRONG: ("tab:red", "^"),
    Outcome.BOTH_WRONG: ("tab:purple", "X"),
}
# What a log scale cannot show is drawn at its ends.
_RATIOS = (1e-2, 1e4)
_DISTANCES = (1e-9, 10.0)


def plot(report: Equivalence) -> Figure:
    outputs = list(report.outcomes)
    figure = Figure(figsize=(max(4.2 * len(outputs), 8), 8), layout="constrained")
    figure.suptitle(report.headline, parse_math=False)
    drawn = [x for x in report.differences if x.outcome in _STYLES]
    kinds = list(dict.fromkeys(x.a.kind for x in drawn))
    for output, (above, below) in zip(outputs, figure.subplots(2, len(outputs), squeeze=False).T, strict=True):
        mine = [x for x in drawn if x.output == output]
        above.set_title(f"{output}: {report.outcomes[output]}")
        _budgets(above, mine)
        _distances(below, mine, kinds, labelled=output == outputs[0])
    seen = {x.outcome for x in drawn}
    keys = [Line2D([], [], color=c, marker=m, ls="", label=x) for x, (c, m) in _STYLES.items() if x in seen]
    if keys:
        figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _mark(axes: Axes, x: float, y: float, outcome: Outcome) -> None:
    colour, marker = _STYLES[outcome]
    axes.plot(x, y, color=colour, marker=marker, markersize=5, alpha=0.6, clip_on=False)


def _within(x: float, ends: tuple[float, float]) -> float:
    return min(max(x, ends[0]), ends[1])


def _ratio(result: Result) -> float:
    """A failure that no budget measured, such as a NaN or an exception, counts as infinitely far over."""
    ratio = result.ratio or 0.0
    return _within(math.inf if result.verdict is Verdict.FAIL and ratio <= 1 else ratio, _RATIOS)


def _budgets(axes: Axes, differences: list[Difference]) -> None:
    axes.set(xscale="log", yscale="log", xlim=_RATIOS, ylim=_RATIOS)
    axes.set(xlabel="a: error / budget", ylabel="b: error / budget")
    axes.fill_between([_RATIOS[0], 1], _RATIOS[0], 1, color="tab:green", alpha=0.12, linewidth=0)
    for line in (axes.axhline, axes.axvline):
        line(1, color="black", linewidth=0.6)
    for x in differences:
        _mark(axes, _ratio(x.a), _ratio(x.b), x.outcome)


def _distances(axes: Axes, differences: list[Difference], kinds: list[str], *, labelled: bool) -> None:
    axes.set(xscale="log", xlim=_DISTANCES, ylim=(len(kinds), -1), xlabel="relative L2 distance (0 at the left edge)")
    axes.set_yticks(range(len(kinds)), kinds if labelled else [""] * len(kinds))
    axes.grid(alpha=0.3)
    for x in differences:
        if x.distance is not None:
            _mark(axes, _within(x.distance, _DISTANCES), kinds.index(x.a.kind), x.outcome)
