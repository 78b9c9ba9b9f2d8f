"""Loads, stores and atomics, held to the tensors that a kernel was given. The stock interpreter follows any pointer."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from goldref.kernels.cuda.emulator.handles import handle_of, numbers

#: The address range of each tensor that the running kernel may reach.
buffers: list[range] = []


def addresses_of(tensor: torch.Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def _check(addresses: np.ndarray) -> None:
    if not addresses.size:
        return
    lowest, highest = int(addresses.min()), int(addresses.max())
    if any(lowest in buffer and highest in buffer for buffer in buffers):
        return
    # One access may gather from several tensors.
    if not np.any([(addresses >= x.start) & (addresses < x.stop) for x in buffers], axis=0).all():
        raise IndexError("a kernel reads or writes outside the tensors that it was given")


def _checked(access: Callable[..., Any], pointers_at: int, mask_at: int | None) -> Callable[..., Any]:
    def checked(builder: InterpreterBuilder, *args: Any, **kwargs: Any) -> Any:
        addresses = args[pointers_at].data
        # Before Triton 3.9 a block's mask is a bare array, whose `data` is a memoryview.
        _check(addresses if mask_at is None else addresses[np.asarray(args[mask_at].data)])
        return access(builder, *args, **kwargs)

    return checked


def _atomic(
    builder: InterpreterBuilder,
    op: Any,
    pointers: TensorHandle,
    values: TensorHandle,
    mask: TensorHandle,
    *args: Any,
    stock: Any = InterpreterBuilder.create_atomic_rmw,
) -> TensorHandle:
    """The stock interpreter cannot add bfloat16."""
    if not (op.name == "FADD" and values.dtype.scalar.is_bf16()):
        return stock(builder, op, pointers, values, mask, *args)
    before = handle_of(np.zeros(values.data.shape), tl.bfloat16)
    old, addends = numbers(before), numbers(values)
    for lane in zip(*np.nonzero(mask.data), strict=True):
        cell = np.asarray((ctypes.c_uint16 * 1).from_address(int(pointers.data[lane]))).view(old.dtype)
        old[lane] = cell[0]
        cell += addends[lane]
    return before


METHODS = {
    "create_masked_load": _checked(InterpreterBuilder.create_masked_load, pointers_at=0, mask_at=1),
    "create_masked_store": _checked(InterpreterBuilder.create_masked_store, pointers_at=0, mask_at=2),
    "create_atomic_rmw": _checked(_atomic, pointers_at=1, mask_at=3),
    "create_atomic_cas": _checked(InterpreterBuilder.create_atomic_cas, pointers_at=0, mask_at=None),
}
