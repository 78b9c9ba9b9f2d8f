"""Calling a Python function in this process."""

import dis
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from goldref.errors import UsageError, require_choice
from goldref.judge.argument import Argument
from goldref.judge.executor import Executor, Interface, Request
from goldref.judge.float_state import KernelFloats
from goldref.judge.frameworks import load_framework
from goldref.judge.verdict import FailureError, UnsupportedError
from goldref.kernels.backend import Device, Kernel
from goldref.ops.call import Outputs
from goldref.ops.modules import flattened, forward_of, in_dtype
from goldref.ops.signature import Signature
from goldref.results.origin import device_of
from goldref.run.autodiff import differentiated
from goldref.run.timing import Job, time_in_turns

_DIRTY_BYTES = 1 << 24
#: They raise NotImplementedError for what a kernel asks of them by mistake.
_FRAMEWORK_PACKAGES = ("numpy", "torch", "triton", "jax", "jaxlib", "mlx")


class Local(Executor):
    """Making one raises UsageError if the kernel's signature does not fit its op."""

    def __init__(self, op: Signature, kernel: Kernel, floats: KernelFloats, device: Device | None = None) -> None:
        self._kernel, self._floats, self._device, self._op = kernel, floats, device, op
        self._arrays = load_framework(kernel.framework, kernel.device)
        self._spelling = _spelling(op, kernel.keywords)
        signature = _signature(op, kernel)
        given = {name: signature.parameters.get(self._spelling.get(name, name)) for name in op.features}
        named = {name: x for name, x in given.items() if x}
        # They are always passed, since its defaults may not be the op's.
        self._defaults = {name: op.features[name] for name in named}
        try:
            bound = _bound(op, signature, self._spelled(dict.fromkeys(op.required) | self._defaults))
        except TypeError as error:
            raise UsageError(
                f"{kernel.name}{signature} cannot be called as {op}: {error}. Wrap it in a function "
                "that takes the arrays by position and the options by keyword; those with a default may be left out."
            ) from error
        takes_any = any(x.kind is x.VAR_KEYWORD for x in signature.parameters.values())
        for name in () if takes_any else kernel.keywords:
            require_choice(f"keyword of {kernel.name},", name, signature.parameters)
        self.interface = Interface(
            tuple(name for name in op.features if name in named or (takes_any and name not in op.extensions)),
            tuple(x.name for x in signature.parameters.values() if x.name not in bound.arguments and _is_named(x)),
            tuple(name for name, x in named.items() if x.default is not op.features[name]),
            import_path(kernel.function),
        )

    def _spelled(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {self._spelling.get(name, name): x for name, x in options.items()}

    def _forward(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        positional, keywords = self._op.arrange(arguments)
        return self._op.ordered(function(*positional, **self._spelled(keywords)))

    def call(self, request: Request) -> Outputs:
        call, kernel, arrays = request.call, self._kernel, self._arrays
        arguments = {name: Argument(arrays, x, call.layouts.get(name)) for name, x in call.tensors.items()}
        scalars = deepcopy(call.scalars)
        keywords = self._defaults | scalars | {name: argument.value for name, argument in arguments.items()}
        job: Callable[..., Any] = partial(self._forward, in_dtype(kernel.function, call.dtype, kernel.device))
        if request.backward:
            job = differentiated(job, kernel.framework, request.primals, request.cotangents)
        sizes = {math.prod(spec.shape) * width for spec in request.outputs for width in (2, 4)}
        arrays.dirty_allocator([size for size in sizes if size <= _DIRTY_BYTES] * 3)
        try:
            # What a kernel's NumPy code overflows shows in its output; as a warning it would depend on the filters.
            with np.errstate(all="ignore"), arrays.current(), self._floats.applied():
                outputs = self._unpack(request, job(keywords))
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

        changed = [
            name for name, argument in arguments.items() if not (name in request.writable or argument.is_intact())
        ]
        if changed := changed + [name for name, value in scalars.items() if value != call[name]]:
            message = f"it changed its input {', '.join(changed)}, or the memory around it; work on a copy"
            raise FailureError("side-effect", message)
        if request.hold:
            self._held, self._job = outputs, Job(partial(job, keywords), arrays.wait)
        return copies

    def _unpack(self, request: Request, result: Any) -> tuple[Any, ...]:
        specs = request.outputs
        outputs = flattened(result) if len(specs) > 1 or request.backward or self._op.nests_outputs else (result,)
        if len(outputs) != len(specs) or not all(map(self._arrays.holds_numbers, outputs)):
            found = ", ".join(map(self._arrays.describe, outputs))
            wanted = f"({', '.join(spec.name for spec in specs)}) as {self._kernel.framework} arrays"
            raise FailureError("type", f"it returned ({found}); return {wanted}, or name another framework")
        return outputs

    def reread(self) -> Outputs:
        return tuple(map(self._arrays.get, self._held))

    def time(self, rivals: Sequence[Executor]) -> list[tuple[float, ...]]:
        with self._arrays.current(), self._floats.applied():
            return time_in_turns([x._job for x in (self, *rivals) if isinstance(x, Local)])

    def device(self) -> Device:
        return self._device or device_of(self._kernel.framework, self._kernel.device)


def _spelling(op: Signature, keywords: Mapping[str, str]) -> dict[str, str]:
    """By the op's name for an option, the kernel's."""
    if not isinstance(keywords, Mapping):
        raise UsageError('give `keywords` as a dict from its names to ours, such as {"is_causal": "causal"}')
    for ours in keywords.values():
        require_choice(f"{op.name} option", ours, [*op.required, *op.features])
    spelling = {ours: name for name, ours in keywords.items()}
    if len(spelling) < len(keywords) or keywords.keys() & ({*op.required, *op.features} - spelling.keys()):
        raise UsageError(f"keywords is {keywords}; give each option one name, which no other option has")
    return spelling


def _signature(op: Signature, kernel: Kernel) -> inspect.Signature:
    if not callable(kernel.function):
        raise UsageError(f"the kernel must be a function like {op}, not {kernel.function!r}")
    try:
        return inspect.signature(forward_of(kernel.function))
    except ValueError:  # A built-in such as torch.matmul: it takes what every kernel must, and what is declared.
        required = [name for name in op.required if name not in kernel.keywords.values()]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature(
            [inspect.Parameter(name, kind) for name in (*op.positional, *required, *kernel.keywords)]
        )


def _bound(op: Signature, signature: inspect.Signature, keywords: Mapping[str, Any]) -> inspect.BoundArguments:
    """A kernel that fits only a variant is let in. If it does not declare that convention, its diagnosis names it."""
    for positional in (op.positional, *op.variants):
        with suppress(TypeError):
            return signature.bind(*positional, **keywords)
    return signature.bind(*op.positional, **keywords)


def _is_named(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)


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
