"""Judge a kernel on an op's cases, and say what is wrong with it."""

import argparse

from goldref.api import check
from goldref.commands.kernel_arguments import KERNEL_HELP, add_kernel_arguments, declarations, load_kernel
from goldref.commands.output import add_report_argument, add_reproducer_argument, write_reports, write_whole
from goldref.errors import UsageError
from goldref.judge.case import TIERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", help=KERNEL_HELP)
    add_kernel_arguments(parser)
    parser.add_argument("--tier", default="quick", choices=TIERS)
    parser.add_argument("--case", action="append", metavar="GLOB", help="run only the cases that match")
    parser.add_argument("--gradients", action="store_true", help="judge its backward pass too (torch, jax or mlx)")
    add_reproducer_argument(parser)
    add_report_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    kernel = load_kernel(arguments.kernel, arguments)
    selection = {"dtype": arguments.dtype, "seed": arguments.seed, "tier": arguments.tier, "cases": arguments.case}
    report = check(arguments.op, kernel, **selection, gradients=arguments.gradients, **declarations(arguments))
    print(report)
    write_reports(arguments.report, [report])
    if arguments.reproducer and report.failures:
        try:
            write_whole(arguments.reproducer, report.reproducer().encode())
            print(f"\nwrote {arguments.reproducer}")
        except UsageError as error:
            print(f"\nno reproducer: {error}")
    return 0 if report.passed else 1
