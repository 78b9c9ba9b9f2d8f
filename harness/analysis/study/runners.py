"""What a study measures: the rounding model, or a real kernel."""

import inspect
from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

import numpy as np

from goldref.analysis.study.model import MatrixUnit
from goldref.conformance.gradients import backward_of, load_gradients
from goldref.judge.call import Call, Outputs
from goldref.judge.op import Conventions
from goldref.judge.subject import Subject
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array, cast, widen
from goldref.registry import load_op

OP, GRADIENTS = load_op("delta_rule"), load_gradients("delta_rule")


class Setting(NamedTuple):
    """How the kernel is run; each field is one of its keywords. None is for a keyword that it lacks."""

    inverse: str | None
    chunk_size: int | None
    precision: str | None


class Run(NamedTuple):
    #: float64, by name: "out", "final_state", then any gradients.
    outputs: dict[str, Array]
    residual: float | None = None


def evaluate(ar: Arithmetic, call: Call, chunk_size: int, conventions: Conventions, *, gradients: bool) -> Run:
    """The reference's chunked form in `ar`."""
    form = f"chunked-{chunk_size}"
    if not gradients:
        return _named(call, OP.reference(ar, call.without(*GRADIENTS.cotangents), conventions, form))
    return _named(call, *GRADIENTS.both_ways(ar, call, conventions, form))


def _named(call: Call, outputs: Outputs, gradients: Outputs = ()) -> Run:
    specs = (*OP.outputs(call), *(GRADIENTS.outputs(call) if gradients else ()))
    return Run({spec.name: widen(x) for spec, x in zip(specs, (*outputs, *gradients), strict=True)})


class Runner(ABC):
    name: str
    conventions: Conventions

    @abstractmethod
    def takes(self, keyword: str) -> bool:
        """Whether it can be given a field of Setting, or a feature of the op."""

    @abstractmethod
    def run(self, call: Call, setting: Setting, *, gradients: bool) -> Run:
        """Raises FailureError or UnsupportedError if a kernel gives no answer."""


class Model(Runner):
    def __init__(self) -> None:
        self.name, self.conventions = "the rounding model", {}

    def takes(self, keyword: str) -> bool:
        return True

    def run(self, call: Call, setting: Setting, *, gradients: bool) -> Run:
        inverse, chunk_size, precision = setting
        assert inverse is not None
        assert chunk_size is not None
        assert precision is not None
        unit = MatrixUnit(precision, inverse)
        outputs = evaluate(unit, call, chunk_size, self.conventions, gradients=gradients).outputs
        dtypes = {spec.name: spec.dtype for op in (OP, GRADIENTS) for spec in op.outputs(call)}
        with np.errstate(all="ignore"):
            return Run({name: widen(cast(x, dtypes[name])) for name, x in outputs.items()}, unit.residual)


class Real(Runner):
    def __init__(self, subject: Subject) -> None:
        self._subject, self.name, self.conventions = subject, subject.name, subject.conventions

    def takes(self, keyword: str) -> bool:
        if keyword in OP.features:
            return self._subject.supports(keyword)
        return keyword in inspect.signature(self._subject.function).parameters

    def run(self, call: Call, setting: Setting, *, gradients: bool) -> Run:
        keywords = {name: value for name, value in setting._asdict().items() if value is not None}
        subject = self._subject.declaring(function=partial(self._subject.function, **keywords))
        ways = [(subject, call.without(*GRADIENTS.cotangents)), *([(backward_of(subject), call)] if gradients else [])]
        return _named(call, *(way.read(given, way.invoke(given)) for way, given in ways))
