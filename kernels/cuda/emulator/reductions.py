"""Reductions and scans as trees, as a GPU does them, with the kernel's own function applied to whole tiles.

The stock interpreter sums the bit patterns of bfloat16, and calls any other function once for each element.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import ReduceOps, ScanOps, TensorHandle

from goldref.kernels.cuda.emulator.source import BranchOnTileError

Tensors = Sequence[tl.tensor]


def _tensors(arrays: Sequence[np.ndarray], like: Tensors) -> list[tl.tensor]:
    def tensor(data: np.ndarray, dtype: tl.dtype) -> tl.tensor:
        handle = TensorHandle(np.ascontiguousarray(data), dtype)  # A scalar becomes one element, as it must.
        return tl.tensor(handle, tl.block_type(dtype, list(data.shape)) if data.ndim else dtype)

    return [tensor(data, x.dtype) for data, x in zip(arrays, like, strict=True)]


def _combine(function: Any, like: Tensors, left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    """The function was written for scalars, so one that branches on them gets them one at a time."""
    try:
        return _apply(function, like, left, right)
    except BranchOnTileError:
        lanes = [
            _apply(function, like, *([x[lane] for x in side] for side in (left, right)))
            for lane in np.ndindex(left[0].shape)
        ]
        return [np.reshape(results, left[0].shape) for results in zip(*lanes, strict=True)]


def _apply(function: Any, like: Tensors, left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    results = function(*_tensors(left, like), *_tensors(right, like))
    results = results if isinstance(results, tuple | tl.tuple) else (results,)
    return [x.handle.data.reshape(left[0].shape) for x in results]


def _is_half(x: tl.tensor) -> bool:
    return x.dtype.is_bf16() or x.dtype.is_fp16()


def _reduce(op: ReduceOps, tensors: Tensors, stock: Any = ReduceOps.apply_impl) -> Any:
    plain = (tl.standard._sum_combine, tl.standard._elementwise_max, tl.standard._elementwise_min)
    if any(op.combine_fn is function for function in plain) and not _is_half(tensors[0]):
        return stock(op, tensors)
    shape = tensors[0].handle.data.shape
    arrays = [x.handle.data.ravel() if op.axis is None else np.moveaxis(x.handle.data, op.axis, 0) for x in tensors]
    while len(arrays[0]) > 1:  # Every axis is a power of two.
        arrays = _combine(op.combine_fn, tensors, [x[::2] for x in arrays], [x[1::2] for x in arrays])
    if op.keep_dims:
        arrays = [x.reshape((1,) * len(shape)) if op.axis is None else np.moveaxis(x, 0, op.axis) for x in arrays]
    return _tensors(arrays if op.keep_dims else [x[0] for x in arrays], tensors)


def _scan(op: ScanOps, tensors: Tensors) -> list[tl.tensor]:
    direction = slice(None, None, -1 if op.reverse else 1)
    arrays = [np.moveaxis(x.handle.data, op.axis, 0)[direction] for x in tensors]
    reach = 1
    while reach < len(arrays[0]):
        # Rolled rather than cut, since a tile's sides must stay powers of two.
        combined = _combine(op.combine_fn, tensors, [np.roll(x, reach, 0) for x in arrays], arrays)
        arrays = [np.concatenate([x[:reach], new[reach:]]) for x, new in zip(arrays, combined, strict=True)]
        reach *= 2
    return _tensors([np.moveaxis(x[direction], 0, op.axis) for x in arrays], tensors)


PATCHES = ((ReduceOps, "apply_impl", _reduce), (ScanOps, "apply_impl", _scan))
