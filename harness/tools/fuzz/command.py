"""Search for a failure beyond the fixed cases, and shrink it."""

import argparse

from goldref.tools import flags
from goldref.tools.fuzz.engine import fresh_seed, fuzz
from goldref.tools.output import add_outputs, conclude, write_reproducer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_kernel_arguments(parser, "gradients", "diagnosis-seconds", "strict", "known-failures", "report")
    parser.set_defaults(seed=fresh_seed())
    parser.add_argument("--seconds", default=60.0, type=float, help="how long to search (default: 60)")
    parser.add_argument("--cases", type=int, help="stop after this many")
    add_outputs(parser, "reproducer")


def run(arguments: argparse.Namespace) -> int:
    # Before the first call, in case the kernel takes the process down with it.
    print(f"searching with --seed={arguments.seed}", flush=True)
    names = (
        "dtype",
        "seed",
        "seconds",
        "cases",
        "gradients",
        "diagnosis_seconds",
        "strict",
        "known_failures",
        "report",
    )
    given = {name: getattr(arguments, name) for name in names}
    search = fuzz(flags.op(arguments), arguments.kernel, **given, **flags.declarations(arguments))
    status = conclude(arguments, search.source, str(search))
    if search.reproducer and arguments.reproducer:
        write_reproducer(arguments.reproducer, search.reproducer)
    elif search.reproducer:
        print(f"\n{search.reproducer}")
    return status
