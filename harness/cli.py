"""The `goldref` command. Each subcommand is a module of `goldref.commands` with `add_arguments` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from goldref.errors import UsageError
from goldref.golden.store import GoldenError
from goldref.kernels.backend import BackendUnavailableError

COMMANDS = (
    "check",
    "diff",
    "survey",
    "cases",
    "fuzz",
    "report",
    "probe",
    "range",
    "bench",
    "study",
    "export",
    "judge",
)

_COULD_NOT_RUN = 2
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="goldref",
        description="Is this kernel numerically right, and if not, what is wrong with it?",
        epilog="Exit status: 0 if all is well, 1 if a kernel failed, 2 if the command could not run.",
    )
    parser.add_argument("--version", action="version", version=f"goldref {version('goldref')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        command = import_module(f"goldref.commands.{name}")
        summary = (command.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=command.__doc__, allow_abbrev=False)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments)
    except (UsageError, BackendUnavailableError, GoldenError) as error:
        print(f"goldref: {error}", file=sys.stderr)
        return _COULD_NOT_RUN
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _COULD_NOT_RUN
    except KeyboardInterrupt:
        return _INTERRUPTED
