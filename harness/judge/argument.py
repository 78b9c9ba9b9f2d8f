"""An array on loan to a kernel."""

import numpy as np

from goldref.judge.frameworks import Framework
from goldref.judge.layouts import place
from goldref.judge.verdict import UnsupportedError
from goldref.reference.formats import Array


class Argument:
    """One array as the kernel gets it, and the means to tell whether the kernel wrote to it."""

    def __init__(self, framework: Framework, x: Array, layout: str | None) -> None:
        if not framework.has_dtype(x.dtype.name):
            raise UnsupportedError(f"its framework has no {x.dtype.name} arrays, and it declares no packing into bytes")
        self._framework, self._shape = framework, x.shape
        self._view: tuple[list[int], int] | None = None
        if layout is None:
            self._original, self._buffer = x, framework.put(x)
            self.value = self._buffer
            if x.dtype.kind in "iu":  # JAX narrows them.
                self._original = framework.get(self._buffer)
        else:
            self._original, strides, offset = place(x, layout)
            self._buffer = framework.put(self._original)
            self.value = framework.view(self._buffer, x.shape, strides, offset)
            self._view = strides, offset

    def has_intact_surroundings(self) -> bool:
        """For an array that the kernel is to write to."""
        now = self._framework.get(self._buffer)
        if self._view is None or now.shape != self._original.shape:
            return now.shape == self._original.shape and now.dtype == self._original.dtype
        own, original = (Framework(None).view(x, self._shape, *self._view) for x in (now, self._original))
        own[...] = original
        return self._equals_original(now)

    def is_intact(self) -> bool:
        try:
            now = self._framework.share(self._buffer)
        except RuntimeError:  # JAX deletes a donated array.
            return False
        return self._equals_original(now)

    def _equals_original(self, now: Array) -> bool:
        bits = f"u{now.itemsize}"
        same_type = now.dtype == self._original.dtype and tuple(self.value.shape) == self._shape
        return same_type and np.array_equal(now.view(bits), self._original.view(bits))
