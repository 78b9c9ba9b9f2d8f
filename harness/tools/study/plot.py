"""A study as a picture: a panel for each regime, then the inverse's residual and the long horizon."""

import math
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from goldref.conformance.delta_rule.regimes import Regime
from goldref.reference.matrix_unit import INVERSES, PRECISIONS
from goldref.tools.study.findings import AS_IS, Row, Study

_COLUMNS = 4
_DASHES = dict(zip(INVERSES, ("-", "--", ":"), strict=True))
_MARKERS = {"bfloat16": "s", "float16": "^"}


def plot(study: Study) -> Figure:
    regimes = list(dict.fromkeys(row.regime for row in study.rows))
    inverted = [row for row in study.rows if row.residual is not None]
    chained = [row for row in study.rows if row.chain]
    count = len(regimes) + bool(inverted) + bool(chained)
    columns = min(count, _COLUMNS)
    lines = math.ceil(count / columns)
    figure = Figure(figsize=(3.8 * columns + 2.4, 3.2 * lines + 0.4), layout="constrained")
    figure.suptitle(f"delta_rule on {study.subject}")
    panels = (figure.add_subplot(lines, columns, position + 1, yscale="log") for position in range(count))

    for regime in regimes:
        panel = next(panels)
        _by_chunk_size(panel, study, regime, lambda row: row.worst.cosine_distance)
        panel.axhline(1 - study.target.min_cosine, color="black", linewidth=0.8, label="target")
        panel.set(title=_title(regime), ylabel="worst 1 - cosine")
        if panel is not figure.axes[0]:
            panel.sharey(figure.axes[0])
    figure.axes[0].autoscale(axis="y")
    if inverted:
        panel, hardest = next(panels), max(inverted, key=lambda row: row.residual or 0).regime
        _by_chunk_size(panel, study, hardest, lambda row: row.residual)
        panel.set(title=f"Largest residual:\n{_title(hardest)}", ylabel="max |(I + S) A - I|")
    if chained:
        panel, hardest = next(panels), max(chained, key=lambda row: row.chain[-1].nmse).regime
        for row in (row for row in chained if row.regime == hardest):
            tokens = [study.workload.tokens * (segment + 1) for segment in range(len(row.chain))]
            panel.plot(tokens, [error.nmse for error in row.chain], **_style(row))
        panel.set(title=f"Long horizon:\n{_title(hardest)}", xlabel="tokens", ylabel="state NMSE")
        panel.locator_params(axis="x", nbins=4)
    for panel in figure.axes:
        panel.title.set_fontsize("medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def _by_chunk_size(panel: Any, study: Study, regime: Regime, measure: Callable[[Row], float | None]) -> None:
    sizes = sorted(study.values("chunk_size"))
    for line in study.groups(*Regime._fields, "chunk_size"):
        rows = [row for size in sizes for row in study.select(**regime._asdict(), **line, chunk_size=size)]
        panel.plot(list(map(measure, rows)), marker=_MARKERS.get(line["storage"], "o"), markersize=3, **_style(rows[0]))
    panel.set_xticks(range(len(sizes)), [str(size or AS_IS) for size in sizes])
    panel.set(xlabel="chunk size")


def _style(row: Row) -> dict[str, Any]:
    inverse, _, precision, storage = row.setting
    label = (precision or AS_IS) + (f", inverse {inverse}" if inverse else "") + (f", in {storage}" if storage else "")
    colour = f"C{PRECISIONS.index(precision) if precision else 0}"
    return {"color": colour, "linestyle": _DASHES.get(inverse or "", "-"), "label": label}


def _title(regime: Regime) -> str:
    return f"qk-norm {'on' if regime.qk_norm else 'off'}, decay {regime.decay:g}, correlation {regime.correlation:g}"
