"""A picture of a Range."""

import math

from matplotlib.figure import Figure

from goldref.reference.formats import FLOAT16
from goldref.tools.range.engine import Range


def plot(found: Range) -> Figure:
    figure = Figure(figsize=(11, 5), layout="constrained")
    magnitudes, errors = figure.subplots(1, 2, sharex=True)
    readings = [x for x in found.readings if x.peaks]
    scales = [x.scale for x in readings]
    limits = [limit for limit in (found.floor, found.ceiling) if limit]
    blamed = {suspect.name for limit in limits for suspect in limit.suspects}
    for site in found.moving_sites:
        peaks = [x.peaks.get(site) or math.nan for x in readings]
        magnitudes.plot(scales, peaks, label=site, linewidth=2.5 if site in blamed else 0.8)
    magnitudes.axhspan(FLOAT16.smallest_normal, FLOAT16.largest, color="0.92", label="float16's normal numbers")
    errors.plot(scales, [x.nmse or math.nan for x in readings], ".-", label="NMSE")
    errors.plot(scales, [x.nmse_limit for x in readings], "k--", label="limit")
    lost = [x.scale for x in readings if x.non_finite]
    errors.plot(lost, [0.97] * len(lost), "rx", transform=errors.get_xaxis_transform(), label="not finite")
    for axes, label in ((magnitudes, "largest exact magnitude"), (errors, "error")):
        axes.set(xscale="log", yscale="log", xlabel=f"s, in {found.dial.meaning}", ylabel=label)
        for limit in limits:
            axes.axvline(limit.within.scale, color="red", linestyle=":")
        axes.legend(fontsize="small")
    lines = [f"{found.subject.op.name} {found.subject.name} in {found.dtype}"]
    lines += [f"{x.side} at s = {x.within.scale:.3g}: {' or '.join(s.name for s in x.suspects)}" for x in limits]
    figure.suptitle("\n".join(lines), parse_math=False, fontsize="medium")
    return figure
