"""Runs or compiles Triton kernels with no GPU. Only this file and `shortcuts.py` use Triton's private API.

Triton's interpreter is switched on for one call at a time rather than by TRITON_INTERPRET, so the same process can
still compile. It is repaired where it differs from a GPU: it treats bfloat16 as integers, truncates casts to it,
ignores tf32, keeps float arguments in double precision, and follows any pointer.
"""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import ml_dtypes
import numpy as np
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from goldref.kernels.cuda.shortcuts import SHORTCUTS, numpy_dtype

#: The emulator takes the tiles of this compute capability.
EMULATED_ARCH = 90
MAX_GRID = (2**31 - 1, 65535, 65535)

#: The address range of each tensor that the running kernel was given.
_buffers: list[range] = []


def _numbers(handle: TensorHandle) -> np.ndarray:
    """The interpreter keeps bfloat16 as uint16 bit patterns."""
    return handle.data.view(ml_dtypes.bfloat16) if handle.dtype.scalar.is_bf16() else handle.data


def _handle(numbers: np.ndarray, dtype: tl.dtype) -> TensorHandle:
    if dtype.is_bf16():
        return TensorHandle(numbers.astype(ml_dtypes.bfloat16).view(np.uint16), dtype)
    return TensorHandle(numbers.astype(numpy_dtype(dtype), copy=False), dtype)


def _cast(builder: InterpreterBuilder, source: TensorHandle, dtype: tl.dtype) -> TensorHandle:
    return _handle(_numbers(source), dtype.scalar)


def _binary(
    builder: InterpreterBuilder,
    left: TensorHandle,
    right: TensorHandle,
    op: np.ufunc,
    stock: Callable[..., TensorHandle] = InterpreterBuilder.binary_op,
) -> TensorHandle:
    if not left.dtype.scalar.is_bf16():
        return stock(builder, left, right, op)
    result = op(_numbers(left), _numbers(right))
    return _handle(result, tl.int1 if result.dtype == bool else tl.bfloat16)


def _dot(
    builder: InterpreterBuilder, a: TensorHandle, b: TensorHandle, total: TensorHandle, precision: Any, *_: Any
) -> TensorHandle:
    left, right = (_numbers(operand).astype(np.float32) for operand in (a, b))
    if precision.name == "TF32":  # Tensor cores ignore the low 13 bits.
        left, right = ((operand.view(np.int32) & -0x2000).view(np.float32) for operand in (left, right))
    return _handle(left @ right + total.data, total.dtype.scalar)


def _exp(builder: InterpreterBuilder, x: TensorHandle) -> TensorHandle:
    """In float32 a GPU computes 2^(x log2 e), and the rounding of that product is most of its error."""
    single = x.data.dtype == np.float32
    return _handle(np.exp2(x.data * np.float32(np.log2(np.e))) if single else np.exp(x.data), x.dtype.scalar)


def _bounds_checked(access: Callable[..., Any], mask_at: int) -> Callable[..., Any]:
    def checked(builder: InterpreterBuilder, *args: Any) -> Any:
        addresses = args[0].data[args[mask_at].data]
        if addresses.size:
            lowest, highest = int(addresses.min()), int(addresses.max())
            if not any(lowest in buffer and highest in buffer for buffer in _buffers):
                raise IndexError("a kernel reads or writes outside the tensors that it was given")
        return access(builder, *args)

    return checked


#: Methods of the interpreter's builder, and what replaces them.
REPAIRS: dict[str, Callable[..., Any]] = {
    "cast_impl": _cast,
    "binary_op": _binary,
    "get_bf16": lambda builder, value: _handle(np.array([value], np.float32), tl.bfloat16),
    "create_dot": _dot,
    "create_exp": _exp,
    "create_masked_load": _bounds_checked(InterpreterBuilder.create_masked_load, mask_at=1),
    "create_masked_store": _bounds_checked(InterpreterBuilder.create_masked_store, mask_at=2),
}


@functools.cache
def _python_body(function: Callable[..., Any]) -> Callable[..., Any]:
    return interpreter.InterpretedFunction(function).rewrite()


def _call_device_function(function: triton.JITFunction, *args: Any, **kwargs: Any) -> Any:
    return _python_body(function.fn)(*args, **kwargs)


def _kernel_argument(value: Any) -> Any:
    """What a compiled kernel would see: floats are float32, and the integer 1 is a compile-time constant."""
    if isinstance(value, tuple):
        return tuple(map(_kernel_argument, value))
    if isinstance(value, float):
        return tl.tensor(_handle(np.array([value]), tl.float32), tl.float32)
    if isinstance(value, int) and value == 1:
        return tl.constexpr(1)
    return interpreter._implicit_cvt(value)


def _interpret(kernel: triton.JITFunction, *args: Any, grid: tuple[int, ...], **kwargs: Any) -> None:
    grid = (*grid, 1, 1)[:3]
    if any(size > limit for size, limit in zip(grid, MAX_GRID, strict=True)):
        raise ValueError(f"the grid {grid} exceeds CUDA's limit of {MAX_GRID}")
    given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
    storages = (value.untyped_storage() for value in given.values() if isinstance(value, torch.Tensor))
    _buffers[:] = (range(storage.data_ptr(), storage.data_ptr() + storage.nbytes()) for storage in storages)
    arguments = [given[p.name] if p.is_constexpr else _kernel_argument(given[p.name]) for p in kernel.params]
    interpreter.interpreter_builder.set_grid_dim(*grid)
    for program in itertools.product(*map(range, grid)):
        interpreter.interpreter_builder.set_grid_idx(*program)
        _call_device_function(kernel, *arguments)


@contextmanager
def _stand_in_gpu(arch: int, launch: Callable[..., None]) -> Iterator[None]:
    """Make Triton see a GPU of compute capability `arch`, and hand every `kernel[grid](...)` to `launch`."""
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
        get_current_device=lambda: f"stand-in sm_{arch}",  # Compiled kernels are cached by device.
        get_current_stream=lambda device: None,
    )
    with patch.object(triton.runtime.driver, "_active", driver), patch.object(triton.JITFunction, "run", launch):
        yield


@contextmanager
def _interpreting() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(_stand_in_gpu(EMULATED_ARCH, _interpret))
        for method, repair in REPAIRS.items():
            stack.enter_context(patch.object(InterpreterBuilder, method, repair, create=True))
        # A GPU is silent about overflow and NaN, in masked lanes above all.
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(np.errstate(all="ignore"))
        # The stock interpreter would patch the language again at every call of a device function.
        stack.enter_context(patch.object(triton.JITFunction, "__call__", _call_device_function))
        for owner, name, shortcut in SHORTCUTS:
            stack.enter_context(patch.object(owner, name, shortcut))
        stack.callback(interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core})).restore)
        # Triton 3.6 reads loop bounds in a way that NumPy 2.4 refuses.
        stack.enter_context(patch.object(tl.tensor, "__index__", lambda scalar: scalar.handle.data.item()))
        yield


def emulated(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, taking CPU tensors, with the kernels that it launches run by the repaired interpreter."""
    return _interpreting()(function)


@contextmanager
def compiling(arch: int) -> Iterator[list[Any]]:
    """Compile each launch for compute capability `arch` instead of running it, and collect the compiled kernels.

    Tensors may be on the "meta" device. Arguments are specialised exactly as they would be on that GPU.
    """
    compiled: list[Any] = []
    run = triton.JITFunction.run

    def compile_only(kernel: triton.JITFunction, *args: Any, **kwargs: Any) -> None:
        compiled.append(run(kernel, *args, **kwargs | {"warmup": True}))

    with _stand_in_gpu(arch, compile_only):
        yield compiled
