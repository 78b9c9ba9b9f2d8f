"""Moving arrays between NumPy and the framework that a kernel speaks."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from goldref.errors import UsageError, require_choice
from goldref.reference.formats import DTYPES, E2M1, NARROW_FLOATS, Array
from goldref.registry import require_extra

_BFLOAT16 = DTYPES["bfloat16"]
_NOT_IN_NUMPY = ("bfloat16", "float8_e5m2fnuz", *NARROW_FLOATS)
_ARRAY_TYPES = {"numpy": "ndarray", "torch": "Tensor", "jax": "Array", "mlx.core": "array"}


class Framework:
    """NumPy, and the interface of the others."""

    #: Whether its arrays can be strided views, it takes gradients, and the platform itself flushes float32 subnormals.
    has_views = True
    #: Whether a kernel can write to an array that it is given.
    is_mutable = True
    differentiates = False
    flushes_subnormals = False
    array_type: Any = (np.ndarray, np.generic)  # A whole sum is a scalar.

    def __init__(self, device: str | None) -> None:
        if device not in (None, "cpu"):
            raise ValueError("NumPy arrays live on the cpu")

    def has_dtype(self, name: str) -> bool:
        """Whether it has arrays with one element of this NumPy or ml_dtypes type at each index."""
        return True

    def put(self, x: Array) -> Any:
        """A fresh, writable copy."""
        return np.array(x, order="C")

    def get(self, x: Any) -> Array:
        """A NumPy copy."""
        return np.array(self.share(x))

    def share(self, x: Any) -> Array:
        """As NumPy, without a copy unless it is on another device."""
        return np.asarray(x)

    def holds_numbers(self, x: Any) -> bool:
        """Whether it is an array of this framework whose values can be read."""
        is_hollow = getattr(x, "is_meta", False) or (isinstance(x, np.ndarray) and x.dtype.kind in "OSUMm")
        return isinstance(x, self.array_type) and not is_hollow

    def describe(self, x: Any) -> str:
        hollow = " that holds no numbers" * (isinstance(x, self.array_type) and not self.holds_numbers(x))
        return f"{type(x).__module__}.{type(x).__name__}{hollow}"

    def view(self, buffer: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        """A window on a flat buffer, with strides and offset counted in elements."""
        size = buffer.itemsize
        return np.ndarray(shape, buffer.dtype, buffer.view(np.uint8), offset * size, [step * size for step in strides])

    def wait(self, outputs: Any) -> None:
        """Return once the device has computed `outputs`."""

    def current(self) -> AbstractContextManager[object]:
        """Make its device the current one, which is where Triton launches."""
        return nullcontext()

    def dirty_allocator(self, sizes: Sequence[int]) -> None:
        """Free blocks of these byte sizes full of NaN, for a kernel that reads uninitialised memory to find."""
        blocks = [np.full(size, 0xFF, np.uint8) for size in sizes]
        del blocks


class Torch(Framework):
    differentiates = True

    def __init__(self, device: str | None) -> None:
        self._torch = import_module("torch")
        self._device = self._torch.empty(0, device=device).device
        self.array_type = self._torch.Tensor

    def has_dtype(self, name: str) -> bool:
        return hasattr(self._torch, name)

    def put(self, x: Array) -> Any:
        if x.dtype.name in _NOT_IN_NUMPY:
            return self.put(x.view(f"i{x.itemsize}")).view(getattr(self._torch, x.dtype.name))
        return self._torch.from_numpy(np.array(x, order="C")).to(self._device, copy=True)

    def share(self, x: Any) -> Array:
        if (name := str(x.dtype).removeprefix("torch.")) in _NOT_IN_NUMPY:
            return self.share(x.detach().view(getattr(self._torch, f"int{8 * x.element_size()}"))).view(name)
        if name == f"{E2M1}_x2":  # Packed pairs, which kernels also keep as plain bytes.
            return self.share(x.detach().view(self._torch.uint8))
        if not hasattr(np, name):
            raise TypeError(f"goldref does not support the dtype {x.dtype}")
        return x.numpy(force=True)

    def view(self, buffer: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        return buffer.as_strided(shape, strides, offset)

    def wait(self, outputs: Any) -> None:
        if self._device.type == "mps":  # It has one device, and takes no argument.
            self._torch.mps.synchronize()
        elif self._device.type != "cpu":
            self._torch.get_device_module(self._device).synchronize(self._device)

    def current(self) -> AbstractContextManager[object]:
        return self._torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext()

    def dirty_allocator(self, sizes: Sequence[int]) -> None:
        blocks = [self._torch.full((size,), 0xFF, dtype=self._torch.uint8, device=self._device) for size in sizes]
        del blocks


class Jax(Framework):
    has_views = False
    is_mutable = False
    differentiates = True
    flushes_subnormals = True  # XLA does, on CPUs and TPUs, and a kernel cannot ask it not to.

    def __init__(self, device: str | None) -> None:
        self._jax = import_module("jax")
        platform, _, index = (device or "").partition(":")
        self._device = self._jax.devices(platform)[int(index or 0)] if device else None
        self.array_type = self._jax.Array

    def put(self, x: Array) -> Any:
        return self._jax.device_put(np.array(x, order="C"), self._device)

    def wait(self, outputs: Any) -> None:
        self._jax.block_until_ready(outputs)

    def dirty_allocator(self, sizes: Sequence[int]) -> None:
        # Sent from the host, since making them on the device would compile a program for every size.
        for block in self._jax.block_until_ready([self.put(np.full(size, 0xFF, np.uint8)) for size in sizes]):
            block.delete()


class Mlx(Framework):
    is_mutable = False
    differentiates = True

    def __init__(self, device: str | None) -> None:
        # MLX's memory is unified: the kernel, not the array, chooses the device.
        self._mx = import_module("mlx.core")
        self.array_type = self._mx.array

    def has_dtype(self, name: str) -> bool:
        return name not in NARROW_FLOATS

    def put(self, x: Array) -> Any:
        if x.dtype == _BFLOAT16:
            return self.put(x.view(np.uint16)).view(self._mx.bfloat16)
        return self._mx.array(np.array(x, order="C"))

    def share(self, x: Any) -> Array:
        self.wait(x)  # An error during evaluation would abort the process if it were first met inside np.array.
        if x.dtype == self._mx.bfloat16:
            return self.share(x.view(self._mx.uint16)).view(_BFLOAT16)
        return np.asarray(x)

    def view(self, buffer: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        return self._mx.as_strided(buffer, shape, strides, offset)

    def wait(self, outputs: Any) -> None:
        self._mx.eval(outputs)

    def dirty_allocator(self, sizes: Sequence[int]) -> None:
        self.wait([self._mx.contiguous(self._mx.full((size,), 0xFF, self._mx.uint8)) for size in sizes])


FRAMEWORKS: dict[str, type[Framework]] = {"numpy": Framework, "torch": Torch, "jax": Jax, "mlx": Mlx}


@cache
def load_framework(name: str, device: str | None = None) -> Framework:
    require_choice("framework", name, FRAMEWORKS)
    require_extra(name, [name])
    try:
        return FRAMEWORKS[name](device)
    except (AssertionError, LookupError, RuntimeError, ValueError) as error:  # torch asserts that it has CUDA.
        raise UsageError(f"{name} cannot use device {device!r} ({error}); name another, or leave it out.") from error


def framework_of(x: object) -> str | None:
    """A framework that made an array has been imported already, so none is imported here."""
    if isinstance(x, np.generic):
        return "numpy"
    for module, kind in _ARRAY_TYPES.items():
        if isinstance(x, getattr(sys.modules.get(module), kind, ())):
            return module.partition(".")[0]
    return None
