"""Merge JSON reports, compare them with a baseline, and write them in other formats.

Shards of one run become that run again; other runs are set side by side. The exit status is 1 if a case failed, if
nothing passed, or if a run is partial or lacks a shard.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from goldref.commands.output import add_report_argument
from goldref.reports.baseline import compare
from goldref.reports.formats import write_document
from goldref.reports.merge import merge
from goldref.reports.record import Document
from goldref.reports.storage import read_report
from goldref.reports.text import as_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="written by --report=FILE.json")
    parser.add_argument(
        "--baseline", action="append", type=Path, metavar="FILE", help="an earlier report; repeat it for each shard"
    )
    add_report_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    document = _merged(arguments.files)
    if arguments.baseline:
        document = replace(document, changes=compare(document, _merged(arguments.baseline)))
    write_document(document, arguments.report)
    print(as_text(document), *(f"wrote {path}" for path in arguments.report), sep="\n")
    return 0 if document.status == "passed" else 1


def _merged(paths: Sequence[Path]) -> Document:
    return merge(run for path in paths for run in read_report(path).runs)
