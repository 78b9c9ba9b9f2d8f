"""The outcome of one case."""

from dataclasses import dataclass, field
from enum import StrEnum

from goldref.judge.call import Call


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    #: The comparison would have accepted zeros too, or an honest kernel could not do better.
    INCONCLUSIVE = "inconclusive"
    #: The kernel lacks a feature that the case needs.
    UNSUPPORTED = "unsupported"


class UnsupportedError(Exception):
    """Ends a case that the kernel does not claim to handle."""


class FailureError(Exception):
    """Ends a case that the kernel got wrong.

    Attributes:
        check: What it failed: "exception", "type", "shape", "dtype", "side-effect", "finite", "nmse", "worst-row",
            "bias", "exact", "relation" or "repeatable".
        call: The call whose result was wrong.
    """

    def __init__(self, check: str, message: str, call: Call) -> None:
        super().__init__(message)
        self.check, self.call = check, call


@dataclass(frozen=True)
class Result:
    """What one case found.

    Attributes:
        check: For a failure, the first check that it failed.
        ratio: The worst error over its limit, so above 1 fails; None if no budget was used.
        nmse: The worst normalised mean squared error, or None likewise.
        notes: Findings that are no failure, such as bits that drift from call to call.
        advisory: For a failure that needs inputs which no model has, what those are. It does not fail the run.
    """

    case_id: str
    kind: str
    dtype: str
    verdict: Verdict
    message: str = ""
    check: str | None = None
    ratio: float | None = None
    nmse: float | None = None
    notes: tuple[str, ...] = field(default=())
    advisory: str | None = None
