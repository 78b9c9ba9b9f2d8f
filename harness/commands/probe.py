"""Measure the bits, rounding and range that a kernel keeps, and find which sizes switch them."""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING

from goldref.analysis.probe import Probe, probe
from goldref.commands.kernel_arguments import KERNEL_HELP, add_kernel_arguments, declarations, load_kernel
from goldref.commands.output import add_output_arguments, write_json, write_plot
from goldref.reference.formats import FORMATS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", help=KERNEL_HELP)
    add_kernel_arguments(parser)
    add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    kernel = load_kernel(arguments.kernel, arguments)
    found = probe(arguments.op, kernel, dtype=arguments.dtype, **declarations(arguments))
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

    figure = Figure(figsize=(9, 3), layout="constrained")
    significands, ranges = figure.subplots(1, 2)
    kept = {name: (x.bits, x.when) for name, x in found.operands.items()}
    if found.accumulator and found.accumulator.bits:
        kept["accumulator"] = (found.accumulator.bits, found.accumulator.when)
    bars = significands.barh(list(kept), [bits for bits, _ in kept.values()], color="lightsteelblue")
    significands.bar_label(
        bars, [f"{bits}{when and f', when {when}'}" for bits, when in kept.values()], label_type="center"
    )
    operands = found.operands.values()
    spans = [x.max_exponent - x.min_exponent for x in operands]
    ranges.barh(list(found.operands), spans, left=[x.min_exponent for x in operands], color="lightsteelblue")
    format = FORMATS[found.dtype]
    for axes, marks, label in (
        (significands, [format.bits], "significand bits"),
        (ranges, [format.min_exponent, format.max_exponent], "exponents that come back"),
    ):
        for mark in marks:
            axes.axvline(mark, color="black", linestyle=":")
        axes.set_xlabel(f"{label} (dotted: {found.dtype})")
        axes.invert_yaxis()
    figure.suptitle(f"{found.op} {found.kernel}", parse_math=False)
    return figure
