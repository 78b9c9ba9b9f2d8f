"""A kernel under judgement: its declarations, checked, and the one way in which it is called."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from goldref.errors import UsageError, require_choice
from goldref.judge.calling import OUTPUT_DTYPE, Calling, require_convention
from goldref.judge.constants import MOST_FITTED
from goldref.judge.executor import Executor, Request
from goldref.judge.frameworks import FRAMEWORKS, Framework
from goldref.judge.verdict import FailureError, UnsupportedError
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Case, Sizes
from goldref.ops.choices import values_in
from goldref.ops.limits import Limits, LimitsSpec
from goldref.ops.op import Conventions, Op
from goldref.ops.registry import load_gradients
from goldref.reference.formats import DTYPES, Format, widen
from goldref.reference.precision import OUTPUT, Precision, PrecisionSpec

#: In place of a framework, for a program that takes and returns tensor files.
FILES = "files"
#: The declarations that only the judge needs to know.
DECLARED = ("precision", "conventions", "form", "deterministic", "limits")
# An output with more elements keeps its dtype, and the judge widens one block of it at a time.
_MOST_WIDENED = 1 << 22


@dataclass(frozen=True, eq=False)
class Subject:
    """A kernel with its declarations; `Kernel` describes them. Making one raises UsageError if they do not fit the op.

    Attributes:
        op: The op, or for the kernel's backward pass its gradients.
        caveats: What a reader of its results must know first.
        fill: What an output's buffer holds when the kernel gets it.
    """

    op: Op
    executor: Executor
    name: str = "kernel"
    framework: str = "numpy"
    device: str | None = None
    dtypes: tuple[str, ...] = tuple(DTYPES)
    declared: PrecisionSpec = None
    conventions: Conventions = field(default_factory=dict)
    form: str | None = None
    deterministic: bool = False
    limits: LimitsSpec = field(default_factory=dict)
    keywords: Mapping[str, str] = field(default_factory=dict)
    quick_cases: str = ".*"
    differentiable: bool = False
    caveats: tuple[str, ...] = ()
    fill: float = math.nan

    def __post_init__(self) -> None:
        op = self.op
        if not isinstance(self.conventions, Mapping):
            raise UsageError('give `conventions` as a dict, such as {"alignment": "top-left"}')
        for name, choice in self.conventions.items():
            require_convention(op, name, choice)
        self._require_callable_so()
        for site in (*self.precision.sites, *self.precision.ceilings, *self.precision.floors):
            require_choice(f"{op.name} site", site, [site.name for site in op.sites])
        if self.form is not None:
            require_choice(f"{op.name} form", self.form, op.forms)
        _ = self.size_limits, self.listed

    def _require_callable_so(self) -> None:
        calling, switch = self.calling, self.op.output_switch
        if self.framework == FILES and (names := calling.writes + [switch] * calling.always_switches):
            raise UsageError(
                f"the convention {names[0]} is for a Python function; a program writes the files asked for"
            )
        if calling.writes and not self._framework.is_mutable and self.executor.is_live:
            raise UsageError(
                f"{self.framework} arrays cannot be written to; leave out the convention {calling.writes[0]}"
            )

    @cached_property
    def calling(self) -> Calling:
        return Calling(self.op, self.conventions)

    def interpret(self, call: Call, outputs: Outputs) -> tuple[Call, Outputs]:
        """Where several answers are right, settle on the one that the kernel gave."""
        call, outputs = self.op.interpret(call, outputs, self.conventions)
        return self.op.settled(call, outputs, self.precision), outputs

    def declaring(self, **changes: Any) -> "Subject":
        return replace(self, **changes)

    def declaring_as(self, declarations: Mapping[str, Any]) -> "Subject":
        """With those of a user's `declarations` that are DECLARED and not None."""
        given = {name: declarations[name] for name in DECLARED if declarations.get(name) is not None}
        return replace(self, declared=given.pop("precision", self.declared), **given)

    @cached_property
    def backward(self) -> "Subject":
        """Its backward pass, as its own framework differentiates it."""
        gradients = load_gradients(self.op)
        if not self._framework.differentiates:
            able = ", ".join(name for name, framework in FRAMEWORKS.items() if framework.differentiates)
            raise UsageError(f"{self.framework} cannot differentiate {self.name}; gradients need one of {able}.")
        if stand_ins := self.executor.interface.stand_ins:
            raise UsageError(
                f"gradients are not checked for a kernel that takes {', '.join(stand_ins)}; leave them out"
            )
        self.calling.require_differentiable()
        return replace(self, op=gradients)

    @property
    def _framework(self) -> type[Framework]:
        return FRAMEWORKS.get(self.framework, Framework)

    @property
    def has_views(self) -> bool:
        return self.framework != FILES and self._framework.has_views

    @cached_property
    def precision(self) -> Precision:
        try:
            declared = Precision.of(self.declared)
        except (AttributeError, TypeError, ValueError) as error:
            raise UsageError(f"precision={self.declared!r}: {error}") from error
        if OUTPUT_DTYPE in self.calling.declared:
            declared = Precision.of([Precision(sites={OUTPUT.name: "float32"}), declared])
        return Precision.of([declared, "flush-subnormals"]) if self._framework.flushes_subnormals else declared

    def formats(self, call: Call) -> dict[str, Format]:
        """By name, the format that each output is rounded to."""
        stored, plain = self.calling.stored(call), replace(self.precision, sites={})
        return {
            name: (plain if name in stored else self.precision).site_format(OUTPUT, stored.get(name, dtype))
            for name, _, dtype in self.calling.retyped(self.op.outputs(call), call.dtype)
        }

    @cached_property
    def size_limits(self) -> Limits:
        if not isinstance(self.limits, Mapping):
            raise UsageError('give `limits` as a dict, such as {"D": [64, 128], "Lq": "multiple of 128"}')
        on_sizes = {name: x for name, x in self.limits.items() if name not in self.op.open_options}
        on_sizes |= self.op.implied_limits(self.conventions)
        return Limits(on_sizes, self.op.usual_sizes, self.op.tied_sizes)

    @cached_property
    def listed(self) -> dict[str, tuple[str, ...]]:
        """By open option, the values that it takes, if that is known. A program cannot be tried on the others."""
        options = self.op.open_options.items()
        core = {name: x.core for name, x in options if self.framework == FILES}
        return core | {name: x.listed(name, self.limits[name]) for name, x in options if name in self.limits}

    def fitted(self, case: Case) -> Case:
        return self.adapted(self.within_limits(case))

    def within_limits(self, case: Case) -> Case:
        """`case` at the nearest sizes that the kernel takes, or else as it is, and then it is unsupported."""
        sizes = self.size_limits.fit(case.sizes) if self.size_limits and case.sizes else None
        if sizes is None or sizes == case.sizes or self._outgrows_memory(sizes, case.sizes):
            return case
        return replace(case, sizes=sizes, golden=False, refitted=True)

    def _outgrows_memory(self, fitted: Sizes, own: Sizes) -> bool:
        """A case that is large as it stands does not, nor one that is as large as the limits make every call."""
        if (elements := self.op.elements(fitted)) <= max(MOST_FITTED, self.op.elements(own)):
            return False
        return elements > 2 * self.op.elements(self.size_limits.fit(self.op.usual_sizes) or own)

    def adapted(self, case: Case) -> Case:
        """`case` with the scale and the states that the kernel's signature takes."""
        if self.calling.adapts:
            return replace(case, adapt=self.calling.adapted)
        return replace(case, adapt=None) if case.adapt else case

    @cached_property
    def declarations(self) -> str:
        """All that it declares, in words."""
        declared: dict[str, object] = {"precision": self.precision, **self.conventions, "form": self.form}
        declared |= {"limits": self.size_limits or None, **{f"{x} is": ours for x, ours in self.keywords.items()}}
        declared |= {name: " or ".join(x) for name, x in self.listed.items() if self.limits.get(name, "any") != "any"}
        return ", ".join(f"{name} {value}" for name, value in declared.items() if value is not None)

    def supports(self, feature: str) -> bool:
        is_built_in = feature == self.op.output_switch and self.calling.always_switches
        return is_built_in or feature in self.executor.interface.features

    def takes_on(self, case: Case) -> bool:
        """False if the case is about an extension that it does not name, or arrays in a format that it does not list.

        Also if the case lacks an extension that it must be given. Such a case is run only when asked for.
        """
        op, needed = self.op, set(self.executor.interface.unusual_defaults).intersection(self.op.selective)
        formats = ((case.options.get(name), x) for name, x in self.listed.items() if name in op.format_options)
        is_listed = all(value in listed for option, listed in formats for value in values_in(option))
        is_lacking = any(name in op.extensions for name in self.lacking(case.options))
        return is_listed and not is_lacking and needed.issubset(op.features_for(case.options))

    def lacking(self, options: Mapping[str, Any]) -> list[str]:
        """The features that it would need for a case with these options, and does not have."""
        needed = (x for x in self.op.features_for(options) if x in self.op.features and x not in self.op.informative)
        return [name for name in needed if not self.supports(name)]

    def compiles(self, case: Case) -> bool:
        """Whether the quick tier can afford to compile it for this case."""
        return bool(re.fullmatch(self.quick_cases, case.name))

    def require_support(self, call: Call) -> None:
        """Raise UnsupportedError for the first reason only, so that a report has few to list."""
        in_files = self.framework == FILES
        if call.dtype not in self.dtypes:
            raise UnsupportedError(f"{call.dtype} is not among its dtypes")
        for name in self.op.features:
            if name in call.options and not self.supports(name) and name not in self.op.informative:
                raise UnsupportedError(f"its {'features lack' if in_files else 'signature lacks'} {name}", name)
        for name, listed in self.listed.items():
            if others := tuple(dict.fromkeys(x for x in values_in(call.options.get(name)) if x not in listed)):
                raise UnsupportedError(f"its limits do not list this {name}", name, others)
        if self.size_limits and (limit := self.size_limits.broken_by(self.op.sizes_of(call))):
            raise UnsupportedError(f"the case cannot keep its limit: {limit}")
        self.calling.require_support(call)
        if reason := self.op.outside_domain(call):
            raise UnsupportedError(reason)
        if call.layouts and in_files:
            raise UnsupportedError("a file cannot hold a view, or the memory around an array")
        if call.layouts and not self.has_views:
            raise UnsupportedError(f"{self.framework} has no strided views")

    def run(self, call: Call, *, hold: bool = False, renamed: Mapping[str, Any] | None = None) -> Outputs:
        """Its outputs in the canonical layout, and in float64 unless huge, once their shapes and types are checked.

        `renamed` holds options that the kernel is to get in place of the call's, and that the op need not know.
        """
        self.require_support(call)
        op, request = self.op, self.request(call, renamed)._replace(hold=hold)
        try:
            outputs = self._answer(call, request)
        except FailureError as failure:
            if failure.check == "exception" and (reason := op.rejection(call)):
                raise UnsupportedError(reason) from None
            failure.call = call
            raise
        for x, spec in zip(outputs, request.outputs, strict=True):
            if x.shape != spec.shape:
                layouts = " or declare its layout in `conventions`" if op.conventions else ""
                message = f"{spec.name} has shape {list(x.shape)}; return {list(spec.shape)}{layouts}"
                raise FailureError("shape", message, call)
            if x.dtype.name != spec.dtype and (self.calling.casts or not op.may_return(call, spec, x.dtype.name)):
                message = f"{spec.name} is {x.dtype.name}; cast it to {spec.dtype}"
                if convention := self.calling.dtype_convention(request.outputs, spec, x.dtype.name):
                    message += f", or declare the convention {convention}={x.dtype.name}"
                raise FailureError("dtype", message, call, returned=x.dtype.name, wanted=spec.dtype)
        return self._canonical(call, outputs)

    def request(self, call: Call, renamed: Mapping[str, Any] | None = None) -> Request:
        """The call as the kernel gets it."""
        given = self.op.to_kernel(call.with_(**renamed) if renamed else call, self.conventions)
        given = self._as_taken(given)
        request = self.calling.request(call, given, self.executor.interface, fill=self.fill, has_views=self.has_views)
        primals, cotangents = self.op.differentiation(given)
        return request._replace(backward=self.op.is_backward, primals=primals, cotangents=cotangents)

    def _as_taken(self, call: Call) -> Call:
        """With the stand-ins that it takes, and without what they replace or what it can do without."""
        interface = self.executor.interface
        if interface.stand_ins:
            call = self.op.with_stand_ins(call, interface.stand_ins, self.conventions)
            arrays = {name: x for name, x in call.arrays.items() if name not in interface.replaced}
            call = replace(call, arrays=arrays).without(*interface.replaced)
        return call.without(*(name for name in self.op.informative if not self.supports(name)))

    def _answer(self, call: Call, request: Request) -> Outputs:
        try:
            return self.executor.call(request)
        except FailureError as failure:
            # Asked only now, since finding out costs a run of the op.
            if not (failure.check == "side-effect" and (writable := self.op.may_change(call))):
                raise
        return self.executor.call(request._replace(writable=writable))

    def reread(self, call: Call) -> Outputs | None:
        """What the held outputs of `call` are now, if they can be seen."""
        outputs = self.executor.reread()
        return outputs and self._canonical(call, outputs)

    def _canonical(self, call: Call, outputs: Outputs) -> Outputs:
        canonical = self.op.to_canonical(call, outputs, self.conventions)
        return tuple(x if x.size > _MOST_WIDENED else widen(x) for x in canonical)
