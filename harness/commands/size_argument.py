"""--size NAME=N, which may be repeated."""

import argparse


def add_size_argument(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--size", action="append", type=_size, default=[], metavar="NAME=N", help=help)


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.partition("=")
    if not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a name and a whole number, such as H=2048")
    return name, int(size)
