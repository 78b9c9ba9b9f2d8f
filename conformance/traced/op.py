"""An op whose reference is a traced function."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from goldref.conformance.traced import cases
from goldref.conformance.traced.examples import is_floating
from goldref.conformance.traced.families import Inputs, OwnFamily
from goldref.conformance.traced.function import Reference
from goldref.conformance.traced.graph_op import AS_WRITTEN, GraphOp
from goldref.conformance.traced.inference import with_inferred_domains
from goldref.conformance.traced.sizing import Sizing
from goldref.judge.tiling import Tiling
from goldref.ops.call import Call
from goldref.ops.case import Case, Sizes
from goldref.ops.factors import Factors
from goldref.ops.modules import is_module
from goldref.ops.op import Conventions, OutputSpec, Plain
from goldref.ops.scale_axis import ScaleAxis, scaling
from goldref.ops.signature import Signature
from goldref.reference.arithmetic import Arithmetic, OverflowingArithmetic
from goldref.reference.formats import DTYPES, FLOAT32, Array
from goldref.reference.graph import Graph, OutsideDomainError
from goldref.reference.precision import Site

if TYPE_CHECKING:
    from goldref.ops.gradients import Gradients


@dataclass(frozen=True, eq=False)
class Definition:
    """All that `goldref.op` was told, checked.

    Attributes:
        references: By form.
        dtype: One in which the function is known to work.
        usual: The values of the options that every call must have.
        values: By option, those to try beside its usual one.
    """

    signature: Signature
    references: Mapping[str, Reference]
    inputs: Inputs
    sizing: Sizing
    dtype: str
    usual: Mapping[str, Any]
    values: Mapping[str, Sequence[Any]]
    output_names: tuple[str, ...]
    families: Mapping[str, OwnFamily]
    aimed: Callable[["cases.Aimer"], Iterable[Case]] | None

    @cached_property
    def ordinary(self) -> Case:
        """The case that all others are changes of."""
        case = Case(self.signature.name, "ordinary", "ordinary", self.inputs, self.sizing.plain, self.usual)
        return replace(case, family=with_inferred_domains(case, self.references[AS_WRITTEN], self.dtype))


class TracedOp(GraphOp):
    def __init__(self, definition: Definition) -> None:
        self.definition, self._reference = definition, definition.references[AS_WRITTEN]
        signature, arguments = definition.signature, definition.inputs.arguments
        self.name, self.framework, self.forms = signature.name, self._reference.framework, tuple(definition.references)
        self.function = self._reference.function
        self.arrays, self.required = definition.inputs.always, tuple(definition.usual)
        self.features, self.extensions = signature.features, signature.extensions
        self.plain_options = {name: Plain(str) for name in (*self.required, *self.features) if name not in arguments}
        self.takes_none = tuple(x for x in self.plain_options if x in self.required or self.features[x] is not None)
        self.case_groups = (lambda: cases.aimed(definition),)

    def __repr__(self) -> str:
        return f"<goldref.op {self.signature}>"

    @property
    def signature(self) -> Signature:
        return self.definition.signature

    @cached_property
    def factors(self) -> Factors:  # type: ignore[override]
        return cases.factors(self.definition)

    @property
    def usual_sizes(self) -> Sizes:
        return self.definition.sizing.plain

    @property
    def scale_axes(self) -> tuple[ScaleAxis, ...]:
        plain = self.definition.ordinary
        names = [name for name in self.definition.inputs.varied if name in self.arrays]
        each = [scaling(replace(plain, name=name), name) for name in names]
        return (*each, *[scaling(replace(plain, name="all-arrays"), *names)] * (len(names) > 1))

    @cached_property
    def sites(self) -> tuple[Site, ...]:  # type: ignore[override]
        """By name, those of every dtype and option. Their formats are in `sites_of`."""
        found: dict[str, Site] = {}
        for site in (site for graph in self._graphs(*DTYPES) for site in graph.sites):
            found.setdefault(site.name, site)
        return tuple(found.values())

    def traced(self, call: Call, form: str) -> Graph:
        return self.definition.references[form].graph(call)

    def refresh(self) -> None:
        if is_module(self.function):  # Its parameters are constants of its graphs.
            self._reference.forget()

    @property
    def has_gradients(self) -> bool:
        return True

    @cached_property
    def gradients(self) -> "Gradients":
        return import_module("goldref.conformance.traced.gradients").TracedGradients(self.definition)

    def kernel_outputs(self, call: Call, conventions: Conventions) -> tuple[OutputSpec, ...]:
        specs, named = self.graph(call).outputs, self.definition.output_names
        names = [*named, *(f"out{n}" if len(specs) > 1 else "out" for n in range(len(named), len(specs)))]
        dtypes = (call.dtype if x.dtype == "float64" else x.dtype for x in specs)
        return tuple(map(OutputSpec, names, (x.shape for x in specs), dtypes))

    def may_return(self, call: Call, spec: OutputSpec, dtype: str) -> bool:
        """Frameworks differ in their integers, and NumPy widens some results that no kernel is asked to."""
        if np.dtype(spec.dtype).kind in "iu" and np.dtype(spec.dtype).itemsize >= 4:
            return dtype in ("int32", "int64", "uint32", "uint64")
        with suppress(OutsideDomainError):
            return (
                not self.is_backward
                and self._reference.eager(call).dtypes[self.kernel_outputs(call, {}).index(spec)] == dtype
            )
        return False

    def outside_domain(self, call: Call) -> str:
        try:
            for form in self.forms:
                self.graph(call, form)
            has_indices = any(x.dtype.kind in "iu" for x in call.tensors.values())
            if (self.definition.inputs.shapes.sizes and has_indices) or self.graph(call).makes_integers:
                for part in Tiling(self, call, {}).sample_calls():
                    self.reference(Arithmetic(), part)  # An index may be out of range, or a NaN become an integer.
        except OutsideDomainError as error:
            return _left_out(error)
        shapes = [x.shape for x in self.graph(call).outputs]
        if sum(map(len, shapes)) < self._least_rank and any(1 in x.shape for x in call.tensors.values()):
            return "left out, since the reference drops an axis of length 1"
        return "" if all(map(all, shapes)) else "left out, since an output is empty"

    @cached_property
    def _least_rank(self) -> int:
        return min(
            (sum(len(x.shape) for x in graph.outputs) for graph in self._graphs(self.definition.dtype)), default=0
        )

    def _graphs(self, *dtypes: str) -> Iterator[Graph]:
        """At the usual sizes, for each option and form."""
        every = product((self.definition.ordinary, *cases.each_option(self.definition)), dtypes, self.forms)
        for case, dtype, form in every:
            with suppress(OutsideDomainError):
                yield self.definition.references[form].graph(case.build(dtype, 0))

    def rejection(self, call: Call) -> str:
        try:
            self._reference.eager(call)
        except OutsideDomainError as error:
            return _left_out(error)
        return ""

    def outlives_overflow(self, call: Call, ceiling: float = np.inf) -> bool:
        def is_as_good(exact: Array, overflowed: Array) -> bool:
            harm, size = (np.abs(x).max(axis=-1) for x in (overflowed - exact, exact))
            return bool((np.isfinite(size) & (harm <= size * 2.0**-FLOAT32.bits)).all())

        with np.errstate(all="ignore"):
            both = (self.reference(ar, call) for ar in (Arithmetic(), OverflowingArithmetic(call.dtype, ceiling)))
            return all(map(is_as_good, *both))

    def masks(self, call: Call) -> Collection[str]:
        return [name for name, x in call.tensors.items() if x.size and x.max() <= 0]

    def may_change(self, call: Call) -> tuple[str, ...]:
        with suppress(OutsideDomainError):
            return self._reference.eager(call).changed
        return ()

    def sizes_of(self, call: Call) -> Sizes:
        inputs, plain = self.definition.inputs, self.definition.sizing.plain
        shapes = {name: x.shape for name, x in call.tensors.items() if name in inputs.arguments}
        return plain._replace(**inputs.shapes.sizes_of(shapes)) if plain._fields else plain

    def validate(self, call: Call) -> None:
        for name in (name for name, x in call.scalars.items() if getattr(x, "ndim", 0)):
            raise ValueError(f"{name} is an array, but the op was made without a shape or an example for it")
        self.sizes_of(call)
        self.outputs(call)

    def dtype_of(self, arrays: Mapping[str, Array]) -> str:
        floats = [x.dtype.name for x in arrays.values() if is_floating(x)] or [self.definition.dtype]
        return next((dtype for dtype in floats if dtype != "float32"), "float32")

    def dtypes_of(self, name: str, call: Call) -> tuple[str, ...]:
        """The function decides what it takes."""
        return (call.dtype, "float32") if call[name].dtype == np.float64 else (call[name].dtype.name,)


def _left_out(error: OutsideDomainError) -> str:
    return f"left out, since the reference has no answer: {str(error).splitlines()[0]}"
