"""From the history of some tensors to a Program, and running one."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import torch

from goldref.reference.formats import Array
from goldref.reference.graph import NotModelledError, at
from goldref.reference.graph.recorder import is_recording
from goldref.reference.graph.torch_tracing.memory import name_of
from goldref.tools.audit.memory import Contents, Ran, View
from goldref.tools.audit.observation import Argument, Made, Operand, Program, Step, found_in

_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


def history(outputs: Sequence[View]) -> tuple[list[Ran], str]:
    """The ops that led to these tensors, in order; and why they do not account for them, if they do not."""
    ran: set[Ran] = set()
    seen: set[View] = set()
    pending, gap = list(outputs), ""
    while pending:
        if (view := pending.pop()) in seen or not (contents := view.contents):
            continue
        seen.add(view)
        gap = gap or contents.gap
        if contents.ran and contents.ran not in ran:
            ran.add(contents.ran)
            live = [x for name, x in contents.ran.arguments.items() if name not in contents.ran.static]
            pending += found_in(live, View)
        if contents.base and view.layout != contents.layout:
            pending.append(contents.base)
    return sorted(ran, key=attrgetter("number")), gap


class Writer:
    """Writes the program of some ops. What they read of anything else is an input."""

    def __init__(self, ran: Sequence[Ran], dtypes: Mapping[str, str] | None = None) -> None:
        """It casts to `dtypes` in place of their keys."""
        self._dtypes = dtypes or {}
        self._numbers = {x: n for n, x in enumerate(ran)}
        self._inputs: dict[View, int] = {}
        self._static: set[int] = set()
        self._made: list[Made] = []
        self._places: dict[tuple[Contents, bool], int] = {}
        self._steps = tuple(
            Step(x.op, x.source, {name: self._argument(y, name in x.static) for name, y in x.arguments.items()})
            for x in ran
        )

    def program(self, outputs: Sequence[View]) -> tuple[Program, list[Array]]:
        operands = tuple(map(self._operand, outputs))
        program = Program(self._steps, tuple(self._made), operands, tuple(sorted(self._static)))
        return program, [x.array for x in self._inputs]

    def _argument(self, x: Any, is_static: bool) -> Argument:
        if isinstance(x, View):
            return Argument(self._operand(x, is_static))
        if isinstance(x, list | tuple):
            return Argument(items=tuple(self._argument(item, is_static) for item in x))
        if isinstance(x, _CONSTANTS):
            return Argument(constant=self._dtypes.get(name_of(x), name_of(x)))
        if isinstance(x, torch.device):
            return Argument(is_device=True)
        if not isinstance(x, bool | int | float | str | None):
            raise NotModelledError(f"An argument that is a {type(x).__name__} is not modelled")
        return Argument(value=json.dumps(x))

    def _operand(self, view: View, is_static: bool = False) -> Operand:
        contents, shape = view.contents, view.layout.shape
        if not (contents and all(shape)):
            return Operand(shape, view.dtype)
        if is_static or contents.ran not in self._numbers:
            number = self._inputs.setdefault(view, len(self._inputs))
            self._static.update([number] * is_static)
            return Operand(shape, view.dtype, input=number)
        assert contents.ran
        assert contents.layout
        is_other = view.layout != contents.layout
        if (contents, is_other) not in self._places:
            base = self._operand(contents.base) if contents.base and is_other else None
            self._places[contents, is_other] = len(self._made)
            self._made.append(Made(self._numbers[contents.ran], contents.result, contents.layout, base))
        layout = view.layout if is_other else None
        return Operand(shape, view.dtype, made=self._places[contents, is_other], layout=layout)


@cache
def op_named(name: str) -> Any:
    """The name may come from a file, so it can be no op that opens one."""
    namespace, packet, overload = [*name.split("."), "", ""][:3]
    op = getattr(getattr(torch.ops.aten, packet, None), overload, None) if namespace == "aten" else None
    if not isinstance(op, torch._ops.OpOverload) or any(x.name == "filename" for x in op._schema.arguments):
        raise NotModelledError(f"The op {name} is not modelled")
    return op


def written_by(op: Any) -> list[str]:
    return [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]


def results_of(op: Any, arguments: Mapping[str, Any], returned: Any) -> list[Any]:
    """The tensors that it wrote to, and then those that it made."""
    written = found_in([arguments.get(name) for name in written_by(op)], torch.Tensor)
    return written + [x for x in found_in(returned, torch.Tensor) if not any(x is y for y in written)]


class Playing:
    """One run of a program, on real tensors or on the tracer's."""

    def __init__(self, program: Program, inputs: Sequence[Any], device: str = "cpu") -> None:
        self._program, self._inputs, self._device = program, inputs, device
        self._results: list[list[Any]] = []
        self._storages: dict[int, Any] = {}

    def outputs(self) -> list[Any]:
        for step in self._program.steps:
            with at(step.source) if is_recording() else torch.no_grad():
                self._results.append(self._step(step))
        return [self._tensor(x) for x in self._program.outputs]

    def _step(self, step: Step) -> list[Any]:
        op, arguments = op_named(step.op), {name: self._value(x) for name, x in step.arguments.items()}
        arguments |= {x: arguments[x].clone() for x in written_by(op) if isinstance(arguments.get(x), torch.Tensor)}
        return results_of(op, arguments, op(**arguments))

    def _value(self, x: Argument) -> Any:
        if x.tensor:
            return self._tensor(x.tensor)
        if x.items is not None:
            return [self._value(item) for item in x.items]
        if x.constant:
            if not isinstance(constant := vars(torch).get(x.constant), _CONSTANTS):
                raise NotModelledError(f"torch.{x.constant} is no dtype or layout")
            return constant
        return torch.device(self._device) if x.is_device else json.loads(x.value)

    def _tensor(self, x: Operand) -> Any:
        if x.input is not None:
            return self._inputs[x.input]
        if x.made is None:
            return torch.zeros(x.shape, dtype=self._value(Argument(constant=x.dtype)), device=self._device)
        made = self._program.made[x.made]
        result = self._results[made.step][made.result]
        if x.layout is None:
            return result
        if x.made not in self._storages:
            if made.base:
                flat = self._tensor(made.base).clone()
                flat.as_strided(*made.layout).copy_(result)
            else:
                outermost = sorted(range(result.ndim), key=lambda n: -made.layout.strides[n])
                flat = result.permute(outermost).clone(memory_format=torch.contiguous_format).view(-1)
            self._storages[x.made] = flat
        return self._storages[x.made].as_strided(*x.layout)
