"""Search for a failure beyond the fixed cases, and shrink it."""

import argparse

from goldref.analysis.fuzz import fresh_seed, fuzz
from goldref.commands.kernel_arguments import KERNEL_HELP, add_kernel_arguments, declarations, load_kernel
from goldref.commands.output import add_reproducer_argument, write_whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", help=KERNEL_HELP)
    add_kernel_arguments(parser, seed=None)
    parser.add_argument("--seconds", default=60.0, type=float, help="how long to search (default: 60)")
    parser.add_argument("--cases", type=int, help="stop after this many")
    add_reproducer_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    kernel = load_kernel(arguments.kernel, arguments)
    seed = fresh_seed() if arguments.seed is None else arguments.seed
    # Before the first call, in case the kernel takes the process down with it.
    print(f"searching with --seed={seed}", flush=True)
    limits = {"seconds": arguments.seconds, "cases": arguments.cases}
    search = fuzz(arguments.op, kernel, dtype=arguments.dtype, seed=seed, **limits, **declarations(arguments))
    print(search)
    if search.reproducer and arguments.reproducer:
        write_whole(arguments.reproducer, search.reproducer.encode())
        print(f"wrote {arguments.reproducer}")
    elif search.reproducer:
        print(f"\n{search.reproducer}")
    return 0 if search.passed else 1
