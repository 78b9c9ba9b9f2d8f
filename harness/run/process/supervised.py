"""What all kernels in another process share: time limits, and what becomes of a call that is lost."""

import math
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from goldref.judge.executor import Executor, GaveUpError, Request
from goldref.judge.verdict import UnsupportedError
from goldref.ops.call import Outputs
from goldref.ops.case import Case
from goldref.run.process.child import LostError

DEFAULT_TIMEOUT = 300.0
#: How many processes one set of experiments may cost, by the way they end. Each hang costs the whole time limit.
_LIVES = {"crash": 6, "timeout": 2}


class Supervised(Executor):
    """Only time inside the kernel counts, so a slow reference never fails an honest kernel."""

    isolated = True

    def __init__(self, timeout: float) -> None:
        self.limit = timeout or math.inf
        #: Within a case, the seconds that it has left. Within experiments, the lives.
        self._left: float | None = None
        self._lives: Counter[str] | None = None
        #: Calls, as `str` describes them.
        self._answered: set[str] = set()
        self._fatal: set[str] = set()

    @abstractmethod
    def _start(self) -> None:
        """Have a process ready, or raise UsageError."""

    @abstractmethod
    def _exchange(self, request: Request, seconds: float) -> Outputs:
        """As `call`, but it raises LostError."""

    def call(self, request: Request) -> Outputs:
        inputs = str(request.call)
        if self._lives is not None and inputs in self._fatal:
            raise UnsupportedError("such a call has already ended a process")
        self._start()
        start = time.monotonic()
        try:
            outputs = self._exchange(request, self.limit if self._left is None else self._left)
        except LostError as lost:
            if self._lives is None:
                raise lost.failure() from None
            self._fatal.add(inputs)
            self._lives[lost.check] -= 1
            # Leaving out the very failures that are being looked into would make them seem cured.
            if self._lives[lost.check] <= 0 or inputs in self._answered:
                raise GaveUpError(lost.ending) from None
            raise UnsupportedError(lost.ending) from None
        finally:
            self._left = self._left and self._left - (time.monotonic() - start)
        if self._lives is None:
            self._answered.add(inputs)
        return outputs

    @contextmanager
    def on_case(self, case: Case) -> Iterator[None]:
        self._left = self.limit
        try:
            yield
        finally:
            self._left = None

    @contextmanager
    def experimenting(self) -> Iterator[None]:
        self._lives = Counter(_LIVES)
        try:
            yield
        finally:
            self._lives = None
