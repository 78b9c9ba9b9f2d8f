"""A kernel under judgement: its declarations, checked, and the one way in which it is called."""

import inspect
import math
import traceback
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from goldref.errors import UsageError, require_choice
from goldref.judge.argument import Argument
from goldref.judge.call import Call, Outputs
from goldref.judge.case import Case
from goldref.judge.frameworks import Framework, load_framework
from goldref.judge.limits import Limits, LimitsSpec
from goldref.judge.op import Conventions, Op, OutputSpec
from goldref.judge.verdict import FailureError, UnsupportedError
from goldref.kernels.backend import Kernel
from goldref.reference.formats import DTYPES
from goldref.reference.precision import Precision, PrecisionSpec

_DIRTY_BYTES = 1 << 24


@dataclass(frozen=True, eq=False)
class Subject:
    """A kernel with its declarations. Making one raises UsageError if they or its signature do not fit the op."""

    op: Op
    function: Callable[..., Any]
    name: str = "kernel"
    framework: str = "numpy"
    device: str | None = None
    dtypes: tuple[str, ...] = tuple(DTYPES)
    declared: PrecisionSpec = None
    conventions: Conventions = field(default_factory=dict)
    form: str | None = None
    deterministic: bool = False
    limits: LimitsSpec = field(default_factory=dict)

    @classmethod
    def of(cls, op: Op, kernel: Kernel) -> "Subject":
        shared = ("function", "name", "framework", "device", "dtypes", "conventions", "form", "deterministic")
        return cls(
            op, declared=kernel.precision, limits=kernel.limits, **{name: getattr(kernel, name) for name in shared}
        )

    def declaring(self, **changes: Any) -> "Subject":
        return replace(self, **changes)

    def __post_init__(self) -> None:
        op = self.op
        for name, choice in self.conventions.items():
            require_choice(f"{op.name} convention", name, op.conventions)
            require_choice(name, choice, op.conventions[name])
        for site in (*self.precision.sites, *self.precision.ceilings, *self.precision.floors):
            require_choice(f"{op.name} site", site, [site.name for site in op.sites])
        if self.form is not None:
            require_choice(f"{op.name} form", self.form, op.forms)
        _ = self.size_limits
        try:
            self._signature.bind(*op.arrays, **dict.fromkeys(op.required), **self._named_features)
        except TypeError as error:
            raise UsageError(
                f"{self.name}{self._signature} cannot be called as {op.signature}: {error}. Wrap it in a function "
                "that takes the arrays by position and the options by keyword; those with a default may be left out."
            ) from error

    @cached_property
    def arrays(self) -> Framework:
        return load_framework(self.framework, self.device)

    @cached_property
    def precision(self) -> Precision:
        try:
            declared = Precision.of(self.declared)
        except (TypeError, ValueError) as error:
            raise UsageError(f"precision={self.declared!r}: {error}") from error
        return Precision.of([declared, "flush-subnormals"]) if self.arrays.flushes_subnormals else declared

    @cached_property
    def size_limits(self) -> Limits:
        return Limits(self.limits, self.op.cases()[0].sizes, self.op.tied_sizes)

    def fitted(self, case: Case) -> Case:
        """`case` at the nearest sizes that the kernel takes, or else as it is, and then it is unsupported."""
        sizes = self.size_limits.fit(case.sizes) if self.limits else None
        return case if sizes in (None, case.sizes) else replace(case, sizes=sizes, golden=False, refitted=True)

    @property
    def declarations(self) -> str:
        """All that it declares, in words."""
        declared = {
            "precision": self.precision,
            **self.conventions,
            "form": self.form,
            "limits": self.size_limits or None,
        }
        return ", ".join(f"{name} {value}" for name, value in declared.items() if value is not None)

    @cached_property
    def _signature(self) -> inspect.Signature:
        if not callable(self.function):
            raise UsageError(f"the kernel must be a function like {self.op.signature}, not {self.function!r}")
        try:
            return inspect.signature(self.function)
        except ValueError:  # A built-in such as torch.matmul: it claims what every kernel must take, and no feature.
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            return inspect.Signature([inspect.Parameter(name, kind) for name in (*self.op.arrays, *self.op.required)])

    @cached_property
    def _named_features(self) -> dict[str, Any]:
        """The features that the signature names. They are always passed, since its defaults may not be the op's."""
        return {name: default for name, default in self.op.features.items() if name in self._signature.parameters}

    @property
    def unusual_defaults(self) -> dict[str, Any]:
        """The op's defaults, for the features whose default in the signature is another, or missing."""
        parameters = self._signature.parameters
        return {name: x for name, x in self._named_features.items() if parameters[name].default is not x}

    def supports(self, feature: str) -> bool:
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self._signature.parameters.values())
        return feature in self._named_features or (takes_any and feature not in self.op.extensions)

    def takes_on(self, case: Case) -> bool:
        """False if the case is about an extension that it does not name. Such a case is run only when asked for."""
        return all(self.supports(name) for name in case.options if name in self.op.extensions)

    def require_support(self, call: Call, lacks: str = "its signature lacks") -> None:
        """Raise UnsupportedError for the first reason only, so that a report has few to list."""
        if call.dtype not in self.dtypes:
            raise UnsupportedError(f"{call.dtype} is not among its dtypes")
        for name in self.op.features:
            if name in call.options and not self.supports(name):
                raise UnsupportedError(f"{lacks} {name}")
        if self.limits and (limit := self.size_limits.broken_by(self.op.sizes_of(call))):
            raise UnsupportedError(f"the case cannot keep its limit: {limit}")

    def invoke(self, call: Call) -> tuple[Any, ...]:
        """Call the kernel on fresh copies, see that they come back unchanged, and return its own arrays."""
        self.require_support(call)
        if call.layouts and not self.arrays.has_views:
            raise UnsupportedError(f"{self.framework} has no strided views")

        given = self.op.to_kernel(call, self.conventions)
        arguments = {name: Argument(self.arrays, x, call.layouts.get(name)) for name, x in given.tensors.items()}
        scalars = deepcopy(given.scalars)
        keywords = self._named_features | scalars | {name: argument.value for name, argument in arguments.items()}
        positional = [keywords.pop(name) for name in given.arrays]
        specs = self.op.outputs(call)
        sizes = {math.prod(spec.shape) * width for spec in specs for width in (2, 4)}
        self.arrays.dirty_allocator([size for size in sizes if size <= _DIRTY_BYTES] * 3)
        try:
            # What a kernel's NumPy code overflows shows in its output; as a warning it would depend on the filters.
            with np.errstate(all="ignore"):
                result = self.function(*positional, **keywords)
            outputs = self._unpack(call, result, specs)
            self.arrays.wait(outputs)
        except NotImplementedError as error:
            raise UnsupportedError(f"it raised NotImplementedError: {error}") from error
        except FailureError:
            raise
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            message = f"it raised {type(error).__name__}: {error} (at {frame.filename}:{frame.lineno})"
            raise FailureError("exception", message, call) from error

        changed = [name for name, argument in arguments.items() if not argument.is_intact()]
        if changed := changed + [name for name, value in scalars.items() if value != given[name]]:
            message = f"it changed its input {', '.join(changed)}, or the memory around it; work on a copy"
            raise FailureError("side-effect", message, call)
        return outputs

    def _unpack(self, call: Call, result: Any, specs: tuple[OutputSpec, ...]) -> tuple[Any, ...]:
        outputs = tuple(result) if len(specs) > 1 and isinstance(result, tuple | list) else (result,)
        if len(outputs) != len(specs) or not all(isinstance(x, self.arrays.array_type) for x in outputs):
            found = ", ".join(f"{type(x).__module__}.{type(x).__name__}" for x in outputs)
            wanted = ", ".join(spec.name for spec in specs)
            message = f"it returned ({found}); return ({wanted}) as {self.framework} arrays, or name another framework"
            raise FailureError("type", message, call)
        return outputs

    def read(self, call: Call, outputs: tuple[Any, ...]) -> Outputs:
        """What `invoke` returned, as NumPy arrays in the canonical layout, of the right shapes and dtypes."""
        specs = self.op.outputs(call)
        arrays = tuple(self.arrays.get(x) for x in outputs)
        if all(x.ndim == len(spec.shape) for x, spec in zip(arrays, specs, strict=True)):
            arrays = self.op.from_kernel(arrays, self.conventions)
        for x, spec in zip(arrays, specs, strict=True):
            if x.shape != spec.shape:
                layouts = " or declare its layout in `conventions`" if self.op.conventions else ""
                message = f"{spec.name} has shape {list(x.shape)}; return {list(spec.shape)}{layouts}"
                raise FailureError("shape", message, call)
            if x.dtype != DTYPES[spec.dtype]:
                raise FailureError("dtype", f"{spec.name} is {x.dtype.name}; cast it to {spec.dtype}", call)
        return arrays
