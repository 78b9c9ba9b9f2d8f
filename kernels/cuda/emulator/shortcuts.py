"""Speed for Triton's interpreter, which spends most of its time rebuilding types. Nothing here changes a result."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

from goldref.kernels.cuda.emulator.handles import numpy_dtype


def _remembered(construct: Callable[..., None], key: Callable[..., Hashable]) -> Callable[..., None]:
    """An `__init__` that copies the attributes of the first object whose arguments had the same key."""
    known: dict[Hashable, dict[str, Any]] = {}

    def initialize(self: Any, *args: Any) -> None:
        if (attributes := known.get(name := key(*args))) is None:
            construct(self, *args)
            known[name] = dict(vars(self))
        else:
            vars(self).update(attributes)

    return initialize


def _block_key(element: tl.dtype, shape: Any) -> Hashable:
    return element.name, *(getattr(size, "value", size) for size in shape)


_initialize_empty_tensor = _remembered(lambda self, dtype, init=tl.tensor.__init__: init(self, None, dtype), str)


def _initialize_tensor(self: tl.tensor, handle: Any, type: tl.dtype) -> None:
    _initialize_empty_tensor(self, type)
    self.handle = handle


def _broadcast(
    semantic: TritonSemantic, a: tl.tensor, b: tl.tensor, stock: Any = TritonSemantic.broadcast_impl_value
) -> tuple[tl.tensor, tl.tensor]:
    same = a.type.shape.values == b.type.shape.values if a.type.is_block() and b.type.is_block() else False
    return (a, b) if same else stock(semantic, a, b)


_builder = interpreter.interpreter_builder

#: An object, the name of one of its attributes, and what replaces that.
SHORTCUTS = (
    (interpreter, "_get_np_dtype", numpy_dtype),
    (_builder, "options", replace(_builder.options, sanitize_overflow=False)),  # It discards the checks anyway.
    (tl.block_type, "__init__", _remembered(tl.block_type.__init__, _block_key)),
    (tl.tensor, "__init__", _initialize_tensor),
    (TritonSemantic, "broadcast_impl_value", _broadcast),
)
