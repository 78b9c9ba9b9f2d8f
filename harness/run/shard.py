"""Dividing a run between machines."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from goldref.errors import UsageError


@dataclass(frozen=True)
class Shard:
    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        index, _, count = text.partition("/")
        if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
            raise UsageError(f"--shard is {text!r}; give I/N with I from 1 to N, such as 2/4")
        return cls(int(index), int(count))

    def holds(self, *names: str) -> bool:
        """By these names alone, so that no other test's coming or going moves one."""
        return int(digest(names), 16) % self.count == self.index - 1


def digest(names: Iterable[str]) -> str:
    return hashlib.sha256(ascii(list(names)).encode()).hexdigest()[:16]
