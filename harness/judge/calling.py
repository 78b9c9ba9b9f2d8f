"""The conventions that change how a kernel is called, and not what it computes. They are alike for every op."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from goldref.errors import UsageError, require_choice
from goldref.judge.executor import Interface, Request
from goldref.judge.verdict import UnsupportedError
from goldref.ops.call import Call
from goldref.ops.calling import OUT
from goldref.ops.op import Conventions, Op, OutputSpec
from goldref.reference.formats import DTYPES, Array, cast, widen

OUTPUT, OUTPUT_DTYPE, STATE_UPDATE = "output", "output_dtype", "state_update"
OUT_FIRST, IN_PLACE = "out-first", "in-place"
_HALVES = ("float16", "bfloat16")


def calling_conventions(op: Op) -> dict[str, tuple[str, ...]]:
    """The choices for each that this op has, the canonical one first."""
    found = {OUTPUT: ("returned", *(OUT, OUT_FIRST) * op.signature.may_take_out, IN_PLACE)}
    found |= {} if op.dtype_option else {OUTPUT_DTYPE: ("input", "float32")}
    found |= {STATE_UPDATE: ("returned", IN_PLACE)} if op.states else {}
    found |= {x.dtype_convention: ("float32", "bfloat16", "float16", "input") for x in op.states if x.dtype_convention}
    found |= {op.scale.option: ("given", "fixed", "1")} if op.scale else {}
    return found | ({op.output_switch: ("when-asked", "always")} if op.output_switch else {})


def require_convention(op: Op, name: str, choice: object) -> None:
    choices = {**calling_conventions(op), **op.conventions}
    require_choice(f"{op.name} convention", name, choices)
    if not (op.scale and name == op.scale.option and _positive_number(choice)):
        require_choice(name, choice, choices[name])


def _positive_number(choice: object) -> float | None:
    with suppress(ValueError):
        return number if 0 < (number := float(str(choice))) < math.inf else None
    return None


@dataclass(frozen=True, eq=False)
class Calling:
    """What one kernel declares of these."""

    op: Op
    conventions: Conventions

    @cached_property
    def declared(self) -> dict[str, str]:
        """Those that are not canonical."""
        own = calling_conventions(self.op)
        return {name: x for name, x in self.conventions.items() if name in own and x != own[name][0]}

    @property
    def writes(self) -> list[str]:
        """The conventions by which it writes to its arguments."""
        return [name for name in (OUTPUT, STATE_UPDATE) if name in self.declared]

    @property
    def casts(self) -> list[str]:
        """The conventions that change the dtype of an output."""
        return [name for name in (OUTPUT_DTYPE, *(x.dtype_convention for x in self.op.states)) if name in self.declared]

    @property
    def narrows_state(self) -> bool:
        return any(name != OUTPUT_DTYPE for name in self.casts)

    @property
    def has_buffer(self) -> bool:
        return self.declared.get(OUTPUT) in (OUT, OUT_FIRST)

    @property
    def fixed_scale(self) -> str:
        """The name of the option that it has built in, or ""."""
        return self.op.scale.option if self.op.scale and self.op.scale.option in self.declared else ""

    @property
    def _omits(self) -> bool:
        """Whether it may go without the op's omittable option. A buffer tells the output's dtype as well."""
        return bool(self.fixed_scale or (self.op.dtype_option and self.has_buffer))

    @property
    def always_switches(self) -> bool:
        return self.op.output_switch in self.declared

    @property
    def adapts(self) -> bool:
        """Whether there are calls of the op that the kernel cannot be given."""
        return self.narrows_state or bool(self.fixed_scale)

    def dtype_convention(self, specs: tuple[OutputSpec, ...], spec: OutputSpec, dtype: str) -> str:
        """The one by which this output could have `dtype`; or "" if there is none."""
        own = [x.dtype_convention for x in self.op.states if x.output == spec.name]
        names = [OUTPUT_DTYPE] if spec is specs[0] and spec.dtype in _HALVES else own
        choices = {} if self.op.is_backward else calling_conventions(self.op)
        return next((name for name in names if dtype in choices.get(name, ())[1:]), "")

    def misfit(self, interface: Interface) -> str:
        """Why a kernel with this interface cannot be called so; or "" if it can."""
        chosen = self.declared.get(OUTPUT)
        if self.has_buffer and chosen not in interface.buffers:
            where = f"a keyword `{OUT}`" if chosen == OUT else "one more array before the op's own"
            return f"{OUTPUT}={chosen} is declared, but it does not take {where}"
        is_unfit = (interface.needs_buffer and not self.has_buffer) or (interface.lacks and not self._omits)
        return interface.misfit if is_unfit else ""

    def built_in(self, call: Call) -> dict[str, float]:
        """By its name, the number that is built into the kernel."""
        if not (scale := self.op.scale) or scale.option not in self.declared:
            return {}
        return {scale.option: _positive_number(self.declared[scale.option]) or scale.usual(call)}

    def _state_dtypes(self, dtype: str) -> dict[str, str]:
        """By the option and by the output, that of each state which is not float32."""
        chosen = ((x, self.declared.get(x.dtype_convention, "float32").replace("input", dtype)) for x in self.op.states)
        return {name: held for x, held in chosen if held != "float32" for name in (x.option, x.output)}

    @np.errstate(all="ignore")
    def adapted(self, call: Call) -> Call:
        """The nearest call that the kernel can be given; `call` itself if it can be given that."""
        for name, value in self.built_in(call).items():
            if self.op.scale and not math.isclose(call[name], value):
                carrier = self.op.scale.multiplies
                moved = call.with_(**{name: value, carrier: call.wide(carrier) * (call[name] / value)})
                call = moved if _stays_finite(call[carrier], moved[carrier]) else call.with_(**{name: value})
        for name, dtype in self._state_dtypes(call.dtype).items():
            if name in call.tensors and not _holds(dtype, call[name]):
                rounded = cast(call.wide(name), dtype)
                call = call.with_(**{name: widen(rounded)}) if _stays_finite(call[name], rounded) else call
        return call

    def require_support(self, call: Call) -> None:
        for name, value in self.built_in(call).items():
            if not math.isclose(call[name], value):
                raise UnsupportedError(f"its {name} is fixed, and the case needs another")
        for name, dtype in self._state_dtypes(call.dtype).items():
            if name in call.tensors and not _holds(dtype, call[name]):
                raise UnsupportedError(f"{dtype} cannot hold the case's {name}")

    def retyped(self, specs: tuple[OutputSpec, ...], dtype: str) -> tuple[OutputSpec, ...]:
        """The op's outputs, in the dtypes that the kernel gives them."""
        if not self.casts:
            return specs
        dtypes = self._state_dtypes(dtype)
        dtypes |= {specs[0].name: "float32"} if OUTPUT_DTYPE in self.declared and specs[0].dtype in _HALVES else {}
        return tuple(x._replace(dtype=dtypes.get(x.name, x.dtype)) for x in specs)

    def stored(self, call: Call) -> dict[str, str]:
        """By name, the dtype of each output that the kernel rounds further than the formula does."""
        specs = self.retyped(self.op.outputs(call), call.dtype) if self.casts else ()
        # A formula has one site for all its outputs, and that site is float32 when the first of them is.
        return {x.name: x.dtype for x in specs[OUTPUT_DTYPE not in self.declared :] if x.dtype in _HALVES}

    def request(self, call: Call, given: Call, interface: Interface, *, fill: float, has_views: bool) -> Request:
        """For the canonical `call`, which is `given` in the kernel's layout. An output's buffer is full of `fill`."""
        op, own = self.op, self.op.kernel_outputs(call, self.conventions)
        if not (self.declared or interface.lacks):
            return Request(given, own)
        specs, written = self.retyped(own, call.dtype), {}
        narrow = {name: dtype for name, dtype in self._state_dtypes(call.dtype).items() if name in given.tensors}
        given = given.with_(**{name: given[name].astype(DTYPES[dtype]) for name, dtype in narrow.items()})
        if (chosen := self.declared.get(OUTPUT)) == IN_PLACE:
            written[specs[0].name] = op.arrays[0]
        elif chosen:
            written[specs[0].name] = OUT
            # Poison around the buffer shows a write past its end.
            layouts = {**given.layouts, OUT: "guarded"} if has_views else given.layouts
            given = replace(given, layouts=layouts).with_(**{OUT: _filled(specs[0], fill)})
        for state in op.states if STATE_UPDATE in self.declared else ():
            for spec in (x for x in specs if x.name == state.output):
                written[spec.name] = state.option
                given = given if state.option in given.tensors else given.with_(**{state.option: _filled(spec, 0)})
        _require_room(given, specs, written)
        # Elements that share their memory cannot be written.
        shared = [name for name in written.values() if "broadcast" in given.layouts.get(name, "")]
        given = replace(given, layouts={name: x for name, x in given.layouts.items() if name not in shared})
        spare = int(self.always_switches and op.output_switch not in call.options)
        given = given.with_(**{op.output_switch: True}) if spare else given
        withheld = [op.output_switch] * (self.always_switches and op.output_switch not in interface.features)
        if interface.lacks or (self.fixed_scale and interface.can_omit):
            withheld.append(interface.lacks or self.fixed_scale)
        return Request(given, specs, written=written, out_first=chosen == OUT_FIRST, spare=spare, withheld=(*withheld,))

    def require_differentiable(self) -> None:
        if names := self.writes + self.casts:
            declared = ", ".join(f"{name}={self.declared[name]}" for name in names)
            raise UsageError(f"gradients are not supported with {declared}; check them through a plain signature")


def _filled(spec: OutputSpec, fill: float) -> Array:
    has_no_nan = np.dtype(spec.dtype).kind in "iub"
    return np.full(spec.shape, -1 if has_no_nan and math.isnan(fill) else fill).astype(spec.dtype)


def _require_room(given: Call, specs: tuple[OutputSpec, ...], written: Mapping[str, str]) -> None:
    for spec in specs:
        if (name := written.get(spec.name)) and (given[name].shape, given[name].dtype.name) != spec[1:]:
            raise UnsupportedError(f"it writes {spec.name} over {name}, which has another shape or dtype here")


def _stays_finite(before: Array, after: Array) -> bool:
    return np.array_equal(np.isfinite(before), np.isfinite(after))


def _holds(dtype: str, x: Array) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(widen(x.astype(DTYPES[dtype])), widen(x), equal_nan=True)
