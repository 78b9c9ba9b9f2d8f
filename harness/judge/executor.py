"""The one way to reach a kernel, wherever it runs: in this process, in another, or long ago with files for answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from goldref.kernels.backend import Device
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Case
from goldref.ops.op import OutputSpec

#: Stands in for a device that nothing has named.
UNOPENED = Device("unknown device", "not opened", emulated=False)


@dataclass(frozen=True)
class Interface:
    """What a kernel takes.

    Attributes:
        features: The op's optional keywords that it handles.
        own_keywords: Its keywords that the op does not know.
        unusual_defaults: The features whose default in its signature is not the op's.
        import_path: Its module and its name there, if a script can import it.
        buffers: The ways in which it can take a buffer for its output. If it `needs_buffer`, it must.
        lacks: The op's omittable option, if it cannot be called with that. If it `can_omit`, it can be without.
        stand_ins: Those that it takes. It then has these `positional` arguments, and is not given the `replaced` ones.
        misfit: Why it cannot be called with the op's own signature, if it cannot.
    """

    features: tuple[str, ...]
    own_keywords: tuple[str, ...] = ()
    unusual_defaults: tuple[str, ...] = ()
    import_path: tuple[str, str] | None = None
    buffers: tuple[str, ...] = ()
    needs_buffer: bool = False
    lacks: str = ""
    can_omit: bool = False
    misfit: str = ""
    stand_ins: tuple[str, ...] = ()
    positional: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()


class Request(NamedTuple):
    """One call and the outputs that it needs, both in the kernel's own conventions.

    Attributes:
        backward: Whether the outputs are gradients.
        hold: Whether to keep the kernel's own arguments and outputs, for `reread` and `time`.
        writable: The arguments that the kernel may change.
        primals, cotangents: The arguments whose gradients are wanted, and the option that weighs each of its outputs.
        written: By output, the argument that the kernel writes it to.
        out_first: Whether the output's buffer goes before the arrays, and not by keyword.
        spare: How many more outputs it returns, which nobody asked for.
        withheld: The options that it has built in, and so is not given.
    """

    call: Call
    outputs: tuple[OutputSpec, ...]
    backward: bool = False
    hold: bool = False
    primals: tuple[str, ...] = ()
    cotangents: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    written: Mapping[str, str] = MappingProxyType({})
    out_first: bool = False
    spare: int = 0
    withheld: tuple[str, ...] = ()


class GaveUpError(Exception):
    """Experiments have cost too many processes to go on."""


class Executor(ABC):
    interface: Interface
    #: Whether it runs in a process of its own, which `close` ends and the next call starts anew.
    isolated = False
    #: Whether it can answer calls other than those of its cases.
    is_live = True

    @abstractmethod
    def call(self, request: Request) -> Outputs:
        """The outputs as NumPy arrays. Raises FailureError or UnsupportedError if there are none."""

    def device(self) -> Device:
        return UNOPENED

    def reread(self) -> Outputs | None:
        """The outputs of the last call that was held, as they are now; None if its memory cannot be seen."""
        return None

    def time(self, rivals: Sequence["Executor"]) -> list[tuple[float, ...]]:
        """The seconds in each round of its held call, and then of each rival's."""
        raise NotImplementedError

    @contextmanager
    def on_case(self, case: Case) -> Iterator[None]:
        """The calls of one case, which share its time limit."""
        yield

    @contextmanager
    def experimenting(self) -> Iterator[None]:
        """Calls that are no verdict. One that ends the process is unsupported, and many raise GaveUpError."""
        yield

    def check_time(self) -> None:  # noqa: B027  # Most have no limit.
        """Raise if the time for its calls, and for judging them, is up."""

    def close(self) -> None:  # noqa: B027  # Most hold nothing.
        """Let go of its process and its device until the next call."""
