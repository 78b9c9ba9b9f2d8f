"""Compare two kernels, output by output: bit-identical, both within budget, or which one is wrong."""

import argparse
from dataclasses import asdict
from typing import Any

from goldref.analysis.equivalence import equivalent
from goldref.analysis.equivalence_report import Equivalence
from goldref.commands.kernel_arguments import (
    KERNEL_HELP,
    add_declaration_arguments,
    add_kernel_arguments,
    backend_name,
    declarations,
    load_kernel,
)
from goldref.commands.output import add_output_arguments, write_json, write_plot
from goldref.judge.case import TIERS

FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", help=KERNEL_HELP)
    parser.add_argument("b", help="the other kernel, named in the same way")
    add_kernel_arguments(parser)
    parser.add_argument("--tier", default="quick", choices=TIERS)
    parser.add_argument("--case", action="append", metavar="GLOB", help="run only the cases that match")
    add_output_arguments(parser)
    for side in "ab":
        group = parser.add_argument_group(f"for {side} alone, in place of the same option for both")
        group.add_argument(f"--{side}-backend", type=backend_name, help="whose kernels")
        add_declaration_arguments(group, prefix=f"{side}-")


def run(arguments: argparse.Namespace) -> int:
    first, second = _for_side(arguments, "a"), _for_side(arguments, "b")
    report = equivalent(
        arguments.op,
        load_kernel(arguments.a, first),
        load_kernel(arguments.b, second),
        dtype=arguments.dtype,
        seed=arguments.seed,
        tier=arguments.tier,
        cases=arguments.case,
        a_declares=declarations(first),
        b_declares=declarations(second),
    )
    print(report)
    if arguments.json:
        write_json(arguments.json, "diff", FORMAT_VERSION, _fields(report))
    if arguments.plot:
        from goldref.analysis.equivalence_plot import plot

        write_plot(arguments.plot, plot(report))
    return 0 if report.passed else 1


def _for_side(arguments: argparse.Namespace, side: str) -> argparse.Namespace:
    given = vars(arguments)
    own = {name[2:]: x for name, x in given.items() if name.startswith(f"{side}_") and x is not None}
    return argparse.Namespace(**given | own)


def _fields(report: Equivalence) -> dict[str, Any]:
    kernels = {"a": report.a, "b": report.b}
    return {
        "op": report.a.op.name,
        "dtype": report.dtype,
        "seed": report.seed,
        **{side: {"name": x.name, "framework": x.framework, "declares": x.declarations} for side, x in kernels.items()},
        "passed": report.passed,
        "outcomes": report.outcomes,
        "distances": report.distances,
        "differences": [asdict(difference) for difference in report.differences],
    }
