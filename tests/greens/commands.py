"""Running a command, or a user's own test module, and reading what comes of it."""

import io
import json
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from goldref.cli import main
from tests.runs.commands import PYTEST, run

#: An ordinary matmul case, and two small ones whose M is 2 and 3.
CASES = ["golden-normal", "edge-M2-N15-K64", "edge-M3-N16-K65"]
MATMUL = ["--op=matmul", *(f"--case={name}" for name in CASES)]


class Ending(NamedTuple):
    status: int
    text: str

    @property
    def headline(self):
        return self.text.splitlines()[0]


def command(*arguments):
    """In this process. The text has standard error too."""
    with redirect_stdout(text := io.StringIO()), redirect_stderr(text):
        return Ending(main(list(map(str, arguments))), text.getvalue())


def in_process(*arguments):
    return command(*arguments, "--no-isolation")


def named(function):
    return f"{function.__code__.co_filename}:{function.__name__}"


def written(name, text):
    Path(name).write_text(textwrap.dedent(text))
    return name


def own_tests(text, *flags):
    """In a pytest run of their own."""
    ended = run([*PYTEST, written("test_own.py", "import goldref, toy\n" + textwrap.dedent(text)), "-ra", *flags])
    return Ending(ended.returncode, ended.stdout)


def json_in(name):
    return json.loads(Path(name).read_text())


def results_in(name):
    return [x for run in json_in(name)["runs"] for sheet in run["sheets"] for x in sheet["results"]]


def known_failures(kernel, op="matmul", cases=("*",), **more):
    """The name of a file with one entry."""
    entry = {"kernel": kernel, "op": op, "cases": cases, "reason": "it is being looked into", **more}
    lines = ["version = 1", "[[failure]]", *(f"{key} = {json.dumps(value)}" for key, value in entry.items())]
    return written("known.toml", "\n".join(lines))
