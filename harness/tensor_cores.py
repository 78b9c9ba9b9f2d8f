"""Dot products with the bits of NVIDIA's tensor cores.

>>> import numpy as np
>>> a = np.float32([1, 2**-12, 2**-12])
>>> [float(dot(a, a, np.float32(0), gpu=gpu, dtype="float16")) - 1 for gpu in ("v100", "a100")] == [0, 2**-23]
True
"""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from goldref.errors import UsageError, require_choice
from goldref.reference.formats import DTYPES, Array
from goldref.reference.tensor_cores import TENSOR_CORES

__all__ = ["dot"]

# What must hold the operands. A tensor core takes any float32 as tf32, and ignores its last 13 bits.
_STORAGE: dict[str, Any] = {
    "float16": DTYPES["float16"],
    "bfloat16": DTYPES["bfloat16"],
    "tf32": np.float32,
    "float8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8_e5m2": ml_dtypes.float8_e5m2,
}


def dot(a: ArrayLike, b: ArrayLike, c: ArrayLike, *, gpu: str, dtype: str) -> Array:
    """c + a.b over the last axis, as a float32 array with that GPU's own bits.

    The products are added in order, a block at a time, to a float32 accumulator that starts as `c`.

    Args:
        a: [..., K], of values that `dtype` holds. For tf32, any float32 values: they are cut to 11 bits.
        b: [..., K], likewise.
        c: [...], of float32 values. The leading axes of all three broadcast.
        gpu: v100, a100, ada, h100 or b200.
        dtype: float16, bfloat16, tf32, float8_e4m3fn or float8_e5m2.
    """
    require_choice("gpu", gpu, TENSOR_CORES)
    require_choice("dtype", dtype, _STORAGE)
    if dtype not in TENSOR_CORES[gpu]:
        reason = f"the model of {dtype} on b200 is not validated" if gpu == "b200" else f"{gpu} has no {dtype} products"
        raise UsageError(f"{reason}; for {gpu}, choose from {', '.join(TENSOR_CORES[gpu])}")
    a, b, c = _held("a", a, _STORAGE[dtype]), _held("b", b, _STORAGE[dtype]), _held("c", c, np.float32)
    shapes = f"a is {a.shape}, b is {b.shape} and c is {c.shape}"
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[-1]):
        raise UsageError(f"a and b need last axes of one length, but {shapes}")
    try:
        np.broadcast_shapes(a.shape[:-1], b.shape[:-1], c.shape)
    except ValueError:
        raise UsageError(f"c and the leading axes of a and b must broadcast, but {shapes}") from None
    return TENSOR_CORES[gpu][dtype].dot(a, b, c)


def _held(name: str, values: ArrayLike, storage: Any) -> Array:
    """`values` as float32, once it is known that `storage` holds each of them exactly."""
    try:
        x = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} is not an array: {error}") from error
    if not np.can_cast(x.dtype, np.float64):
        raise UsageError(f"{name} has dtype {x.dtype}; give a float32 array")
    with np.errstate(all="ignore"):
        x = x.astype(np.float64)
        held = x.astype(np.float32).astype(storage).astype(np.float32)
        lost = (held != x) & ~np.isnan(x)
    if lost.any():
        raise UsageError(f"{name} holds {x[lost][0]}, which {np.dtype(storage)} does not; round {name} to it first")
    return held
