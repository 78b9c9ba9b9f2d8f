"""Walking a jaxpr: calls are inlined, loops unrolled, and branches computed and selected.

An operand is a Value, or a NumPy array if it holds integers or booleans that do not depend on the arguments. So masks,
counters and most indices are worked out here, once.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from goldref.reference.graph.jax_tracing.constants import Digits
from goldref.reference.graph.jax_tracing.indexing import INDEXING
from goldref.reference.graph.jax_tracing.lines import is_jaxs_own, lines_of
from goldref.reference.graph.jax_tracing.primitives import RULES, select
from goldref.reference.graph.recorder import at, refusal
from goldref.reference.graph.reductions import inexact
from goldref.reference.graph.spec import is_float
from goldref.reference.graph.value import Value, constant
from goldref.reference.library import UNIT

#: The primitives that only call a jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "composite": "jaxpr",
}
_RANDOM = ("random_", "rng_", "threefry", "philox")
_MOST_PASSES = 2**14


def held(x: Any) -> Any:
    """An operand as a Value. What is broadcast is stored once."""
    if isinstance(x, Value):
        return x
    return np.broadcast_to(constant(x[tuple(slice(None if step else 1) for step in x.strides)]), x.shape)


class Interpreter:
    def __init__(self, digits: Digits) -> None:
        self._digits, self._users_line = digits, ""
        self._lines: dict[tuple[int, str], tuple[str, str]] = {}

    def call(self, closed: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr, caller = getattr(closed, "jaxpr", closed), self._users_line
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        closed_over = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))

        def read(x: Any, place: Hashable) -> Any:
            if isinstance(x, Literal):
                return self._constant(x.val, x.aval, place)
            if x not in values:
                values[x] = self._constant(closed_over[x], x.aval, None)
            return values[x]

        for equation in _needed(jaxpr):
            if (id(equation), caller) not in self._lines:
                self._lines[id(equation), caller] = lines_of(equation, caller)
            self._users_line, line = self._lines[id(equation), caller]
            with at(line) if line else nullcontext():
                operands = [read(x, (line, equation.primitive.name)) for x in equation.invars]
                values.update(zip(equation.outvars, self._results(equation, operands), strict=True))
        self._users_line = caller
        return [read(x, None) for x in jaxpr.outvars]

    def _constant(self, x: Any, aval: Any, place: Hashable) -> Any:
        if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
            raise refusal("Randomness (a jax.random key)", "pass the random numbers as an argument")
        if isinstance(x, jax.Ref):
            raise refusal("A jax.Ref", "the function must hold no state")
        array = np.asarray(x, aval.dtype)
        if array.dtype.kind in "biu":
            return array
        if not is_float(array.dtype.name):
            raise refusal(f"The dtype {array.dtype.name}")
        return constant(self._digits.of(place, array), array.dtype)

    def _results(self, equation: Any, operands: list[Any]) -> list[Any]:
        name, params, avals = equation.primitive.name, equation.params, [x.aval for x in equation.outvars]
        control: dict[str, Callable[..., list[Any]]] = {"scan": self._scan, "while": self._while, "cond": self._cond}
        if name in _CALLS:
            results = self.call(params[_CALLS[name]], operands)
            is_variance = params.get("name") == "_var" and is_jaxs_own(params["jaxpr"]) and len(operands) == 2
            return [_any_variance(params["jaxpr"], operands[0], *results)] if is_variance else results
        if name == "call_hi_primitive":
            return self.call(_expanded(params["_prim"]), operands)
        if name in control:
            return control[name](operands, **params)
        if name.startswith(_RANDOM):
            raise refusal(f"Randomness (jax.random, {name})", "pass the random numbers as an argument")
        if name not in RULES and name not in INDEXING:
            raise refusal(f"The JAX primitive {name}")
        if name in RULES and any(isinstance(x, Value) for x in operands):
            operands = [held(x) for x in operands]
        with np.errstate(all="ignore"):
            results = (RULES.get(name) or INDEXING[name])(*operands, **params, out=avals[0])
        results = results if equation.primitive.multiple_results else [results]
        return [_as(aval, x) for aval, x in zip(avals, results, strict=True)]

    def _scan(self, operands: list[Any], *, jaxpr: Any, length: int, reverse: bool, **params: Any) -> list[Any]:
        if "ft_in" in params:  # From JAX 0.11.
            num_consts, num_carry, _ = map(len, params["ft_in"].unpack())
        else:
            num_consts, num_carry = params["num_consts"], params["num_carry"]
        shared, carry, inputs = _split(operands, num_consts, num_carry)
        order, steps = slice(None, None, -1 if reverse else 1), []
        for step in range(length)[order]:
            carry, outputs = _split(self.call(jaxpr, [*shared, *carry, *(x[step, ...] for x in inputs)]), num_carry)
            steps.append(outputs)
        if not steps:
            return [*carry, *(_as(x, np.zeros((0, *x.shape), int), (0, *x.shape)) for x in jaxpr.out_avals[num_carry:])]
        return [*carry, *map(np.stack, zip(*steps[order], strict=True))]

    def _while(
        self, operands: list[Any], *, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
    ) -> list[Any]:
        for_test, for_body, carry = _split(operands, cond_nconsts, body_nconsts)
        for _ in range(_MOST_PASSES):
            (goes_on,) = self.call(cond_jaxpr, [*for_test, *carry])
            if isinstance(goes_on, Value) or goes_on.ndim:
                advice = "use lax.scan, or lax.fori_loop with fixed bounds, and mask the steps that do not count"
                raise refusal("A while loop whose length depends on data", advice)
            if not goes_on:
                return carry
            carry = self.call(body_jaxpr, [*for_body, *carry])
        raise refusal(f"A while loop of more than {_MOST_PASSES} passes")

    def _cond(self, operands: list[Any], *, branches: Sequence[Any], **params: Any) -> list[Any]:
        index, *arguments = operands
        if params.get("branches_platforms"):
            raise refusal("lax.platform_dependent")
        if not isinstance(index, Value):
            return self.call(branches[int(index)], arguments)
        outcomes = [self.call(branch, arguments) for branch in branches]
        return [select(index, *map(held, cases)) for cases in zip(*outcomes, strict=True)]


def _expanded(primitive: Any) -> Any:
    """The jaxpr that one of JAX's high-level primitives, such as searchsorted, stands for."""
    flat = jax.make_jaxpr(lambda *arrays: primitive.expand(*jax.tree.unflatten(primitive.in_tree, arrays)))
    return flat(*primitive.in_avals_flat)


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the results depend on. So jax.debug.print is skipped."""
    live, needed = {x for x in jaxpr.outvars if not isinstance(x, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if not live.isdisjoint(equation.outvars):
            live.update(x for x in equation.invars if not isinstance(x, Literal))
            needed.append(equation)
    return needed[::-1]


def _split(items: list[Any], *counts: int) -> list[list[Any]]:
    ends = np.cumsum(counts).tolist()
    return [items[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]


def _as(aval: Any, x: Any, shape: tuple[int, ...] | None = None) -> Any:
    """A rule's result, with the shape and the dtype that JAX gives it."""
    if not isinstance(x, Value):
        x = np.asarray(x).astype(aval.dtype, copy=False) if aval.dtype.kind in "biu" else constant(x, aval.dtype)
    return np.broadcast_to(x.astype(aval.dtype, copy=False), aval.shape if shape is None else shape)


def _any_variance(closed: Any, x: Any, variance: Any) -> Any:
    """jnp.var takes two passes. A kernel may as well use Welford's update, which passes on the rounding of its mean."""
    axes = [equation.params["axes"] for equation in closed.eqns if equation.primitive.name == "reduce_sum"]
    if not (isinstance(x, Value) and axes):
        return variance
    mean = x.astype("float32").mean(axes[0]).reshape(variance.shape)
    return inexact(variance, 2 * UNIT * abs(mean) * np.sqrt(variance.astype("float32")))
