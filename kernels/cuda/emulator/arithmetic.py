"""Casts and elementwise arithmetic, as a GPU does them.

The stock interpreter computes with the bit patterns of bfloat16, truncates casts to it, and uses NumPy's exact
functions where Triton emits approximate instructions. Before 3.9 it also rounds an FMA twice.
"""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from goldref.kernels.cuda.emulator import approximations
from goldref.kernels.cuda.emulator.approximations import INSTRUCTIONS
from goldref.kernels.cuda.emulator.handles import PACKED, handle_of, numbers

Method = Callable[..., TensorHandle]


def _cast(builder: InterpreterBuilder, source: TensorHandle, dtype: tl.dtype) -> TensorHandle:
    return handle_of(numbers(source), dtype.scalar)


def _convert(builder: InterpreterBuilder, source: TensorHandle, dtype: tl.dtype, rounding: Any = None) -> TensorHandle:
    """Casts that involve FP8 or name a rounding."""
    dtype, values = dtype.scalar, numbers(source).astype(np.float64)
    for side in (source.dtype.scalar, dtype):
        if side.is_fp8() and side.name not in PACKED:
            raise NotImplementedError(f"the emulator has no {side.name}; NVIDIA's FP8 types are fp8e4nv and fp8e5")
    if dtype.is_fp8():  # The instruction saturates.
        largest = float(ml_dtypes.finfo(PACKED[dtype.name]).max)
        values = np.clip(values, -largest, largest)
    result = handle_of(values, dtype)
    if rounding is not None and rounding.name == "RTZ":
        bits = result.data.view(f"u{result.data.itemsize}")
        bits -= np.abs(numbers(result).astype(np.float64)) > np.abs(values)
    return result


def _unary(builder: InterpreterBuilder, x: TensorHandle, op: np.ufunc) -> TensorHandle:
    return handle_of(op(numbers(x)), x.dtype.scalar)


def _binary(
    builder: InterpreterBuilder,
    left: TensorHandle,
    right: TensorHandle,
    op: np.ufunc,
    stock: Method = InterpreterBuilder.binary_op,
) -> TensorHandle:
    dtype = left.dtype.scalar
    if left.data.dtype == bool:
        return stock(builder, left, right, op)
    result = op(numbers(left), numbers(right))
    return handle_of(result, tl.int1 if result.dtype == bool else dtype)


def _fma(builder: InterpreterBuilder, x: TensorHandle, y: TensorHandle, z: TensorHandle) -> TensorHandle:
    """A wider type holds the product exactly. Rounding the sum twice is wrong once in 2^29, for float32."""
    wide = np.longdouble if z.data.dtype == np.float64 else np.float64
    return handle_of(numbers(x).astype(wide) * numbers(y).astype(wide) + numbers(z).astype(wide), z.dtype.scalar)


def _clamp(
    builder: InterpreterBuilder, x: TensorHandle, low: TensorHandle, high: TensorHandle, nans: Any
) -> TensorHandle:
    greater, lesser = (np.fmax, np.fmin) if nans.name == "NONE" else (np.maximum, np.minimum)
    return handle_of(lesser(greater(numbers(x), numbers(low)), numbers(high)), x.dtype.scalar)


def _lowered_to(instruction: Callable[..., np.ndarray], exact: Callable[..., np.ndarray]) -> Method:
    """An operation that is `instruction` in float32, and `exact` in float64."""

    def operation(builder: InterpreterBuilder, *operands: TensorHandle) -> TensorHandle:
        dtype = operands[0].dtype.scalar
        if dtype.is_fp64():
            return handle_of(exact(*map(numbers, operands)), dtype)
        return handle_of(instruction(*(numbers(x).astype(np.float32, copy=False) for x in operands)), dtype)

    return operation


#: Methods of the interpreter's builder, and the instruction that Triton compiles each to.
LOWERINGS: dict[str, tuple[str, Callable[..., np.ndarray]]] = {
    "create_exp2": ("ex2.approx.ftz.f32", np.exp2),
    "create_fdiv": ("div.full.f32", np.divide),
    "create_approx_divf": ("div.approx.f32", np.divide),
    "create_sqrt": ("sqrt.approx.ftz.f32", np.sqrt),
    "create_rsqrt": ("rsqrt.approx.ftz.f32", lambda x: 1 / np.sqrt(x)),
}

METHODS: dict[str, Method] = {
    "cast_impl": _cast,
    "create_fp_to_fp": _convert,
    "unary_op": _unary,
    "binary_op": _binary,
    "get_bf16": lambda builder, value: handle_of(np.array([value], np.float32), tl.bfloat16),
    "create_fma": _fma,
    "create_clampf": _clamp,
    "create_maxnumf": lambda builder, x, y: builder.binary_op(x, y, np.fmax),
    "create_minnumf": lambda builder, x, y: builder.binary_op(x, y, np.fmin),
    "create_exp": _lowered_to(approximations.exp, np.exp),
    **{method: _lowered_to(INSTRUCTIONS[name], exact) for method, (name, exact) in LOWERINGS.items()},
}
