"""Speed for Triton's interpreter, which spends most of its time rebuilding types. Nothing here changes a result."""

import functools
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from goldref.kernels.cuda.emulator.handles import numpy_dtype

#: The attributes of the first type of each name and shape. They include `sides`, and those of a tensor of that type.
_blocks: dict[tuple[str, tuple[int, ...]], dict[str, Any]] = {}


def _initialize_block(self: tl.block_type, element: tl.dtype, shape: Any, stock: Any = tl.block_type.__init__) -> None:
    sides = tuple([getattr(size, "value", size) for size in getattr(shape, "values", shape)])
    if (attributes := _blocks.get((element.name, sides))) is None:
        stock(self, element, shape)
        self.sides, self.of_tensor = sides, _tensor_attributes(self)
        _blocks[element.name, sides] = dict(vars(self))
    else:
        vars(self).update(attributes)


def _tensor_attributes(type: tl.dtype, stock: Any = tl.tensor.__init__) -> dict[str, Any]:
    stock(tensor := tl.tensor.__new__(tl.tensor), None, type)
    return vars(tensor)


_scalars: dict[str, dict[str, Any]] = {}


def _initialize_tensor(self: tl.tensor, handle: Any, type: tl.dtype) -> None:
    attributes = getattr(type, "of_tensor", None) or _scalars.get(type.name)
    if attributes is None:
        attributes = _scalars[type.name] = _tensor_attributes(type)
    vars(self).update(attributes, handle=handle)


_common_shape = functools.cache(np.broadcast_shapes)


def _stretched(x: tl.tensor, shape: tuple[int, ...]) -> tl.tensor:
    data = np.empty(shape, x.handle.data.dtype)
    data[...] = x.handle.data
    return tl.tensor(TensorHandle(data, x.handle.dtype), tl.block_type(x.dtype, list(shape)))


def _broadcast(semantic: TritonSemantic, a: tl.tensor, b: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    left, right = getattr(a.type, "sides", ()), getattr(b.type, "sides", ())
    if left == right:
        return a, b
    shape = _common_shape(left, right)
    return a if left == shape else _stretched(a, shape), b if right == shape else _stretched(b, shape)


def _cast(
    semantic: TritonSemantic, x: tl.tensor, dtype: tl.dtype, *args: Any, stock: Any = TritonSemantic.cast, **kwargs: Any
) -> tl.tensor:
    return x if x.dtype.name == getattr(dtype, "name", None) else stock(semantic, x, dtype, *args, **kwargs)


#: An object, the name of one of its attributes, and what replaces that.
SHORTCUTS = (
    (interpreter, "_get_np_dtype", numpy_dtype),
    (tl.block_type, "__init__", _initialize_block),
    (tl.tensor, "__init__", _initialize_tensor),
    (TritonSemantic, "broadcast_impl_value", _broadcast),
    (TritonSemantic, "cast", _cast),
)
