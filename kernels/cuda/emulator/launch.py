"""One launch of a kernel in the repaired interpreter."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.backends.nvidia.compiler import CUDAOptions
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder
from triton.runtime.jit import TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from goldref.kernels.cuda.emulator import arithmetic, dots, externs, memory, reductions, source
from goldref.kernels.cuda.emulator.handles import handle_of
from goldref.kernels.cuda.emulator.shortcuts import SHORTCUTS
from goldref.kernels.cuda.gpus import Gpu

#: An object, the name of one of its attributes, and what replaces that.
Patch = tuple[Any, str, Any]

MAX_GRID = (2**31 - 1, 65535, 65535)
#: Keywords of a launch that go to the compiler, such as `num_warps`.
_OPTIONS = {field.name for field in dataclasses.fields(CUDAOptions)}
_ABSENT = object()
_INTERPRETER_OPTIONS = interpreter.InterpreterOptions(
    allowed_dot_input_precisions=CUDAOptions.allowed_dot_input_precisions,
    sanitize_overflow=False,  # It would compute the checks and then discard them.
)

#: Methods of the interpreter's builder, and what replaces them.
REPAIRS: dict[str, Callable[..., Any]] = {
    **arithmetic.METHODS,
    **memory.METHODS,
    **externs.METHODS,
    "create_dot": lambda builder, *args: dots.dot(builder.gpu, *args),
    "create_fadd": dots.add,
}


@contextmanager
def patched(patches: Iterable[Patch]) -> Iterator[None]:
    """`unittest.mock.patch` is too slow for the thousand of these that every launch makes."""
    originals = []
    try:
        for owner, name, value in patches:
            originals.append((owner, name, vars(owner).get(name, _ABSENT)))
            setattr(owner, name, value)
        yield
    finally:
        for owner, name, original in reversed(originals):
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


@functools.cache
def _language() -> list[Patch]:
    """What the stock interpreter does to `triton.language`, which it would work out again at every call."""
    scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    patches = [(owner, name, vars(owner)[name]) for owner, name, _ in scope._changes]
    scope.restore()
    return patches


def _patches(gpu: Gpu) -> list[Patch]:
    return [
        *_language(),
        *((InterpreterBuilder, method, repair) for method, repair in REPAIRS.items()),
        (InterpreterBuilder, "gpu", gpu),
        (interpreter.interpreter_builder, "options", _INTERPRETER_OPTIONS),
        (TritonSemantic, "dot", dots.marking_folds),
        *source.PATCHES,
        *reductions.PATCHES,
        *SHORTCUTS,
    ]


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, TensorWrapper | TensorDescriptor):
        yield from _tensors_in(value.base)
    elif isinstance(value, tuple):
        for item in value:
            yield from _tensors_in(item)


def _scalar(value: float, dtype: tl.dtype) -> tl.tensor:
    return tl.tensor(handle_of(np.array([value]), dtype), dtype)


def _runtime_value(value: Any, *, specialise: bool = True) -> Any:
    """What a compiled kernel would see: floats are float32, and the integer 1 is a compile-time constant."""
    if isinstance(value, tuple):
        items = [_runtime_value(item, specialise=specialise) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, bool):
        return _scalar(value, tl.int1)
    if isinstance(value, float):
        return _scalar(value, tl.float32)
    if isinstance(value, int) and value == 1 and specialise:
        return tl.constexpr(1)
    return interpreter._implicit_cvt(value)


def _argument(parameter: Any, value: Any) -> Any:
    if parameter.is_constexpr:
        return source.callable_from_python(value)
    if parameter.annotation_type and isinstance(value, int | float):
        return _scalar(value, tl.str_to_ty(parameter.annotation_type, None))
    return _runtime_value(value, specialise=not parameter.do_not_specialize)


def launch(
    gpu: Gpu, kernel: triton.JITFunction, grid: Any, args: Any, kwargs: Any, reachable: Iterable[torch.Tensor]
) -> None:
    """Run each program of the grid in turn. It may touch the tensors among its arguments, and those `reachable`."""
    keywords = {name: x for name, x in kwargs.items() if name in kernel.arg_names or name not in _OPTIONS}
    bound = kernel.signature.bind(*args, **keywords)
    bound.apply_defaults()
    given = dict(bound.arguments)
    grid = (*(grid(given) if callable(grid) else grid), 1, 1)[:3]
    if any(size > limit for size, limit in zip(grid, MAX_GRID, strict=True)):
        raise ValueError(f"the grid {grid} exceeds CUDA's limit of {MAX_GRID}")
    tensors = list(_tensors_in((*given.values(), *reachable)))
    if strays := {str(x.device) for x in tensors} - {"cpu"}:
        raise ValueError(f"an emulated kernel takes tensors on the CPU, and got one on {strays.pop()}")
    memory.buffers[:] = map(memory.addresses_of, tensors)
    # A GPU is silent about overflow and NaN, in masked lanes above all.
    with patched(_patches(gpu)), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        arguments = {parameter.name: _argument(parameter, given[parameter.name]) for parameter in kernel.params}
        interpreter.interpreter_builder.set_grid_dim(*grid)
        for z, y, x in itertools.product(*map(range, reversed(grid))):  # A GPU hands out x fastest.
            interpreter.interpreter_builder.set_grid_idx(x, y, z)
            source.call(kernel, **arguments)
