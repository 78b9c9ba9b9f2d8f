"""JAX's primitives in NumPy's words. A rule gets the operands, the parameters, and the type of the result as `out`."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import ml_dtypes
import numpy as np
from jax.lax import RoundingMethod

from goldref.reference.formats import FLOAT_FORMATS
from goldref.reference.graph.choosing import order, top_k
from goldref.reference.graph.elementwise import library, rsqrt, sigmoid
from goldref.reference.graph.jax_tracing.products import PRODUCTS, padded
from goldref.reference.graph.recorder import refusal
from goldref.reference.graph.reductions import inexact, stop_gradient
from goldref.reference.graph.spec import is_float
from goldref.reference.graph.value import Value, composite, constant, lift
from goldref.reference.library import LIBRARY

#: By the bits of the exponent and of the stored significand.
_DTYPES = {(8, 7): "bfloat16", (5, 10): "float16", (4, 3): "float8_e4m3fn", (5, 2): "float8_e5m2"}


def _convert(x: Any, *, out: Any, **_: Any) -> Any:
    if not (out.dtype.kind in "biu" or is_float(out.dtype.name)):
        raise refusal(f"The dtype {out.dtype.name}")
    if isinstance(x, Value) and x.node.op == "constant" and is_float(out.dtype.name):
        # Every kernel narrows a constant in the same way, and widening one adds no digits.
        widens = is_float(x.spec.dtype) and FLOAT_FORMATS[x.spec.dtype].bits < FLOAT_FORMATS[out.dtype.name].bits
        return x if widens else constant(x.node.params["value"], out.dtype)
    return x


def _reduce_precision(x: Value, *, exponent_bits: int, mantissa_bits: int, **_: Any) -> Any:
    own = ml_dtypes.finfo(x.dtype)
    keeps_range = exponent_bits >= own.nexp
    if keeps_range and mantissa_bits >= own.nmant:
        return x
    if dtype := _DTYPES.get((exponent_bits, mantissa_bits)):
        # Unlike a cast, it keeps no subnormals.
        lost = np.where(abs(x) < FLOAT_FORMATS[dtype].smallest_normal, abs(x), 0)
        return (x if keeps_range else inexact(x, lost)).astype(dtype)
    if not keeps_range:
        raise refusal(f"lax.reduce_precision to {exponent_bits} exponent bits and {mantissa_bits} mantissa bits")
    return inexact(x, abs(x) * 2.0 ** -(mantissa_bits + 1))


def _bitcast(x: Any, *, out: Any, **_: Any) -> Any:
    if x.dtype != out.dtype and not ({x.dtype.kind, out.dtype.kind} <= {"i", "u"} and x.shape == out.shape):
        raise refusal(f"Reading the bits of {x.dtype.name} as {out.dtype.name} (bitcast_convert_type)")
    return x


def _divide(a: Any, b: Any) -> Any:
    if is_float(a.dtype.name):
        return a / b
    if not isinstance(b, Value) and not b.all():
        b = lift(b)  # The graph has no answer, where NumPy would give 0.
    # Integers are divided towards zero.
    floor = a // b
    return floor + ((floor < 0) & (floor * b != a)).astype(a.dtype)


def _shift_right(kind: str, x: Any, count: Any) -> Any:
    dtype = f"{kind}{x.dtype.itemsize}"
    return x.astype(dtype) >> count.astype(dtype)


def _round(x: Value, *, rounding_method: Any, **_: Any) -> Any:
    if rounding_method == RoundingMethod.TO_NEAREST_EVEN:
        return np.rint(x)
    return np.trunc(x.astype("float32") + np.sign(x) * 0.5)


def select(which: Any, *cases: Any) -> Any:
    if which.dtype == bool:
        return np.where(which, cases[-1], cases[0])
    chosen = cases[0]
    for n, case in enumerate(cases[1:], 1):
        chosen = np.where(which >= n, case, chosen)
    return chosen


def _broadcast(x: Any, *, broadcast_dimensions: Sequence[int], out: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return x.transpose(np.argsort(broadcast_dimensions).tolist()).reshape([sizes.get(n, 1) for n in range(out.ndim)])


def _reshape(x: Any, *, out: Any, dimensions: Sequence[int] | None, **_: Any) -> Any:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(out.shape)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *, axes, **_: reduce(x, tuple(map(int, axes))) if len(axes) else x


def _logical(reduce: Callable[..., Any], x: Any, axes: tuple[int, ...]) -> Any:
    if x.dtype != bool:
        raise refusal("A bitwise reduction of integers")
    return reduce(x, axes)


def _cumulative(scan: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *, axis, reverse, **_: np.flip(scan(np.flip(x, axis), axis), axis) if reverse else scan(x, axis)


def _by_doubling(combine: Callable[..., Any], x: Any, axis: int) -> Any:
    """Each pass doubles the run that an element has taken in."""
    x = np.moveaxis(x, axis, 0)
    for gap in (2**n for n in range((len(x) - 1).bit_length())):
        x = np.concatenate([x[:gap], combine(x[:-gap], x[gap:])])
    return np.moveaxis(x, 0, axis)


def _running(combine: Callable[..., Any], scan: Callable[..., Any], x: Any, axis: int) -> Any:
    """XLA scans a half type as a tree, and holds each level in that type."""
    return _by_doubling(combine, x, axis) if x.dtype.name in ("float16", "bfloat16") else scan(x, axis)


def _sort(*operands: Any, dimension: int, is_stable: bool, num_keys: int, **_: Any) -> list[Any]:
    if any(is_float(x.dtype.name) for x in operands[: num_keys - 1]):
        raise refusal("A sort that breaks ties of floats by a further key")
    arrays = [lift(x) for x in operands]
    for key in reversed(range(num_keys)):
        indices = order(arrays[key], dimension, stable=is_stable or num_keys > 1)
        arrays = [np.take_along_axis(x, indices, dimension) for x in arrays]
    return arrays


def _top_k(x: Any, *, k: int, axis: int = -1, **_: Any) -> Sequence[Any]:
    if is_float(x.dtype.name):
        return top_k(x, k, axis)
    # JAX promises that the first of equals comes first.
    indices = np.take(order(lift(x), axis, descending=True, stable=True), np.arange(k), axis)
    return np.take_along_axis(lift(x), indices, axis), indices


def _multiply(a: Any, b: Any, *, out: Any, **_: Any) -> Any:
    """It may be asked for a wider result than its operands."""
    return np.multiply(*(x.astype(out.dtype) if x.dtype.itemsize < out.dtype.itemsize else x for x in (a, b)))


_WITHOUT_PARAMETERS: dict[str, Callable[..., Any]] = {
    **{name: partial(library, name) for name in LIBRARY},
    **{name: getattr(np, name) for name in ("add", "abs", "sign", "floor", "ceil", "square", "exp2", "log2")},
    **dict.fromkeys(("lt", "lt_to"), np.less),
    **dict.fromkeys(("le", "le_to"), np.less_equal),
    **dict.fromkeys(("eq", "eq_to"), np.equal),
    **dict.fromkeys(("copy", "name", "stage", "sharding_constraint", "reshard", "layout_constraint"), lambda x: x),
    **dict.fromkeys(("device_put", "optimization_barrier"), lambda *operands: operands),
    "gt": np.greater,
    "ge": np.greater_equal,
    "ne": np.not_equal,
    "is_finite": np.isfinite,
    "add_any": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "div": _divide,
    "rem": lambda a, b: np.fmod(a, b) if is_float(a.dtype.name) else a - _divide(a, b) * b,
    "pow": lambda x, y: np.power(x, y.astype(x.dtype)),
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "rsqrt": rsqrt,
    "cbrt": composite(lambda x: np.sign(x) * abs(x) ** (1 / 3)),
    "logistic": sigmoid,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "polynomial": lambda x, *rising: reduce(lambda total, a: total * x + a, rising[::-1]),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": np.left_shift,
    "shift_right_arithmetic": partial(_shift_right, "i"),
    "shift_right_logical": partial(_shift_right, "u"),
    "select_n": select,
    "stop_gradient": lambda x: stop_gradient(x) if isinstance(x, Value) else x,
}


def _ignoring_parameters(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **_: function(*operands)


#: The interpreter casts and broadcasts each result to `out`, so a rule need not.
RULES: dict[str, Callable[..., Any]] = {
    **{name: _ignoring_parameters(function) for name, function in _WITHOUT_PARAMETERS.items()},
    **PRODUCTS,
    "mul": _multiply,
    "integer_pow": lambda x, *, y, **_: np.power(x, y),
    "round": _round,
    "convert_element_type": _convert,
    "reduce_precision": _reduce_precision,
    "bitcast_convert_type": _bitcast,
    "iota": lambda *, dimension, out, **_: np.indices(out.shape, sparse=True)[dimension],
    "empty": lambda **_: 0,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda x, *, out, **_: x.reshape(out.shape),
    "transpose": lambda x, *, permutation, **_: x.transpose(permutation),
    "rev": lambda x, *, dimensions, **_: np.flip(x, dimensions),
    "tile": lambda x, *, reps, **_: np.tile(x, reps),
    "slice": _slice,
    "pad": lambda x, fill, *, padding_config, **_: padded(x, fill, padding_config),
    "concatenate": lambda *parts, dimension, **_: np.concatenate(parts, dimension),
    "split": lambda x, *, sizes, axis, **_: np.split(x, np.cumsum(sizes)[:-1], axis),
    "stack": lambda *parts, axis, **_: np.stack(parts, axis),
    "unstack": lambda x, *, axis, **_: list(np.moveaxis(x, axis, 0)),
    "reduce_sum": _reduction(np.sum),
    "reduce_prod": _reduction(np.prod),
    "reduce_max": _reduction(np.max),
    "reduce_min": _reduction(np.min),
    "reduce_and": _reduction(partial(_logical, np.all)),
    "reduce_or": _reduction(partial(_logical, np.any)),
    "argmax": _reduction(lambda x, axes: np.argmax(x, *axes)),
    "argmin": _reduction(lambda x, axes: np.argmin(x, *axes)),
    "cumsum": _cumulative(partial(_running, np.add, np.cumsum)),
    "cumprod": _cumulative(partial(_running, np.multiply, np.cumprod)),
    "cummax": _cumulative(np.maximum.accumulate),
    "cummin": _cumulative(np.minimum.accumulate),
    "cumlogsumexp": _cumulative(partial(_by_doubling, np.logaddexp)),
    "sort": _sort,
    "top_k": _top_k,
}
