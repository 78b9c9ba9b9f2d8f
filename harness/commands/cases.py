"""List an op's cases."""

import argparse

from goldref.judge.case import TIERS
from goldref.registry import OPS, load_op
from goldref.terminal import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", choices=OPS)
    parser.add_argument("--tier", default="quick", choices=TIERS)


def run(arguments: argparse.Namespace) -> int:
    rows = [(case.name, case.kind, " ".join(case.dtypes)) for case in load_op(arguments.op).cases(arguments.tier)]
    print(table(("case", "hunts", "dtypes"), rows, labels=3))
    return 0
