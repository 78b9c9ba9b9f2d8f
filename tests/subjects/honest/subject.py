from collections.abc import Callable
from dataclasses import dataclass

FLOAT32 = ("float32",)
HALVES = ("float16", "bfloat16")


@dataclass(frozen=True)
class Subject:
    """A kernel that is right in each of `dtypes`, under the default precision plus the presets in `precision`."""

    name: str
    op: str
    function: Callable
    framework: str = "numpy"
    dtypes: tuple[str, ...] = FLOAT32 + HALVES
    precision: tuple[str, ...] = ()
    #: Slow to run or to model, so the score gives it fewer seeds.
    costly: bool = False


def subjects_of(op):
    """A maker of subjects whose names begin with `op`."""
    return lambda name, function, **traits: Subject(f"{op}-{name}", op, function, **traits)
