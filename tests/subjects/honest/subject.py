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

    @property
    def costly(self):
        """Whether it compiles at every shape or needs budgets of its own, so that CI gives it fewer seeds."""
        return self.framework == "jax" or bool(self.precision) or "float32" not in self.dtypes


def subjects_of(op):
    """A maker of subjects whose names begin with `op`."""
    return lambda name, function, **traits: Subject(f"{op}-{name}", op, function, **traits)
