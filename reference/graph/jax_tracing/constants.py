"""The digits that JAX drops from constants: in a bfloat16 jaxpr, `x * 0.999` is a product with 1."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from goldref.reference.formats import Array, widen
from goldref.reference.graph.jax_tracing.lines import lines_of
from goldref.reference.graph.spec import is_float

#: Every decimal with no more digits than this survives a trip through float32.
_FLOAT32_DIGITS = 6


class Digits:
    """The constants of the function as traced in float32, by place: the line, and the primitive that reads them."""

    def __init__(self, wide: Any) -> None:
        self._found: dict[Hashable, list[Array]] = defaultdict(list)
        if wide is not None:
            self._collect(wide, "")

    def _collect(self, jaxpr: Any, caller: str) -> None:
        for x in getattr(jaxpr, "consts", ()):
            self._add(None, x)
        for equation in jaxpr.eqns:
            users_line, line = lines_of(equation, caller)
            for operand in equation.invars:
                if isinstance(operand, Literal):
                    self._add((line, equation.primitive.name), operand.val)
            for param in equation.params.values():
                for part in param if isinstance(param, tuple) else [param]:
                    if isinstance(part, ClosedJaxpr | Jaxpr):
                        self._collect(part, users_line)

    def _add(self, place: Hashable, x: Any) -> None:
        if is_float(str(jax.typeof(x).dtype)) and not isinstance(x, jax.Ref):
            self._found[place, np.shape(x)].append(_as_typed(np.asarray(x)))

    def of(self, place: Hashable, x: Array) -> Array:
        """In float64, the one constant at `place` that rounds to `x`. Failing that, `x` itself."""
        with np.errstate(over="ignore"):
            fitting = [
                wide
                for wide in self._found[place, x.shape]
                if np.array_equal(wide.astype(np.float32).astype(x.dtype), x)
            ]
        # A constant that overflows is infinite in the function as it is written.
        if fitting and np.isfinite(x).all() and all(np.array_equal(wide, fitting[0]) for wide in fitting):
            return fitting[0]
        return _as_typed(x)


def _as_typed(x: Array) -> Array:
    """In float64. A scalar is never seen wider than float32, but a short decimal can be read back."""
    if x.dtype == np.float32 and not x.ndim and np.float32(short := float(f"{x.item():.{_FLOAT32_DIGITS}g}")) == x:
        return np.asarray(short)
    return widen(x)
