"""What an op offers for timing: a call of a realistic size, and a part of it that is cheap enough to judge."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from goldref.ops.call import Call, Outputs
from goldref.ops.case import Case

#: "small" suits a CPU, and "large" an accelerator.
SIZES = ("small", "large")


@dataclass(frozen=True)
class Benchmark:
    """The cases to time, and the sample of them to judge.

    Attributes:
        sampled_arrays: An index into each array that the sample cuts down, such as some rows or one head.
        sampled_outputs: For each output, the index of what the op gives for those arrays.
    """

    small: Case
    large: Case
    sampled_arrays: Mapping[str, Any]
    sampled_outputs: tuple[Any, ...]

    def case(self, size: str) -> Case:
        return {"small": self.small, "large": self.large}[size]

    def sample_call(self, call: Call) -> Call:
        return replace(call, arrays={name: x[self.sampled_arrays.get(name, ...)] for name, x in call.arrays.items()})

    def sample_outputs(self, outputs: Outputs) -> Outputs:
        return tuple(x[index] for x, index in zip(outputs, self.sampled_outputs, strict=True))
