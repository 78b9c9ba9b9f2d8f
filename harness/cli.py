"""The `goldref` command. Each subcommand is a module of `goldref.tools` with `add_arguments` and `run`."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from io import TextIOWrapper

from goldref.run.worker import REFUSALS
from goldref.terminal import stopping_at_sigterm
from goldref.tools.output import retire_earlier_outputs

#: By command, its module in `goldref.tools`.
COMMANDS = {name: name for name in ("check", "cases", "report", "export", "judge", "hardware")}
COMMANDS |= {
    name: f"{name}.command" for name in ("audit", "diff", "survey", "fuzz", "probe", "range", "bench", "study")
}

_COULD_NOT_RUN = 2
#: A shell's status for a process that a signal ended is this plus the signal's number.
_SIGNALLED = 128


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="goldref",
        description="Is this kernel numerically right, and if not, what is wrong with it?",
        epilog="Exit status: 0 if all is well, 1 if a kernel failed, 2 if the command could not run.",
    )
    parser.add_argument("--version", action="version", version=f"goldref {version('goldref')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = import_module(f"goldref.tools.{module}")
        summary = (command.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=command.__doc__, allow_abbrev=False)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run, command=name)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, TextIOWrapper):  # Users' text, and a table's rule, may not fit the locale's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stopping_at_sigterm():
            retire_earlier_outputs(arguments)
            return arguments.run(arguments)
    except REFUSALS as error:
        print(f"goldref: {error}", file=sys.stderr)
        return _COULD_NOT_RUN
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _COULD_NOT_RUN
    except KeyboardInterrupt as interrupt:
        return _SIGNALLED + (signal.SIGTERM if signal.SIGTERM in interrupt.args else signal.SIGINT)
