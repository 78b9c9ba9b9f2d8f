"""What a model's run leaves to be judged. It is plain data, so it can be judged on another machine."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from goldref.kernels.backend import Device
from goldref.reference.formats import Array

#: Fused attention has a name on each backend, and is recorded under this one.
ATTENTION = "aten.scaled_dot_product_attention.default"


class Layout(NamedTuple):
    """Where a tensor lies in its storage, in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class Operand:
    """A tensor in a program: one of its inputs, or what one of its steps made. With neither, its values do not count.

    Attributes:
        made: The number of a Made.
        layout: The part of that storage that is read, unless it is just what the step returned.
    """

    shape: tuple[int, ...]
    dtype: str
    input: int | None = None
    made: int | None = None
    layout: Layout | None = None


@dataclass(frozen=True)
class Argument:
    """One of these is set, unless the argument is None. `constant` names a dtype or the like in `torch`."""

    tensor: Operand | None = None
    items: "tuple[Argument, ...] | None" = None
    constant: str | None = None
    is_device: bool = False
    #: As JSON, which keeps 1, 1.0, True and infinity apart.
    value: str = "null"


@dataclass(frozen=True)
class Step:
    """One ATen op, and "file.py:12: text" of the line that called it."""

    op: str
    source: str
    arguments: dict[str, Argument]


@dataclass(frozen=True)
class Made:
    """A storage after a step: one of the step's results lies at `layout`, over what `base` held."""

    step: int
    result: int
    layout: Layout
    base: Operand | None = None


@dataclass(frozen=True)
class Program:
    """The ops that a run took to some tensors. The values of the `static` inputs decide shapes."""

    steps: tuple[Step, ...]
    made: tuple[Made, ...]
    outputs: tuple[Operand, ...]
    static: tuple[int, ...] = ()


class Basis(StrEnum):
    """What says which outputs are right."""

    OP = "op"
    OWN_CODE = "own code"
    REFERENCE = "reference"


@dataclass(frozen=True)
class ModuleCall:
    """One call of one module.

    Attributes:
        kind: The module's class.
        number: Calls are numbered as they start.
        step: 0 for the model's first forward pass, and then each decode step's.
    """

    module: str
    kind: str
    number: int
    step: int


@dataclass(frozen=True)
class Observation:
    """Outputs that a module call gave, with the program that defines them. Without one it only has a `remark`.

    Attributes:
        order: Its place in the order of execution.
        what: The op, or the outputs.
        device: The type of the device that gave them.
        remark: Why there is no program; or else what the run showed that would explain a failure.
        cause: With such a remark, its kind of diagnosis.
        covers: The calls of other modules whose faults would show here too.
        is_spoiled: Whether a NaN or an infinity left the module, where none came in.
        is_same: Whether the reference gave the same bits, so that there is nothing more to judge.
        names: Of the outputs.
        ties: How many rows may honestly differ, since the program follows one way of breaking their ties.
        leads: How the module differs from the reference's, in its weights, settings and ops.
        is_tentative: Whether it counts only if a later comparison of this call with the reference is no pass.
        blamed: The call that a failure is put down to, if not this one.
    """

    call: ModuleCall
    order: int
    basis: Basis
    what: str
    program: Program | None = None
    device: str = "cpu"
    remark: str = ""
    cause: str = ""
    covers: tuple[int, ...] = ()
    is_spoiled: bool = False
    is_same: bool = False
    names: tuple[str, ...] = ()
    ties: int = 0
    leads: tuple[str, ...] = ()
    is_tentative: bool = False
    blamed: ModuleCall | None = None


@dataclass(frozen=True)
class Audited:
    """The model that was run, and whether it returned a NaN or an infinity."""

    name: str
    dtype: str
    device: Device
    caveats: tuple[str, ...] = ()
    is_spoiled: bool = False


@dataclass(frozen=True, eq=False)
class Observed:
    """An observation with its tensors."""

    seen: Observation
    inputs: list[Array] = field(default_factory=list)
    outputs: list[Array] = field(default_factory=list)


def mapped(tree: Any, kind: type, change: Any) -> Any:
    """An op's arguments, with each of that `kind` changed."""
    if isinstance(tree, kind):
        return change(tree)
    return [mapped(x, kind, change) for x in tree] if isinstance(tree, list | tuple) else tree


def found_in(tree: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    mapped(tree, kind, found.append)
    return found
