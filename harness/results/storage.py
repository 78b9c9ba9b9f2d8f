"""Reports as JSON."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from goldref.errors import UsageError
from goldref.files import read_versioned, versioned_json
from goldref.results.merge import merge
from goldref.results.model import Document

FORMAT_VERSION = 1


def as_json(document: Document) -> str:
    # For scripts. Reading works these out afresh.
    digest = {"status": document.status, "partial": bool(document.warnings), "counts": document.counts}
    return versioned_json("report", FORMAT_VERSION, digest | asdict(document))


def read_report(path: Path) -> Document:
    document = read_versioned(path, Document, "report", FORMAT_VERSION, writer="--report=FILE.json")
    for run in document.runs:
        if not (run.shards and all(1 <= shard <= run.shard_count for shard in run.shards)):
            raise UsageError(f"{path} is damaged: it claims shards {list(run.shards)} of {run.shard_count}")
    return document


def read_reports(paths: Iterable[Path]) -> Document:
    return merge(run for path in paths for run in read_report(path).runs)
