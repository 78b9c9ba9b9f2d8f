"""The side that survives: it turns a lost child into one failed case, and starts another."""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, TypeVar, get_type_hints

from goldref.errors import UsageError
from goldref.isolation.child import Child, LostError
from goldref.isolation.station import KernelCase, Plan, Station
from goldref.judge.verdict import Verdict
from goldref.kernels.backend import Device
from goldref.reports.record import Entry
from goldref.reports.storage import rebuild
from goldref.reports.text import printable

DEFAULT_TIMEOUT = 300.0
TIMEOUT_HELP = f"how long a kernel may take over one case; 0 for no limit (default: {DEFAULT_TIMEOUT:g})"
NO_ISOLATION_HELP = "call kernels in this process, for a debugger; a crash or a hang then ends the run"
#: The checks of failures that cost a process, and so are not repeated to find their cause.
LOSSES = ("crash", "timeout", "poison", "error")
REPLACED = "so the process was replaced"

#: The least seconds allowed for loading the kernels, and for goldref's own work between two calls.
_TO_START, _TO_THINK = 120.0, 3600.0
_LONGEST_TIMEOUT = 1e6
#: A kernel with a race fails now and then, but a poisoned process fails every time.
_CANARY_CALLS = 3
_FREE_RESTARTS = 4

Answer = TypeVar("Answer")


def seconds(text: str) -> float:
    """The type of --timeout."""
    if not 0 <= float(text) <= _LONGEST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to {_LONGEST_TIMEOUT:.0f} seconds; 0 means no limit")
    return float(text)


class Supervisor:
    """Makes `station(**keywords)` when it is first needed, and again whenever it is lost."""

    def __init__(self, station: type[Station], keywords: dict[str, Any], *, timeout: float, isolated: bool) -> None:
        self._station, self._keywords, self._timeout, self.isolated = station, keywords, timeout, isolated
        self._child: Child | None = None
        self._local: Station | None = None
        #: By kernel and op: the cheapest case that has passed, and how often it raised before any had.
        self._canaries: dict[tuple[str, str], KernelCase] = {}
        self._blind_exceptions: Counter[tuple[str, str]] = Counter()
        self._is_suspect = False

    def close(self) -> None:
        if self._child and self._child.is_running:
            self._child.dismiss()
        self._child, self._is_suspect = None, False

    def ask(self, method: Callable[..., Answer], fatal: Collection[str] | None = None, **arguments: Any) -> Answer:
        """Call a method of Station. Raises LostError if that ends the child, and UsageError if none will start."""
        if not self.isolated:
            self._local = self._local or self._station(**self._keywords)
            return getattr(self._local, method.__name__)(**arguments)
        question = {"method": method.__name__, "arguments": arguments, "seconds": self._timeout}
        question["fatal"] = None if fatal is None else list(fatal)
        answer = self._running().ask(question, in_call=self._limit(0), outside=self._limit(_TO_THINK))
        return rebuild(get_type_hints(method)["return"], answer)

    def _limit(self, least: float) -> float:
        return max(self._timeout, least) if self._timeout else math.inf

    def _running(self) -> Child:
        if not (self._child and self._child.is_running):
            self._child, self._is_suspect = Child(), False
            name = f"{self._station.__module__}:{self._station.__qualname__}"
            opening = {"path": list(map(str, sys.path)), "station": name, "keywords": self._keywords}
            try:
                self._child.ask(opening, outside=self._limit(_TO_START))
            except (LostError, UsageError) as error:
                self.close()
                raise _cannot_load(error) from error
        return self._child

    def device(self) -> Device:
        try:
            return self.ask(Station.device)
        except LostError as error:
            raise _cannot_load(error) from error

    def plan(self, op: str) -> Plan:
        try:
            return self.ask(Station.plan, op=op)
        except LostError as error:
            raise _cannot_load(error) from error

    def judge(self, test: KernelCase, seed: int) -> Entry:
        entry = self._attempt(test, seed)
        if entry.check in LOSSES and entry.check != "timeout" and self._is_suspect:
            # An earlier failure left the process in doubt, and has had its blame.
            entry = self._attempt(test, seed)
        key = (test.kernel, test.op)
        if entry.verdict is Verdict.PASS:
            self._canaries[key] = min(self._canaries.get(key, test), test, key=lambda x: x.work)
            self._is_suspect = False
        elif entry.verdict is Verdict.FAIL and entry.check not in LOSSES and self.isolated:
            entry = self._after_failure(entry, key, seed)
        return replace(entry, message=printable(entry.message))

    def _attempt(self, test: KernelCase, seed: int) -> Entry:
        try:
            return self.ask(Station.judge, test=test, seed=seed)
        except LostError as lost:
            if lost.check == "error":
                message = f"goldref could not judge this case, so it is no pass\n{lost}"
            elif lost.inputs:
                message = f"{lost}\n  inputs: {lost.inputs}"
            else:
                message = f"{lost}\n  that was between calls of the kernel, so an earlier case may be the cause"
            return Entry(test.case_id, test.kind, test.dtype, Verdict.FAIL, message, lost.check)

    def _after_failure(self, entry: Entry, key: tuple[str, str], seed: int) -> Entry:
        """Replace the child if the failure has ruined it. A new one for every failure would cost seconds each."""
        if canary := self._canaries.get(key):
            for _ in range(_CANARY_CALLS):
                if (again := self._attempt(canary, seed)).verdict is not Verdict.FAIL:
                    return entry
                if again.check in LOSSES:
                    break
            self.close()
            remark = f"after it, {canary.case_id} failed though it had passed, {REPLACED}"
            is_poison = again.check in (*LOSSES, "exception")
            return replace(entry, message=f"{entry.message}\n  {remark}", check="poison" if is_poison else entry.check)
        if entry.check in ("exception", "side-effect"):
            # With no pass to repeat, a poisoned process looks like a kernel that always raises; so restart ever less.
            self._blind_exceptions[key] += 1
            count = self._blind_exceptions[key]
            if count <= _FREE_RESTARTS or count.bit_count() == 1:
                self.close()
            else:
                self._is_suspect = True
        return entry


def _cannot_load(error: Exception) -> UsageError:
    return UsageError(f"cannot load the kernels: {error}" if isinstance(error, LostError) else str(error))
