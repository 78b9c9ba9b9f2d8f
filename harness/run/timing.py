"""Timing calls that may return before the device has finished."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

ROUNDS = 7
# A round makes enough calls to hide the cost of synchronising, but few enough that their outputs fit in memory.
_ROUND_SECONDS = 0.02
_MOST_CALLS = 32


class Job(NamedTuple):
    """A call whose arguments are on the device, and the way to wait for a list of its results."""

    call: Callable[[], Any]
    wait: Callable[[list[Any]], None]

    def seconds_per_call(self, calls: int) -> float:
        start = perf_counter()
        # Every result is kept, since a lazy framework would never compute one that is dropped.
        self.wait([self.call() for _ in range(calls)])
        return (perf_counter() - start) / calls

    def warm_up(self) -> int:
        """Run until it has compiled and its allocator has grown, and return the calls that make a round."""
        self.seconds_per_call(1)
        calls = math.ceil(_ROUND_SECONDS / max(self.seconds_per_call(1), _ROUND_SECONDS / _MOST_CALLS))
        self.seconds_per_call(calls)
        return calls


def time_in_turns(jobs: Sequence[Job]) -> list[tuple[float, ...]]:
    """For each job, the seconds of a call in each round. They take turns, so a drifting clock speed slows all alike."""
    counts = [job.warm_up() for job in jobs]
    rounds = [[job.seconds_per_call(calls) for job, calls in zip(jobs, counts, strict=True)] for _ in range(ROUNDS)]
    return list(zip(*rounds, strict=True))
