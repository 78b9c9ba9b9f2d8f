"""How many bits does a kernel really keep?"""

from dataclasses import dataclass
from typing import Unpack

import numpy as np

from goldref.declare import Declarations, KernelLike, declare
from goldref.diagnosis.bits import Accumulator, Operand, measure_accumulator, measure_operand
from goldref.diagnosis.inquiry import Inquiry
from goldref.errors import UsageError, require_choice
from goldref.reference.formats import DTYPES
from goldref.terminal import table, with_progress


@dataclass(frozen=True)
class Probe:
    """What a kernel keeps of each argument that can be passed through it, and of its running sums."""

    op: str
    kernel: str
    dtype: str
    operands: dict[str, Operand]
    accumulator: Accumulator | None

    def __str__(self) -> str:
        rows = [
            (name, x, x.rounding or "-", "flushed" if x.flushes_subnormals else "kept", ", ".join(x.regardless) or "-")
            for name, x in self.operands.items()
        ]
        headings = ("argument", "keeps", "rounding", "subnormals", "regardless of")
        lines = [f"{self.op} {self.kernel} in {self.dtype}", table(headings, rows, labels=len(headings))]
        return "\n".join([*lines, f"accumulator: {self.accumulator or 'not measured'}"])


def probe(op: str, kernel: KernelLike, *, dtype: str = "float32", **declarations: Unpack[Declarations]) -> Probe:
    """Measure significand bits, rounding, range and subnormals from calls alone, and find what switches them.

    Raises:
        UsageError: If no number can be passed through this op, or the kernel returns none unchanged.
    """
    subject = declare(op, kernel, **declarations)
    require_choice("dtype", dtype, DTYPES)
    mend = "`goldref check` finds its precision by fitting a model, and says what else is wrong."
    if not subject.op.channels:
        raise UsageError(f"{op} passes no number through unchanged, so it cannot be probed. {mend}")
    inquiry = Inquiry(subject, dtype, seed=0)
    operands, sums = {}, []
    with np.errstate(all="ignore"):
        for channel in with_progress(subject.op.channels, "probing"):
            if operand := measure_operand(inquiry, channel):
                operands[channel.name] = operand
            if accumulator := measure_accumulator(inquiry, channel):
                sums.append(accumulator)
    if not operands:
        raise UsageError(f"{subject.name} does not return even a number of 3 bits unchanged in {dtype}. {mend}")
    return Probe(op, subject.name, dtype, operands, min(sums, key=lambda x: x.bits or np.inf, default=None))
