"""Finding the edge between a value at which something holds and one at which it does not."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def _halfway(a: Any, b: Any) -> Any:
    return (a + b) // 2 if abs(a - b) > 1 else None


def bisect(
    holds: Callable[[T], bool | None], yes: T, no: T, between: Callable[[T, T], T | None] = _halfway
) -> tuple[T, T]:
    """Move `yes` and `no`, which are not tried, together until nothing is `between` them or `holds` cannot tell."""
    while (middle := between(yes, no)) is not None and (held := holds(middle)) is not None:
        yes, no = (middle, no) if held else (yes, middle)
    return yes, no
