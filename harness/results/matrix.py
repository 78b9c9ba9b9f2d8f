"""The backend by op matrix."""

from collections import Counter, defaultdict
from typing import NamedTuple

from goldref.ops.registry import OPS
from goldref.results.model import Document, KernelResults


class Cell(NamedTuple):
    """All the kernels and dtypes of one op on one backend."""

    sheets: list[KernelResults]

    @property
    def counts(self) -> Counter[str]:
        return sum((sheet.counts for sheet in self.sheets), Counter())

    @property
    def worst_ratio(self) -> float | None:
        """Known failures and advisories aside, which would hide how near the rest are to their limits."""
        entries = (entry for sheet in self.sheets for entry in sheet.results if not (entry.known or entry.advisory))
        return max((entry.ratio for entry in entries if entry.ratio is not None), default=None)


def op_order(op: str) -> tuple[int, str]:
    """A report from a later goldref may hold an op that this one lacks."""
    return (OPS.index(op) if op in OPS else len(OPS), op)


def matrix(document: Document) -> tuple[list[str], dict[str, list[Cell]]]:
    """The ops, and by backend a cell for each of them."""
    sheets = defaultdict(list)
    for run, sheet in document.sheets():
        sheets[run.label, sheet.op].append(sheet)
    ops = sorted({op for _, op in sheets}, key=op_order)
    return ops, {run.label: [Cell(sheets[run.label, op]) for op in ops] for run in document.runs}
