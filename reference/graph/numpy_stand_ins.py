"""What NumPy and `math` offer a function while it is traced, in place of that which never asks a Value.

np.asarray(x) and np.float32(x) would demand data, a buffer from np.zeros could not take a Value, and maths on
np.arange would escape the model. Only the traced code sees the stand-ins: other threads, imports and NumPy do not.
"""

import dis
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from goldref.reference.graph.elementwise import library
from goldref.reference.graph.indexing import take
from goldref.reference.graph.moves import full
from goldref.reference.graph.recorder import is_recording, refusal
from goldref.reference.graph.spec import is_float, is_modelled, name_of
from goldref.reference.graph.value import Value, constant, holds_value, lift, plain
from goldref.reference.library import LIBRARY

_OURS = ("numpy.", "ml_dtypes.", *(f"goldref.reference.{x}." for x in ("graph", "arithmetic", "formats")))
_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
_ONE_AT_A_TIME = threading.RLock()


def _taken_in(array: Any) -> Any:
    return constant(array) if is_modelled(name_of(array.dtype)) else array


def _converting(real: Callable[..., Any], copies: bool) -> Callable[..., Any]:
    def convert(x: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = copies, **options: Any) -> Any:
        if not holds_value(x):
            array = real(x, dtype, **options)
            if not is_float(name_of(array.dtype)):
                return _taken_in(array)
            return constant(real(x, np.float64, **options), array.dtype)
        if unknown := options.keys() - {"like", "subok"}:
            raise refusal(f"numpy.{real.__name__} with {', '.join(unknown)}")
        x = lift(x)
        return x.astype(dtype or x.dtype, copy=bool(copy))

    return convert


def _counting(real: Callable[..., Any]) -> Callable[..., Any]:
    def count(*args: Any, **options: Any) -> Any:
        args, options = plain((args, options))
        array = real(*args, **options)
        if not isinstance(array, np.ndarray):  # With the step beside it.
            return array
        if is_float(name_of(array.dtype)) and "dtype" in options:
            return constant(real(*args, **options | {"dtype": np.float64}), array.dtype)
        return _taken_in(array)

    return count


def _filling(value: int) -> Callable[..., Any]:
    return lambda shape, dtype=None, order="C", like=None: full(shape, value, dtype or float)


def _lifting(real: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *args, **options: real(lift(x), *args, **options)


def _of_math(name: str, real: Callable[..., float]) -> Callable[..., Any]:
    def function(x: Any, *more: Any) -> Any:
        return library(name, x.astype(float)) if isinstance(x, Value) and not more else real(x, *more)

    return function


class _StandsFor(type):
    """Of a class that passes for its only base, but takes Values too."""

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if issubclass(cls, np.generic) and holds_value(args):
            return lift(args[0]).astype(cls.__bases__[0])
        return cls.__bases__[0](*args, **options)

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, cls.__bases__[0]) or (issubclass(cls, np.ndarray) and isinstance(x, Value))

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.__bases__[0])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other == cls.__bases__[0]

    def __hash__(cls) -> int:
        return hash(cls.__bases__[0])


_TYPES = (np.ndarray, np.float16, np.float32, np.float64, np.int8, np.uint8, np.int16, np.int32, np.int64)
_STAND_INS: dict[str, dict[str, Any]] = {
    "numpy": {
        **{real.__name__: _StandsFor(real.__name__, (real,), {}) for real in _TYPES},
        **{f.__name__: _converting(f, f is np.array) for f in (np.array, np.asarray, np.asanyarray)},
        **{f.__name__: _counting(f) for f in (np.arange, np.linspace, np.eye, np.identity, np.tri)},
        **{f.__name__: _lifting(f) for f in (np.zeros_like, np.ones_like, np.empty_like, np.full_like)},
        **{name: _filling(value) for name, value in {"zeros": 0, "empty": 0, "ones": 1}.items()},
        "ascontiguousarray": _converting(np.ascontiguousarray, copies=True),
        "full": full,
        "take": take,
    },
    "math": {name: _of_math(name, getattr(math, name)) for name in LIBRARY},
}


def _instruction(frame: FrameType) -> str:
    """The one that it is running. From Python 3.12 a lookup that has run before reports the cache entries after it."""
    code, at = frame.f_code.co_code, frame.f_lasti
    while dis.opname[code[at]] == "CACHE":
        at -= 2
    return dis.opname[code[at]]


def _is_traced(frame: FrameType | None, name: str) -> bool:
    if not (frame and is_recording()) or f"{frame.f_globals.get('__name__')}.".startswith(_OURS):
        return False
    # An extension has no frame of its own, and would take a stand-in's result for an array's memory.
    if _instruction(frame) not in _LOOKUPS or name not in frame.f_code.co_names:
        return False
    while frame and frame.f_globals.get("__name__") != "goldref.reference.graph.numpy_tracing":
        if frame.f_code.co_name == "<module>":  # What an import makes outlives the trace.
            return False
        frame = frame.f_back
    return True


class _Module(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        stand_ins = _STAND_INS[super().__getattribute__("__name__")]
        if (name in stand_ins or name == "random") and _is_traced(sys._getframe(1), name):
            if name == "random":
                raise refusal("Randomness (numpy.random)", "pass the random numbers in as an argument")
            return stand_ins[name]
        return super().__getattribute__(name)


def _vectorized(real: Callable[..., Any], self: Any, *args: Any, **options: Any) -> Any:
    """A function of numbers does to a whole Value what it would do to each element, or is refused."""
    if not holds_value(args):
        return real(self, *args, **options)
    if self.signature or self.excluded:
        raise refusal("numpy.vectorize with a signature or excluded arguments")
    known = (partial(library, name) for name in LIBRARY if self.pyfunc is getattr(math, name))
    result = next(known, self.pyfunc)(*(x.astype(float) if _is_float(x) else x for x in args), **options)
    result = np.broadcast_to(lift(result), np.broadcast_shapes(*map(np.shape, args)))
    return result.astype(self.otypes[0] if self.otypes else result.dtype)


def _is_float(x: Any) -> bool:
    return isinstance(x, Value) and is_float(x.spec.dtype)


@contextmanager
def standing_in() -> Iterator[None]:
    with _ONE_AT_A_TIME:
        classes, call = (type(np), type(math)), np.vectorize.__call__
        np.__class__ = math.__class__ = _Module
        np.vectorize.__call__ = lambda self, *args, **options: _vectorized(call, self, *args, **options)  # type: ignore[method-assign]
        try:
            yield
        finally:
            np.__class__, math.__class__ = classes
            np.vectorize.__call__ = call  # type: ignore[method-assign]
