"""Find the input scales at which a kernel overflows and underflows, and the intermediate that gives out."""

import argparse
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from goldref.analysis.range import SCALES, Range, measure_range
from goldref.commands.kernel_arguments import KERNEL_HELP, add_kernel_arguments, declarations, load_kernel
from goldref.commands.output import add_output_arguments, write_json, write_plot
from goldref.commands.size_argument import add_size_argument
from goldref.diagnosis.range_limits import Limit
from goldref.reference.formats import FLOAT16

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", help=KERNEL_HELP)
    add_kernel_arguments(parser)
    add = parser.add_argument
    add("--scales", nargs="+", type=float, default=SCALES, metavar="S", help="the table's (default: 1 30 100 300 1000)")
    add("--dial", action="append", metavar="NAME", help="a way of scaling the inputs (default: all that the op has)")
    add("--case", metavar="NAME", help="scale this case's inputs, along the first dial unless others are named")
    add_size_argument(parser, "another size for the inputs, such as H=2048")
    add("--no-search", action="store_true", help="give the table alone")
    add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    found = measure_range(
        arguments.op,
        load_kernel(arguments.kernel, arguments),
        dtype=arguments.dtype,
        seed=arguments.seed,
        scales=arguments.scales,
        dials=arguments.dial,
        case=arguments.case,
        sizes=dict(arguments.size),
        search=not arguments.no_search,
        **declarations(arguments),
    )
    print(found)
    if arguments.json:
        write_json(arguments.json, "range", FORMAT_VERSION, _fields(found))
    if arguments.plot:
        write_plot(arguments.plot, _figure(found))
    return 0 if found.passed else 1


def _fields(found: Range) -> dict[str, Any]:
    subject = found.subject
    sweeps = [
        {"dial": x.dial.name, "meaning": x.dial.meaning, "readings": [asdict(reading) for reading in x.readings]}
        | {"ceiling": _limit_fields(x.ceiling), "floor": _limit_fields(x.floor)}
        for x in found.sweeps
    ]
    head = {"op": subject.op.name, "kernel": subject.name, "declared": subject.declarations, "dtype": found.dtype}
    return head | {
        "seed": found.seed,
        "inputs": found.inputs,
        "dial": found.dial.name,
        "passed": found.passed,
        "rows": [asdict(row) for row in found.rows],
        "sweeps": sweeps,
    }


def _limit_fields(limit: Limit | None) -> dict[str, Any] | None:
    if limit is None:
        return None
    return {
        "scale": limit.within.scale,
        "gives_out": limit.beyond.wrong,
        "is_fault": limit.is_fault,
        "site": limit.site,
        "suspects": [suspect._asdict() for suspect in limit.suspects],
        "text": str(limit),
    }


def _figure(found: Range) -> "Figure":
    from matplotlib.figure import Figure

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
