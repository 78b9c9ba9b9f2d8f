"""The numbers in the interpreter's tensors. It keeps bfloat16 and FP8 as unsigned bit patterns."""

import functools

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

#: By Triton's name, the types that NumPy lacks.
PACKED = {"bf16": ml_dtypes.bfloat16, "fp8e4nv": ml_dtypes.float8_e4m3fn, "fp8e5": ml_dtypes.float8_e5m2}

_scalar_dtype = functools.cache(interpreter._get_np_dtype)


def numpy_dtype(dtype: tl.dtype) -> np.dtype:
    """The type in which the interpreter stores `dtype`."""
    return np.dtype(np.uint64) if dtype.scalar.is_ptr() else _scalar_dtype(dtype.scalar)


def numbers(handle: TensorHandle) -> np.ndarray:
    packed = PACKED.get(handle.dtype.scalar.name)
    return handle.data.view(packed) if packed else handle.data


def handle_of(values: np.ndarray, dtype: tl.dtype) -> TensorHandle:
    """`values`, rounded to the nearest `dtype`."""
    stored = numpy_dtype(dtype)
    packed = PACKED.get(dtype.name)
    return TensorHandle(values.astype(packed).view(stored) if packed else values.astype(stored, copy=False), dtype)
