"""A report as a short Markdown summary, for a CI job's page."""

import re
from collections.abc import Iterable, Iterator, Sequence

from goldref.judge.verdict import Verdict
from goldref.results.matrix import Cell, matrix
from goldref.results.model import Document, KernelResults, Run
from goldref.results.text import HEADINGS, cells, describe, headline, printable, remarks, some_of, tally, warnings

# GitHub drops a summary of more than 1 MiB, and nobody reads one of a tenth of that.
_MOST_ITEMS = 40
_MOST_CHARACTERS = 2000
#: An underscore inside a word means nothing, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def as_markdown(document: Document) -> str:
    ops, rows = matrix(document)
    blocks = [f"## goldref: {headline(document)}", _list(warnings(document))]
    blocks.append(_table(["backend", *map(_text, ops)], [[_text(x), *map(_cell, row)] for x, row in rows.items()]))
    blocks.append(_list(document.remarks))
    if document.changes is not None:
        changes = _list(map(str, document.changes))
        blocks += ["### Against the baseline", changes or "No change."]
    errors = [(name, text) for run in document.runs for name, text in run.errors.items()]
    blocks += [f"### Error: {_text(name)}\n\n{_fenced(text)}" for name, text in errors[:_MOST_ITEMS]]
    failed = [(run, sheet) for run, sheet in document.sheets() if sheet.failures]
    blocks += [block for run, sheet in failed[:_MOST_ITEMS] for block in _failure(run, sheet)]
    if hidden := len(errors[_MOST_ITEMS:]) + len(failed[_MOST_ITEMS:]):
        blocks.append(f"{hidden} more are in the JSON and HTML reports.")
    blocks += [block for run in document.runs for block in _run(run)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _cell(cell: Cell) -> str:
    if not cell.sheets:
        return "-"
    return f"**{tally(cell.counts)}**" if cell.counts[Verdict.FAIL] else tally(cell.counts)


def _failure(run: Run, sheet: KernelResults) -> Iterator[str]:
    first, *rest = sheet.failures
    yield f"### Failed on {_text(run.label)}: {_text(sheet.title)}"
    yield _list(f"diagnosis, {len(found.case_ids)} failed: {found}" for found in sheet.diagnoses)
    yield _fenced(f"{first.case_id}: {first.message}")
    if rest:
        yield f"Also failed: {_text(some_of([entry.case_id for entry in rest]))}"


def _run(run: Run) -> Iterator[str]:
    yield f"### Run: {_text(run.title)}"
    yield _list(describe(run.backend, run.device))
    yield "<details><summary>Every kernel</summary>"
    yield _table(HEADINGS, [list(map(_text, cells(sheet))) for sheet in run.sheets])
    yield _list(remarks(run))
    yield "</details>"


def _text(text: str) -> str:
    """Anyone's text, to be shown as it is in the middle of a line."""
    return _MARKUP.sub(r"\\\g<0>", _abridged(text).replace("\n", " "))


def _fenced(text: str) -> str:
    text = _abridged(text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _abridged(text: str) -> str:
    text, half = printable(text), _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} [...] {text[-half:]}"


def _list(items: Iterable[str]) -> str:
    lines = [f"- {_text(item)}" for item in items]
    hidden = len(lines) - _MOST_ITEMS
    return "\n".join(lines[:_MOST_ITEMS] + [f"- and {hidden} more"] * (hidden > 0))


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
