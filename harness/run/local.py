"""Calling a Python function in this process."""

import dis
import math
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from goldref.judge.argument import Argument
from goldref.judge.executor import Executor, Request
from goldref.judge.float_state import KernelFloats
from goldref.judge.frameworks import load_framework
from goldref.judge.verdict import FailureError, UnsupportedError
from goldref.kernels.backend import Device, Kernel
from goldref.ops.call import Outputs
from goldref.ops.modules import flattened, in_dtype
from goldref.ops.op import OutputSpec
from goldref.ops.signature import Signature
from goldref.results.origin import device_of
from goldref.run.autodiff import differentiated
from goldref.run.binding import Binding
from goldref.run.timing import Job, time_in_turns

_DIRTY_BYTES = 1 << 24
#: They raise NotImplementedError for what a kernel asks of them by mistake.
_FRAMEWORK_PACKAGES = ("numpy", "torch", "triton", "jax", "jaxlib", "mlx")


class Local(Executor):
    """Making one raises UsageError if the kernel's signature does not fit its op."""

    def __init__(self, op: Signature, kernel: Kernel, floats: KernelFloats, device: Device | None = None) -> None:
        self._kernel, self._floats, self._device, self._op = kernel, floats, device, op
        self._arrays = load_framework(kernel.framework, kernel.device)
        self._binding = Binding(op, kernel)
        self.interface = replace(self._binding.interface, import_path=import_path(kernel.function))

    def _forward(self, function: Callable[..., Any], request: Request, arguments: Mapping[str, Any]) -> Any:
        positional, keywords = self._binding.arranged(arguments, request)
        result = self._op.ordered(function(*positional, **keywords))
        if not request.spare:
            return result
        if len(outputs := flattened(result)) <= request.spare and not request.written:
            raise FailureError(
                "type", f"it is declared to return {self._op.output_switch}'s output always, but did not"
            )
        return outputs[: -request.spare]

    def call(self, request: Request) -> Outputs:
        call, kernel, arrays = request.call, self._kernel, self._arrays
        arguments = {name: Argument(arrays, x, call.layouts.get(name)) for name, x in call.tensors.items()}
        scalars = deepcopy(call.scalars)
        keywords = self._binding.defaults | scalars | {name: argument.value for name, argument in arguments.items()}
        job: Callable[..., Any] = partial(self._forward, in_dtype(kernel.function, call.dtype, kernel.device), request)
        if request.backward:
            job = differentiated(job, kernel.framework, request.primals, request.cotangents)
        sizes = {math.prod(spec.shape) * width for spec in request.outputs for width in (2, 4)}
        arrays.dirty_allocator([size for size in sizes if size <= _DIRTY_BYTES] * 3)
        try:
            # What a kernel's NumPy code overflows shows in its output; as a warning it would depend on the filters.
            with np.errstate(all="ignore"), arrays.current(), self._floats.applied():
                outputs = self._unpack(request, job(keywords), keywords)
                arrays.wait(outputs)
            copies = tuple(map(arrays.get, outputs))
        except FailureError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, NotImplementedError) and _is_deliberate(error):
                raise UnsupportedError(f"it raised NotImplementedError: {error}") from error
            frame = traceback.extract_tb(error.__traceback__)[-1]
            message = f"it raised {type(error).__name__}: {error} (at {frame.filename}:{frame.lineno})"
            raise FailureError("exception", message) from error

        for name in request.written.values():
            if not arguments[name].has_intact_surroundings():
                raise FailureError("side-effect", f"it wrote outside {name}, or changed its shape or dtype")
        writable = (*request.writable, *request.written.values())
        changed = [name for name, argument in arguments.items() if not (name in writable or argument.is_intact())]
        if changed := changed + [name for name, value in scalars.items() if value != call[name]]:
            message = f"it changed its input {', '.join(changed)}, or the memory around it; work on a copy"
            raise FailureError("side-effect", message)
        if request.hold:
            self._held, self._job = outputs, Job(partial(job, keywords), arrays.wait)
        return copies

    def _unpack(self, request: Request, result: Any, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
        specs = request.outputs
        if request.written:
            return self._with_written(request, flattened([result]), arguments)
        is_nested = len(specs) > 1 or request.backward or request.spare or self._op.nests_outputs
        return self._checked(specs, flattened(result) if is_nested else (result,))

    def _with_written(self, request: Request, given: tuple[Any, ...], arguments: Mapping[str, Any]) -> tuple[Any, ...]:
        """What it writes to its arguments is read from those, and it may return any of them as well."""
        specs, arrays = request.outputs, self._arrays
        written = {name: arguments[argument] for name, argument in request.written.items()}
        others = tuple(x for x in given if not any(x is y for y in written.values()))
        expected = specs if len(given) == len(specs) else tuple(x for x in specs if x.name not in written)
        outputs = self._checked(expected, given if len(given) == len(specs) else others)
        returned = dict(zip((x.name for x in expected), outputs, strict=True))
        arrays.wait([*given, *written.values()])
        for name in (name for name in written if returned.get(name, written[name]) is not written[name]):
            if arrays.share(returned[name]).tobytes() != arrays.share(written[name]).tobytes():
                message = f"the {name} that it returned is not what it left in {request.written[name]}"
                raise FailureError("side-effect", message)
        return tuple((returned | written)[x.name] for x in specs)

    def _checked(self, specs: Sequence[OutputSpec], outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(outputs) != len(specs) or not all(map(self._arrays.holds_numbers, outputs)):
            found = ", ".join(map(self._arrays.describe, outputs))
            wanted = f"({', '.join(spec.name for spec in specs)}) as {self._kernel.framework} arrays"
            mend = f"return {wanted}, or name another framework" if specs else "return None, or what it wrote to"
            raise FailureError("type", f"it returned ({found}); {mend}")
        return outputs

    def reread(self) -> Outputs:
        return tuple(map(self._arrays.get, self._held))

    def time(self, rivals: Sequence[Executor]) -> list[tuple[float, ...]]:
        with self._arrays.current(), self._floats.applied():
            return time_in_turns([x._job for x in (self, *rivals) if isinstance(x, Local)])

    def device(self) -> Device:
        return self._device or device_of(self._kernel.framework, self._kernel.device)


def _is_deliberate(error: BaseException) -> bool:
    """Whether it comes from a `raise` statement outside the frameworks, and not from a call into native code."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    assert last
    is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] in ("RAISE_VARARGS", "RERAISE")
    return is_raise and last.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in _FRAMEWORK_PACKAGES


def import_path(function: Callable[..., Any]) -> tuple[str, str] | None:
    """Its module and its name there, if those lead back to it."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    try:
        return (module, name) if attrgetter(name)(sys.modules[module]) is function else None
    except (AttributeError, KeyError):
        return None
