"""A picture of a Probe."""

from textwrap import fill

from matplotlib.figure import Figure

from goldref.diagnosis.bits import with_condition
from goldref.reference.formats import FORMATS
from goldref.tools.probe.engine import Probe


def plot(found: Probe) -> Figure:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    significands, ranges = figure.subplots(1, 2)
    format = FORMATS[found.dtype]
    kept = {name: (0, x.bits, with_condition(f"{x.bits} bits", x.when)) for name, x in found.operands.items()}
    if (sums := found.accumulator) and sums.bits:
        kept["accumulator"] = (0, sums.bits, str(sums))
    spans = {
        name: (x.min_exponent, x.max_exponent, f"{with_condition(x.range, x.max_when)}; subnormals {x.subnormals}")
        for name, x in found.operands.items()
    }
    for axes, bars, marks, label in (
        (significands, kept, [format.bits], "significand bits"),
        (ranges, spans, [format.min_exponent, format.max_exponent], "exponents that come back"),
    ):
        for row, (name, (low, high, text)) in enumerate(bars.items()):
            axes.barh(name, high - low, left=low, color="lightsteelblue")
            axes.text(0.06, row, fill(text, 48), transform=axes.get_yaxis_transform(), va="center")
        for mark in marks:
            axes.axvline(mark, color="gray", linestyle=":")
        axes.set_xlabel(f"{label} (dotted: {found.dtype}'s)")
        axes.invert_yaxis()
    figure.suptitle(f"{found.op} {found.kernel}", parse_math=False)
    return figure
