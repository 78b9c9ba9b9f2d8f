"""Strided views inside poisoned buffers: a kernel that ignores strides or reads out of bounds meets NaN."""

import math
from typing import NamedTuple

import numpy as np

from goldref.judge.frameworks import Framework
from goldref.reference.formats import E2M1, Array, largest_of

LAYOUTS = ("guarded", "offset", "transposed", "permuted", "padded", "strided", "broadcast", "sliced", "batch-swapped")

_GUARD = 1024


class Placement(NamedTuple):
    """Where an array lies in a flat buffer, in elements."""

    buffer: Array
    strides: list[int]
    offset: int


def place(x: Array, layout: str) -> Placement:
    """Lay `x` out in memory.

    "guarded" is contiguous; "offset" is too, but misaligned; "transposed" swaps the last two axes in memory and
    "permuted" the two before the last; "padded" slices longer rows; "strided" takes every other element; "broadcast"
    gives stride 0 to each axis along which `x` repeats; "sliced" takes the first rows of taller matrices, as from a
    cache; "batch-swapped" swaps the first two axes in memory. Two names, as in "transposed-padded", are both changes.
    """
    changes = [name for name in LAYOUTS if name in layout]
    axes = list(range(x.ndim))
    for swap in map({"transposed": 2, "permuted": 3, "batch-swapped": max(x.ndim, 2)}.get, changes):
        if swap and x.ndim >= swap:
            axes[-swap], axes[1 - swap] = axes[1 - swap], axes[-swap]
    strides, extent = [0] * x.ndim, 2 if "strided" in changes else 1
    for axis in reversed(axes):
        if "broadcast" in changes and (x == x.take([0], axis)).all():
            continue
        strides[axis] = extent
        extent *= x.shape[axis] + (3 if "padded" in changes or ("sliced" in changes and axis == x.ndim - 2) else 0)

    poison = -1 if np.issubdtype(x.dtype, np.integer) else math.nan
    if x.dtype.name == E2M1:  # It has no NaN.
        poison = largest_of(E2M1)
    buffer = np.full(extent + 2 * _GUARD, np.array(poison).astype(x.dtype))
    offset = _GUARD + ("offset" in changes)
    Framework(None).view(buffer, x.shape, strides, offset)[...] = x
    return Placement(buffer, strides, offset)
