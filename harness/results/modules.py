"""What an audit found of each module, beside its verdict; and the modules laid out by layer and kind."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

#: The largest numbers of float16 and of FP8's e4m3.
LIMITS = {"float16": 65504.0, "FP8": 448.0}


@dataclass(frozen=True)
class ModuleResult:
    """One module that computed something itself.

    Attributes:
        name: As in `named_modules`.
        kind: Its class.
        judged: How many of its `calls` were judged in full.
        peak, peak_at: The largest finite magnitude that its own ops gave, masks apart, and the line that did.
        stored_peak: The same among those in the model's dtype, which a narrower one would have to hold.
    """

    ROOT: ClassVar[str] = "(model)"

    name: str
    kind: str
    calls: int = 0
    judged: int = 0
    peak: float = 0.0
    peak_at: str = ""
    stored_peak: float = 0.0

    @property
    def label(self) -> str:
        """Its case id."""
        return self.name or self.ROOT

    @property
    def headroom(self) -> dict[str, float]:
        """By format, how many times larger its `stored_peak` could be. Below 1 it overflows."""
        return {name: x / self.stored_peak if self.stored_peak else float("inf") for name, x in LIMITS.items()}

    @property
    def place(self) -> tuple[str, int | None]:
        """Its name with `*` for its layer, which is the first number in it; and that number."""
        parts = self.label.split(".")
        for n, part in enumerate(parts):
            if part.isascii() and part.isdecimal():
                return ".".join([*parts[:n], "*", *("*" if x.isdecimal() else x for x in parts[n + 1 :])]), int(part)
        return self.label, None


def by_place(modules: Iterable[ModuleResult]) -> dict[tuple[str, str], list[ModuleResult]]:
    """Those of one class that stand at one place in every layer, in the order of their first calls."""
    rows: dict[tuple[str, str], list[ModuleResult]] = {}
    for module in modules:
        rows.setdefault((module.place[0], module.kind), []).append(module)
    return {(place if len(alike) > 1 else alike[0].label, kind): alike for (place, kind), alike in rows.items()}


def share_judged(modules: Sequence[ModuleResult]) -> float:
    return sum(x.judged for x in modules) / (sum(x.calls for x in modules) or 1)
