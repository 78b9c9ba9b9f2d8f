"""What an op hands the judge."""

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from goldref.errors import require_choice
from goldref.ops.benchmark import Benchmark
from goldref.ops.call import Call, Outputs
from goldref.ops.calling import Scale, State
from goldref.ops.case import TIERS, Case, Sizes, includes
from goldref.ops.choices import Choices
from goldref.ops.crossing import Crossing
from goldref.ops.experiments import BitProbe, Hypothesis
from goldref.ops.factors import Factors
from goldref.ops.scale_axis import ScaleAxis, scaling
from goldref.ops.signature import Signature
from goldref.ops.split import Split
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import DTYPES, Array
from goldref.reference.precision import Precision, Site

if TYPE_CHECKING:
    from goldref.ops.gradients import Gradients

Conventions = Mapping[str, str]

_NONE: Mapping[str, Any] = MappingProxyType({})
_FULL_TIER_DRAWS = 3
_UNFIT = (ArithmeticError, LookupError, ValueError)


class OutputSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str


class Plain(NamedTuple):
    """An option that is no array: values of this `kind`, nested so deep, or else one of `choices`."""

    kind: type
    depth: int = 0
    choices: tuple[str, ...] = ()


class Tamed(NamedTuple):
    """What a call has that no model has, and the call without it."""

    cause: str
    call: Call


class Op(ABC):
    """An op's signature, reference, conventions and cases."""

    name: str
    #: Whether its outputs are the gradients of the op of that name.
    is_backward: bool = False
    #: The positional arguments, and the keywords that every kernel must take.
    arrays: tuple[str, ...]
    required: tuple[str, ...] = ()
    #: The keywords that a kernel may lack, with their defaults.
    features: Mapping[str, Any] = _NONE
    #: The features that a kernel gets only if it names them. `**options` stands for the rest, so that a wrapper keeps
    #: working when the op gains a keyword.
    extensions: tuple[str, ...] = ()
    #: The extensions that a kernel can do without: one that does not name them gets the same call, less these.
    informative: tuple[str, ...] = ()
    #: The extensions without which a kernel may be unable to work. If it gives one no default, it gets only its cases.
    selective: tuple[str, ...] = ()
    #: The arguments that a kernel may name in place of some of the op's, each with those that it replaces.
    stand_ins: Mapping[str, tuple[str, ...]] = _NONE
    #: The options whose values a kernel may list in its limits.
    open_options: ClassVar[Mapping[str, Choices]] = {}
    #: Whose arrays a kernel that does not say may take, besides NumPy's.
    framework: str = "numpy"
    #: For reading a user's arguments: those that are no arrays, that hold integers, and that are gates and the like.
    plain_options: Mapping[str, Plain] = _NONE
    index_arrays: tuple[str, ...] = ()
    float32_arrays: tuple[str, ...] = ()
    #: The option that names the dtype of a check, where no array has that dtype.
    dtype_option: str | None = None
    #: The options for which None is a value, and does not mean that they are left out.
    takes_none: tuple[str, ...] = ()
    #: What a reader of any kernel's results must know first.
    caveats: tuple[str, ...] = ()

    formula: ClassVar[Callable[..., Any]]
    sites: tuple[Site, ...]
    #: The legitimate algorithms, whose errors the budget envelops; and the one that computes the expected output.
    forms: tuple[str, ...]
    exact_form: str
    #: Whether honest kernels hold values between its sites, which may overflow a little before those do.
    needs_headroom: bool = True
    #: Whether its products may run on tensor cores even where the dtype of the check is float32.
    has_narrow_operands: bool = False
    #: The outputs in which an infinity is an answer, so that neither NaN nor the other infinity may stand for it.
    exact_infinities: tuple[str, ...] = ()

    #: The choices for each convention, the canonical one first.
    conventions: Mapping[str, tuple[str, ...]] = _NONE
    #: The conventions that change the maths, and so are keywords of the formula.
    formula_conventions: tuple[str, ...] = ()
    #: Those of which a kernel often follows several, so that the diagnosis tries them together.
    joint_conventions: tuple[str, ...] = ()
    #: Those that only excuse a fault. The op's hypotheses name the fault, so the diagnosis does not try them.
    concessions: tuple[str, ...] = ()

    #: For the conventions of calling, which every op has: the arrays that a kernel may update in place, the number
    #: that it may have built in, and the feature that asks for one more output, which it may always return.
    states: tuple[State, ...] = ()
    scale: Scale | None = None
    output_switch: str = ""

    #: Sizes that equal another where a case gives 0, and for a kernel that limits only that other.
    tied_sizes: Mapping[str, str] = _NONE

    case_groups: tuple[Callable[[], Iterable[Case]], ...]
    #: What generated cases cross, beside those aimed ones.
    factors: Factors | None = None
    #: What `goldref bench` times; it skips an op that has none.
    benchmark: Benchmark | None = None
    #: For diagnosis: known ways to misread the op, and changes to a call that cure known faults.
    misreadings: tuple[Hypothesis, ...] = ()
    remedies: tuple[Hypothesis, ...] = ()
    #: For diagnosis: the ops with the same signature, one of which a kernel that passes nothing here may be meant for.
    lookalikes: tuple[str, ...] = ()
    #: For `goldref.probe`: ways to pass chosen numbers through the kernel.
    bit_probes: tuple[BitProbe, ...] = ()

    @property
    def scale_axes(self) -> tuple[ScaleAxis, ...]:
        """How to search for a kernel's range, the most telling first. By default each array is scaled in turn."""
        plain = min((x for x in self.aimed_cases if x.kind == "ordinary" and not x.options), key=lambda x: x.work)
        return tuple(scaling(replace(plain, name=name, golden=False), name) for name in self.arrays)

    @abstractmethod
    def outputs(self, call: Call) -> tuple[OutputSpec, ...]:
        """What a kernel must return, in the canonical layout."""

    @abstractmethod
    def sizes_of(self, call: Call) -> Sizes:
        """The call's sizes, of the type that the op's cases have."""

    def elements(self, sizes: Sizes) -> int:
        """In a call's largest arrays, for an op whose cases keep those small only by making some size tiny."""
        return 0

    @property
    def format_options(self) -> list[str]:
        """The open options that a kernel can tell from its arrays."""
        return [name for name in self.open_options if name not in self.features or name in self.informative]

    def features_for(self, options: Mapping[str, Any]) -> Collection[str]:
        """The options of the call of a case with these, whose family may add some."""
        return options.keys()

    def fits(self, call: Call, outputs: Outputs | None = None) -> bool:
        """Whether the arguments of a call that has been changed still fit each other, and these outputs."""
        with suppress(*_UNFIT):
            shapes = [spec.shape for spec in self.outputs(call)]
            return outputs is None or shapes == [x.shape for x in outputs]
        return False

    def try_build(self, case: Case, dtype: str, seed: int) -> Call | None:
        """None if the family cannot make inputs at the case's sizes, as quantised weights need whole blocks."""
        with suppress(*_UNFIT):
            return call if self.fits(call := case.build(dtype, seed)) else None
        return None

    def validate(self, call: Call) -> None:
        """Raise ValueError if a user's arguments do not fit each other."""
        self.sizes_of(call)

    def outside_domain(self, call: Call) -> str:
        """Why the op has no answer to this call, so that no kernel is asked; or "" if it has one."""
        return ""

    def rejection(self, call: Call) -> str:
        """The same for a call on which a kernel has raised, where finding out is too costly for every call."""
        return ""

    def outlives_overflow(self, call: Call, ceiling: float = np.inf) -> bool:
        """Whether what overflows at its sites, or passes `ceiling`, leaves the answer as it is: 1 / (1 + exp(-x))."""
        return False

    def masks(self, call: Call) -> Collection[str]:
        """The arrays in which a huge number stands for minus infinity."""
        return call.options.keys()

    def may_change(self, call: Call) -> tuple[str, ...]:
        """The arguments that the op itself writes to, so that a kernel may as well."""
        return ()

    def may_return(self, call: Call, spec: OutputSpec, dtype: str) -> bool:
        """Whether this output is right in `dtype` too, which is not its own."""
        return False

    def dtype_for(self, asked: str) -> str:
        """That of a check. An op that has only one takes it in place of the default, float32."""
        return asked

    def dtype_of(self, arrays: Mapping[str, Array]) -> str:
        """The input dtype of a user's call with these positional arrays."""
        return arrays[self.arrays[0]].dtype.name

    def dtypes_of(self, name: str, call: Call) -> tuple[str, ...]:
        """Those that this array of a user's call may have."""
        if name in self.index_arrays:
            return ("int32", "int64")
        if any(name == x.option and x.dtype_convention for x in self.states):
            return tuple(DTYPES)
        return (call.dtype, "float32") if name in (*self.float32_arrays, *call.options) else (call.dtype,)

    def kernel_arrays(self, conventions: Conventions) -> tuple[str, ...]:
        """The arrays that a kernel with these conventions takes by position."""
        return self.arrays

    def implied_limits(self, conventions: Conventions) -> Mapping[str, Any]:
        """The sizes that these conventions fix."""
        return _NONE

    def conventions_of(self, call: Call) -> Mapping[str, tuple[str, ...]]:
        """Those of `conventions` that may bear on this call."""
        return self.conventions

    def from_kernel_call(self, call: Call, conventions: Conventions) -> Call:
        """The inverse of `to_kernel`. An exchange of two axes or of two arguments undoes itself."""
        return self.to_kernel(call, conventions)

    def to_kernel(self, call: Call, conventions: Conventions) -> Call:
        """The canonical `call`, as a kernel with these conventions wants it."""
        return call

    def with_stand_ins(self, call: Call, names: Collection[str], conventions: Conventions) -> Call:
        """What `to_kernel` gave, with these stand-ins added."""
        return call

    def from_stand_ins(self, arguments: dict[str, Any], conventions: Conventions) -> dict[str, Any]:
        """A user's arguments, with those that their stand-ins replace. Raises ValueError if one has the wrong shape."""
        return arguments

    def from_kernel(self, outputs: Outputs, conventions: Conventions) -> Outputs:
        """Such a kernel's outputs, in the canonical layout."""
        return outputs

    def kernel_outputs(self, call: Call, conventions: Conventions) -> tuple[OutputSpec, ...]:
        """What such a kernel must return. `from_kernel` only exchanges two axes, so it goes either way."""
        specs = self.outputs(call)
        blanks = self.from_kernel(tuple(np.broadcast_to(0, spec.shape) for spec in specs), conventions)
        return tuple(spec._replace(shape=blank.shape) for spec, blank in zip(specs, blanks, strict=True))

    def to_canonical(self, call: Call, outputs: Outputs, conventions: Conventions) -> Outputs:
        """`from_kernel`, where that takes the call as well."""
        return self.from_kernel(outputs, conventions)

    def interpret(self, call: Call, outputs: Outputs, conventions: Conventions) -> tuple[Call, Outputs]:
        """Where several answers are right, settle on the one that the kernel gave."""
        return call, outputs

    def settled(self, call: Call, outputs: Outputs, precision: Precision) -> Call:
        """After `interpret`, the same for ties whose width depends on the precision."""
        return call

    def split(self, call: Call, conventions: Conventions) -> Split:
        """How a large call is cut into blocks. By default it is not, and so is refused sooner."""
        return Split(self, call, conventions)

    def tamed(self, call: Call, conventions: Conventions) -> Tamed | None:
        """None if a model could make this call. Otherwise a failure that taming it cures is only an advisory."""
        return None

    def reference(
        self, ar: Arithmetic, call: Call, conventions: Conventions | None = None, form: str | None = None
    ) -> Outputs:
        declared = {name: x for name, x in (conventions or {}).items() if name in self.formula_conventions}
        keywords = {**call.options, **call.hints, **declared, "form": form or self.exact_form}
        # Infinities and NaNs are part of the maths here: masked scores, saturated gates and poisoned inputs.
        with np.errstate(all="ignore"):
            result = type(self).formula(ar, *call.arrays.values(), **keywords)
        return result if isinstance(result, tuple) else (result,)

    def sites_of(self, call: Call) -> tuple[Site, ...]:
        """Those of `sites` that this call may pass, with the formats that they have in it."""
        return self.sites

    def has_rare_errors(self, call: Call) -> bool:
        """Whether an honest kernel's error may dwarf that of most draws."""
        return False

    def identity(self, call: Call) -> str:
        """Equal only for ops that compute this call by the same steps. Stored budgets are keyed on it."""
        return self._source_digest

    @cached_property
    def _source_digest(self) -> str:
        """Of the files that define the op and its formula. The cache itself follows the rest of goldref's source."""
        formula = type(self).formula
        parts: list[Any] = [formula, *(x for x in type(self).__mro__ if issubclass(x, Op))]
        paths = (Path(inspect.getmodule(x).__dict__.get("__file__", "")) for x in parts)
        sources = [path.read_bytes() for path in paths if path.is_file()]
        return hashlib.sha256(repr([*(getattr(x, "__qualname__", x) for x in parts), *sources]).encode()).hexdigest()

    def refresh(self) -> None:  # noqa: B027  # Most keep nothing.
        """Forget what was derived from objects that their owner may have changed since."""

    @property
    def has_gradients(self) -> bool:
        """A shipped op has if its folder has a `gradients` module."""
        return find_spec(f"goldref.conformance.{self.name}.gradients") is not None

    @property
    def gradients(self) -> "Gradients":
        return import_module(f"goldref.conformance.{self.name}.gradients").GRADIENTS

    def differentiation(self, call: Call) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """For a backward pass, the arguments that get a gradient, and the option that may weigh each output."""
        return (), ()

    def cases(self, tier: str = "quick") -> list[Case]:
        aimed = self.aimed(tier)
        if not self.factors:
            return aimed
        return aimed + self.crossing.quick + (self.crossing.full if includes(tier, "full") else [])

    def aimed(self, tier: str = "quick") -> list[Case]:
        require_choice("tier", tier, TIERS)
        return [case for case in self.aimed_cases if includes(tier, case.tier)]

    def case_named(self, name: str) -> Case | None:
        """Of any tier. A generated case's name says how to make it, so it outlasts its place in one."""
        aimed = next((case for case in self.aimed_cases if case.name == name), None)
        return aimed or (self.factors.named(name) if self.factors else None)

    @property
    def usual_sizes(self) -> Sizes:
        return self.factors.plain.sizes if self.factors else self.aimed_cases[0].sizes

    @cached_property
    def crossing(self) -> Crossing:
        assert self.factors
        return Crossing(self.factors)

    @cached_property
    def aimed_cases(self) -> list[Case]:
        cases = [case for group in self.case_groups for case in group()]
        # Inputs follow from the id, so a new name is a new seed.
        redrawn = [
            replace(case, name=f"{case.name}-draw{draw}", tier="full")
            for draw in range(2, _FULL_TIER_DRAWS + 1)
            for case in cases
            if case.tier == "quick" and not (case.golden or case.is_shape_variant)
        ]
        return cases + redrawn

    @property
    def signature(self) -> Signature:
        options = (self.required, dict(self.features), self.extensions)
        omittable = self.scale.option if self.scale else self.dtype_option or ""
        calling: dict[str, Any] = {"omittable": omittable, "output_switch": self.output_switch}
        return Signature(self.name, self.arrays, *options, **calling, stand_ins=dict(self.stand_ins))
