"""Device memory as a careless kernel sees it. A read past the array that owns the buffer gives zero."""

import math

import numpy as np


def element_strides(x):
    return [stride // x.itemsize for stride in x.strides]


def dense_strides(shape):
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def owner(x):
    """The outermost array of which `x` is a view."""
    found = x
    while (x := getattr(x, "base", None)) is not None:
        found = x if isinstance(x, np.ndarray) else found
    return found


def read(x, *, shape=None, strides=None, offset=None):
    """Read the buffer behind `x`, with the given shape, strides or offset (in elements) in place of its own."""
    buffer = owner(x)
    if offset is None:
        offset = (x.ctypes.data - buffer.ctypes.data) // x.itemsize
    axes = np.indices(shape or x.shape, sparse=True)
    addresses = offset + sum(axis * stride for axis, stride in zip(axes, strides or element_strides(x), strict=True))
    flat = buffer.ravel("K").view(x.dtype)
    inside = (addresses >= 0) & (addresses < flat.size)
    out = np.zeros(addresses.shape, x.dtype)
    out[inside] = flat[addresses[inside]]
    return out


def wrapped(count, index_type):
    """The indices below `count` as `index_type` holds them, with negative ones clamped as a bounds check would."""
    return np.maximum(np.arange(count).astype(index_type), 0).astype(np.intp)


class Pool:
    """A caching allocator. New memory is zero, and recycled memory holds whatever was last written to it."""

    def __init__(self):
        self.memory = np.zeros(0, np.float32)

    def take(self, shape):
        size = math.prod(shape)
        if size > self.memory.size:
            self.memory = np.pad(self.memory, (0, size - self.memory.size))
        return self.memory[:size].reshape(shape)
