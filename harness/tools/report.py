"""Merge JSON reports, compare them with a baseline, and write them in other formats.

Shards of one run become that run again; other runs are set side by side. The exit status is 1 if a case failed, if a
kernel has no pass, or if a run is partial or lacks a shard. With --gate, only what is worse than in the baseline fails.
"""

import argparse
from pathlib import Path

from goldref.errors import UsageError
from goldref.results.baseline import against
from goldref.results.formats import destination, write_document
from goldref.results.storage import read_reports
from goldref.results.text import as_text
from goldref.tools import flags
from goldref.tools.output import conclude


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="written by --report=FILE.json")
    flags.add_flags(parser, "baseline", "gate", "report")


def run(arguments: argparse.Namespace) -> int:
    if arguments.gate and not arguments.baseline:
        raise UsageError("--gate needs --baseline")
    baseline = read_reports(map(Path, arguments.baseline)) if arguments.baseline else None
    document = against(read_reports(arguments.files), baseline, gate=arguments.gate)
    write_document(document, map(destination, arguments.report or ()))
    return conclude(arguments, document, as_text(document))
