"""A recorded program, as an op that the judge knows."""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from goldref.conformance.traced.graph_op import AS_WRITTEN, GraphOp
from goldref.judge.frameworks import load_framework
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Sizes
from goldref.ops.op import Conventions, OutputSpec
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import FLOAT_FORMATS, Array
from goldref.reference.graph import Graph, NotModelledError, Spec
from goldref.reference.graph.tracing import trace
from goldref.tools.audit.observation import Program
from goldref.tools.audit.programs import Playing

_KEPT_GRAPHS = 512
#: An exact value this near the largest of its format may be rounded past it.
_NEARLY = 0.98


class _NoSizes(NamedTuple):
    """Its shapes are those that the run had, and cannot vary."""

    @property
    def valid(self) -> bool:
        return True

    @property
    def work(self) -> int:
        return 0


class _Traced:
    """A program and its inputs, equal to any other that has the same graph."""

    def __init__(self, program: Program, inputs: Sequence[Array]) -> None:
        self.program, self.static = program, {n: np.array(inputs[n]) for n in program.static}
        self.specs = {f"input{n}": Spec.of(x) for n, x in enumerate(inputs)}
        self._key = repr((program, self.specs, [x.tobytes() for x in self.static.values()]))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Traced) and self._key == other._key


@lru_cache(_KEPT_GRAPHS)
def graph_of(traced: _Traced) -> Graph | NotModelledError:
    static = {n: load_framework("torch").put(x) for n, x in traced.static.items()}

    def played(*inputs: object) -> object:
        return Playing(traced.program, [static.get(n, x) for n, x in enumerate(inputs)]).outputs()

    try:
        with warnings.catch_warnings(action="ignore"):
            return trace(played, traced.specs, {}, "torch")
    except (AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
        return NotModelledError(str(error).partition("\n")[0])


class RecordedOp(GraphOp):
    forms = (AS_WRITTEN,)
    case_groups = ()

    def __init__(self, program: Program, inputs: Sequence[Array], names: Sequence[str], excused: Sequence[int]) -> None:
        """Raises NotModelledError. An overflow with an `excused` sign is right where the exact value is as large."""
        found = graph_of(_Traced(program, inputs))
        if isinstance(found, NotModelledError):
            raise NotModelledError(str(found))
        self.name, self.whole, self._names, self._excused = "audit", found, names, excused
        self.arrays, self.sites = tuple(x.params["name"] for x in found.inputs), found.sites

    def traced(self, call: Call, form: str) -> Graph:
        return self.whole

    def kernel_outputs(self, call: Call, conventions: Conventions) -> tuple[OutputSpec, ...]:
        specs = self.graph(call).outputs
        names = self._names or [f"out{n}" if len(specs) > 1 else "out" for n in range(len(specs))]
        return tuple(OutputSpec(name, *spec) for name, spec in zip(names, specs, strict=True))

    @property
    def usual_sizes(self) -> Sizes:
        return _NoSizes()

    def sizes_of(self, call: Call) -> Sizes:
        return self.usual_sizes

    def may_return(self, call: Call, spec: OutputSpec, dtype: str) -> bool:
        return True

    def outlives_overflow(self, call: Call, ceiling: float = np.inf) -> bool:
        """These are a model's real inputs, so an overflow that does harm is a failure."""
        return True

    def interpret(self, call: Call, outputs: Outputs, conventions: Conventions) -> tuple[Call, Outputs]:
        limits = [_NEARLY * FLOAT_FORMATS.get(x.dtype, FLOAT_FORMATS["float32"]).largest for x in self.outputs(call)]
        beyond = [[sign * x >= limit for sign in self._excused] for x, limit in zip(outputs, limits, strict=True)]
        if not any(x.any() for signs in beyond for x in signs):
            return call, outputs
        found = list(outputs)
        for n, exact in enumerate(self.reference(Arithmetic(), call)):
            for sign, is_beyond in zip(self._excused, beyond[n], strict=True):
                found[n] = np.where(is_beyond & (sign * exact >= limits[n]), exact, found[n])
        return call, tuple(found)
