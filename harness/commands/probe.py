"""Measure the bits, rounding and range that a kernel keeps, and find which sizes switch them."""

import argparse
from dataclasses import asdict
from textwrap import fill
from typing import TYPE_CHECKING

from goldref.analysis.probe import Probe, probe
from goldref.commands.kernel_arguments import KERNEL_HELP, add_kernel_arguments, declarations, load_kernel
from goldref.commands.output import add_output_arguments, write_json, write_plot
from goldref.commands.size_argument import add_size_argument
from goldref.diagnosis.bits import with_condition
from goldref.reference.formats import FORMATS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", help=KERNEL_HELP)
    add_kernel_arguments(parser)
    add_size_argument(parser, "a size to try beside the op's own small ones, such as M=512")
    add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    kernel = load_kernel(arguments.kernel, arguments)
    found = probe(arguments.op, kernel, dtype=arguments.dtype, sizes=dict(arguments.size), **declarations(arguments))
    print(found)
    if arguments.json:
        operands = {
            name: asdict(x) | {"range": x.range, "flushes_subnormals": x.flushes_subnormals}
            for name, x in found.operands.items()
        }
        write_json(arguments.json, "probe", FORMAT_VERSION, asdict(found) | {"operands": operands})
    if arguments.plot:
        write_plot(arguments.plot, _figure(found))
    return 0


def _figure(found: Probe) -> "Figure":
    from matplotlib.figure import Figure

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
