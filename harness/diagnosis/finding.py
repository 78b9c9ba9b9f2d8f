"""One cause of a kernel's failures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnosis:
    """A cause, confirmed by further calls to the kernel.

    Attributes:
        kind: "precision", "range", "convention", "ignored-option", "shape", "layout", "state", "side-effect",
            "nondeterminism", "mask-sentinel", "routing", "gradient", "interface" or "unknown".
        text: What is wrong, in a sentence or two.
        case_ids: The failures that are put down to it.
    """

    kind: str
    text: str
    case_ids: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}"
