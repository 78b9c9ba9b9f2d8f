"""Ties that a twin's Python code acts on, as a loop over experts does.

A program has the rows that the twin's run gave each expert as constants, so the judge cannot try the other valid
choices. A token with such a tie may differ, and no other may.
"""

import numpy as np

from goldref.judge.constants import MARGIN
from goldref.judge.expectation import expect
from goldref.judge.subject import Subject
from goldref.ops.call import Call, Outputs
from goldref.reference.formats import FLOAT_FORMATS, Format, widen
from goldref.tools.audit.memory import Ran

_BEST = ("aten.argmax.default", "aten.argmin.default", "aten.max.dim", "aten.min.dim")
_SORTS = ("aten.sort.default", "aten.sort.stable")
_TOP = "aten.topk.default"


def tied_rows(ran: Ran, held_in: Format) -> int:
    """In how many rows this op's choice could fall the other way, for keys that were rounded to that format."""
    given = ran.arguments
    if ran.op not in (*_BEST, *_SORTS, _TOP) or given["self"].dtype not in FLOAT_FORMATS:
        return 0
    axis = given.get("dim", None if ran.op in _BEST else -1)
    keys = np.atleast_1d(widen(given["self"].array))
    keys = np.sort(keys.ravel() if axis is None else np.moveaxis(keys, axis, -1))
    keys = keys[..., ::-1] if given.get("largest", "min" not in ran.op) else keys
    if ran.op not in _SORTS:
        keys = keys[..., given.get("k", 1) - 1 :][..., :2]
    with np.errstate(invalid="ignore"):
        is_near = np.abs(np.diff(keys)) <= 2 * MARGIN * held_in.spacing(keys[..., 1:])
    return int((is_near & np.isfinite(keys[..., 1:])).any(axis=-1).sum())


def rows_over(subject: Subject, call: Call, outputs: Outputs) -> int:
    """In the output that has most."""
    comparisons = expect(subject, call).compare(tuple(map(widen, outputs)))
    return max(int(np.sum(x.errors.rows > x.budget.rows)) for x in comparisons)
