"""What a study measures: the rounding model, or a real kernel."""

from typing import NamedTuple

import numpy as np

from goldref.judge.subject import Subject
from goldref.ops.call import Call, Outputs
from goldref.ops.op import Conventions
from goldref.ops.registry import load_gradients, load_op
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array, cast, widen
from goldref.reference.matrix_unit import MatrixUnit

OP, GRADIENTS = load_op("delta_rule"), load_gradients("delta_rule")

#: float64, by name: "out", "final_state", then any gradients.
Named = dict[str, Array]


class Setting(NamedTuple):
    """How the kernel is run; each field is one of its keywords. None is for a keyword that is not passed."""

    inverse: str | None
    chunk_size: int | None
    precision: str | None
    storage: str | None


def evaluate(ar: Arithmetic, call: Call, chunk_size: int, conventions: Conventions, *, gradients: bool) -> Named:
    """The reference's chunked form in `ar`."""
    form = f"chunked-{chunk_size}"
    if not gradients:
        return _named(call, OP.reference(ar, call.without(*GRADIENTS.cotangents), conventions, form))
    return _named(call, *GRADIENTS.both_ways(ar, call, conventions, form))


def _named(call: Call, outputs: Outputs, gradients: Outputs = ()) -> Named:
    specs = (*OP.outputs(call), *(GRADIENTS.outputs(call) if gradients else ()))
    return {spec.name: widen(x) for spec, x in zip(specs, (*outputs, *gradients), strict=True)}


class Studied:
    """A real kernel, or without one the rounding model."""

    def __init__(self, subject: Subject | None) -> None:
        self.subject = subject
        self.name, self.conventions = (subject.name, subject.conventions) if subject else ("the rounding model", {})

    def takes(self, keyword: str) -> bool:
        """Whether it can be given a field of Setting, or a feature of the op."""
        if self.subject is None:
            return True
        if keyword in OP.features:
            return self.subject.supports(keyword)
        return keyword in self.subject.executor.interface.own_keywords

    def run(self, call: Call, setting: Setting, *, gradients: bool) -> tuple[Named, float | None]:
        """The outputs and the model's residual. A kernel with no answer raises FailureError or UnsupportedError."""
        keywords = {name: value for name, value in setting._asdict().items() if value is not None}
        if self.subject is None:
            return _run_model(call, gradients=gradients, **keywords)
        outputs = self.subject.run(call.without(*GRADIENTS.cotangents).with_(**keywords))
        return _named(call, outputs, self.subject.backward.run(call.with_(**keywords)) if gradients else ()), None


def _run_model(call: Call, *, gradients: bool, chunk_size: int, **rounding: str) -> tuple[Named, float]:
    unit = MatrixUnit(**rounding)
    outputs = evaluate(unit, call, chunk_size, {}, gradients=gradients)
    dtypes = {spec.name: spec.dtype for op in (OP, GRADIENTS) for spec in op.outputs(call)}
    with np.errstate(all="ignore"):
        return {name: widen(cast(x, dtypes[name])) for name, x in outputs.items()}, unit.residual
