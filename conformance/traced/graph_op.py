"""An op whose reference is a graph, wherever that came from."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from goldref.conformance.traced.blocks import Block, split_of
from goldref.conformance.traced.examples import is_floating
from goldref.ops.call import Call, Outputs
from goldref.ops.op import Conventions, Op, OutputSpec
from goldref.ops.split import Cost, Split, Unsplit
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.graph import Graph, OutsideDomainError
from goldref.reference.precision import Precision, Site

#: The form that is the function itself.
AS_WRITTEN = "as-written"


class GraphOp(Op):
    exact_form = AS_WRITTEN

    @abstractmethod
    def traced(self, call: Call, form: str) -> Graph:
        """Of a whole call."""

    def graph(self, call: Call, form: str | None = None) -> Graph:
        return call.graphs[form or AS_WRITTEN] if isinstance(call, Block) else self.traced(call, form or AS_WRITTEN)

    def sites_of(self, call: Call) -> tuple[Site, ...]:
        return tuple({x.name: x for form in reversed(self.forms) for x in self.graph(call, form).sites}.values())

    def split(self, call: Call, conventions: Conventions) -> Split:
        try:
            return split_of(self, call, {form: self.graph(call, form) for form in self.forms})
        except OutsideDomainError:  # The call will be left out.
            return Unsplit(self, call, conventions, Cost(0, 0))

    def has_rare_errors(self, call: Call) -> bool:
        # A saturated softmax hides the rounding of large scores, but for the few draws in which two of them tie.
        return {"matmul", "exp"} <= {node.op for node in self.graph(call).nodes}

    def identity(self, call: Call) -> str:
        return " ".join(
            [*(f"{form} {self.graph(call, form).fingerprint}" for form in self.forms), repr(self.outputs(call))]
        )

    def outputs(self, call: Call) -> tuple[OutputSpec, ...]:
        """The judge measures rows, so a scalar is a row of one."""
        return tuple(x._replace(shape=x.shape or (1,)) for x in self.kernel_outputs(call, {}))

    def from_kernel(self, outputs: Outputs, conventions: Conventions) -> Outputs:
        return tuple(np.atleast_1d(x) for x in outputs)

    def reference(
        self, ar: Arithmetic, call: Call, conventions: Conventions | None = None, form: str | None = None
    ) -> Outputs:
        outputs = self.graph(call, form).run(ar, list(call.tensors.values()), **call.hints)
        return tuple(np.atleast_1d(x if is_floating(x) else x.astype(np.float64)) for x in map(np.asarray, outputs))

    def settled(self, call: Call, outputs: Outputs, precision: Precision) -> Call:
        graph = self.graph(call)
        shaped = [x.reshape(spec.shape) for x, spec in zip(outputs, graph.outputs, strict=True)]
        hints = graph.settle(list(call.tensors.values()), shaped, precision, call.dtype)
        return replace(call, hints=hints) if hints else call
