"""Tracing a JAX function: its jaxpr is interpreted on Values."""

import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax

from goldref.reference.graph.graph import Graph, leaves, record
from goldref.reference.graph.jax_tracing.constants import Digits
from goldref.reference.graph.jax_tracing.interpreter import Interpreter, held
from goldref.reference.graph.jax_tracing.lines import users_line
from goldref.reference.graph.recorder import at
from goldref.reference.graph.spec import NotModelledError, Spec, is_float

_NEEDS_DATA = {
    jax.errors.TracerBoolConversionError: "Control flow that depends on data (bool of an array)",
    jax.errors.NonConcreteBooleanIndexError: "A shape that depends on data (indexing with a mask)",
    jax.errors.TracerArrayConversionError: "Giving a JAX argument to NumPy",
    jax.errors.TracerIntegerConversionError: "Turning data into a Python number",
    jax.errors.ConcretizationTypeError: "A Python number or a shape that depends on data",
}


def trace(function: Callable[..., Any], specs: Mapping[str, Spec], options: Mapping[str, Any]) -> Graph:
    def jaxpr_for(specs: Mapping[str, Spec]) -> Any:
        # JAX would sort the keys of a dict of outputs.
        flat = jax.make_jaxpr(lambda *arrays: leaves(function(*arrays, **options)))
        return flat(*(jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in specs.values()))

    name = getattr(function, "__name__", "the function")
    try:
        closed = jaxpr_for(specs)
    except tuple(_NEEDS_DATA) as error:
        what = next(what for kind, what in _NEEDS_DATA.items() if isinstance(error, kind))
        frames = [(x.filename, x.lineno or 0) for x in reversed(traceback.extract_tb(error.__traceback__))]
        advice = "a reference must work under jax.jit"
        raise NotModelledError(f"{what} is not modelled; {advice}\n  at {users_line(frames) or name}") from error
    interpreter = Interpreter(Digits(_in_float32(jaxpr_for, specs)))

    def interpreted(*arrays: Any) -> list[Any]:
        with at(name):
            # JAX narrows 64-bit arguments as they arrive.
            arguments = [x.astype(aval.dtype, copy=False) for x, aval in zip(arrays, closed.in_avals, strict=True)]
            return [held(x) for x in interpreter.call(closed, arguments)]

    return record(interpreted, specs)


def _in_float32(jaxpr_for: Callable[[Mapping[str, Spec]], Any], specs: Mapping[str, Spec]) -> Any:
    """The jaxpr whose constants have more digits; None if there is none.

    Not float64: even a scoped jax.enable_x64 leaves float64 copies of the user's tables in JAX's caches.
    """
    wide = {name: x._replace(dtype="float32") if is_float(x.dtype) else x for name, x in specs.items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            return None if wide == specs else jaxpr_for(wide)
    except Exception:  # The user's code may object in any way, and its constants are then taken as they are.
        return None
