"""Keeping the judge's floating-point state apart from the kernel's.

A library built with -ffast-math, or torch.set_flush_denormal, makes the whole thread flush subnormals. The reference
would then lose the very numbers that the kernel loses, and agree with it.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from goldref.errors import UsageError

_LIBC = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
#: More than any platform's fenv_t.
_BYTES = 256


def _current() -> Any:
    _LIBC.fegetenv(state := ctypes.create_string_buffer(_BYTES))
    return state


def _default() -> Any:
    """C's FE_DFL_ENV, where that macro's value is known."""
    if sys.platform == "darwin":
        return ctypes.byref(ctypes.c_char.in_dll(_LIBC, "_FE_DFL_ENV"))
    return ctypes.c_void_p(-1) if sys.platform == "linux" else _current()


_DEFAULT = _default()
#: While the judge works, the state that its caller had.
_callers: ContextVar[Any] = ContextVar("callers", default=None)


@contextmanager
def standard_floats() -> Iterator[None]:
    """Round to nearest and keep subnormals, then give the caller's state back."""
    before = _current()
    token = _callers.set(_callers.get() or before)
    try:
        _LIBC.fesetenv(_DEFAULT)
        if not sys.float_info.min / 2:
            raise UsageError("this thread flushes subnormals, and goldref cannot stop it; pass isolate=True")
        yield
    finally:
        _callers.reset(token)
        _LIBC.fesetenv(before)


class KernelFloats:
    """One kernel's own state. It starts as that of goldref's caller, and keeps whatever the kernel makes of it."""

    def __init__(self, state: Any = None) -> None:
        self._state = state

    def copy(self) -> "KernelFloats":
        return KernelFloats(self._state)

    @contextmanager
    def applied(self) -> Iterator[None]:
        before = _current()
        _LIBC.fesetenv(self._state or _callers.get() or before)
        try:
            yield
        finally:
            self._state = _current()
            _LIBC.fesetenv(before)
