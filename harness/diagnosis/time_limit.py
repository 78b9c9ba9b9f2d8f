"""The time that a diagnosis may take."""

import math
import time
from contextlib import AbstractContextManager

from goldref.judge.executor import Executor, Request
from goldref.ops.call import Outputs
from goldref.ops.case import Case

#: For one kernel in one dtype. Several times what a NumPy kernel needs, so that results seldom depend on the machine.
DEFAULT_SECONDS = 120.0


class OutOfTimeError(Exception):
    """Ends the experiments. What they have confirmed so far stands."""


class TimeLimit:
    """So many `seconds` from now; 0 for no limit."""

    def __init__(self, seconds: float = 0.0) -> None:
        self.seconds, self._end = seconds, time.monotonic() + (seconds or math.inf)
        self.ran_out = False

    def check(self) -> None:
        if time.monotonic() > self._end:
            self.ran_out = True
            raise OutOfTimeError


class Timed(Executor):
    """Another executor, which starts no call, and allows no draw, once the time is up."""

    def __init__(self, inner: Executor, limit: TimeLimit) -> None:
        self._inner, self._limit = inner, limit
        self.interface, self.isolated, self.is_live = inner.interface, inner.isolated, inner.is_live

    def call(self, request: Request) -> Outputs:
        self.check_time()
        return self._inner.call(request)

    def check_time(self) -> None:
        self._limit.check()

    def reread(self) -> Outputs | None:
        return self._inner.reread()

    def on_case(self, case: Case) -> AbstractContextManager[None]:  # type: ignore[override]
        return self._inner.on_case(case)
