"""From the arguments that a user gave a kernel to the canonical Call that the judge knows."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from goldref.errors import UsageError, require_choice
from goldref.judge.frameworks import load_framework
from goldref.kernels import shapes
from goldref.ops.call import Call
from goldref.ops.op import Conventions, Op
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import DTYPES, Array

_ARRAY_TYPES = {"numpy": "ndarray", "torch": "Tensor", "jax": "Array", "mlx.core": "array"}
#: The options that are plain values, by how deep their numbers are nested. Any other is an array or a word.
_PLAIN = {
    **dict.fromkeys(("scale", "softcap", "norm_scale", "eps", "routed_scale"), (Real, 0)),
    **dict.fromkeys(("top_k", "key_heads"), (Integral, 0)),
    **dict.fromkeys(("causal", "l2norm", "renormalize", "flat", "transposed"), (bool, 0)),
    **dict.fromkeys(("window", "groups"), (Integral, 1)),
    "coefficients": (Real, 2),
}
#: The formulas take any word that they do not know for the default.
_WORDS = {"scoring": ("softmax", "sigmoid"), "activation": ("swiglu", "gpt-oss")}


def framework_of(x: object) -> str | None:
    """A framework that made an array has been imported already, so none is imported here."""
    for module, kind in _ARRAY_TYPES.items():
        if isinstance(x, getattr(sys.modules.get(module), kind, ())):
            return module.partition(".")[0]
    return None


def named_arguments(op: Op, inputs: Mapping[str, Any] | Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Without the features that are None."""
    if isinstance(inputs, list | tuple) and len(inputs) == len(op.arrays):
        inputs = dict(zip(op.arrays, inputs, strict=True))
    if not isinstance(inputs, Mapping):
        raise UsageError(f"give the inputs as a dict by name, or as a tuple of the arrays of {op.signature}")
    if twice := [name for name in options if name in inputs]:
        raise UsageError(f"{', '.join(twice)} is given twice, among the inputs and as a keyword")
    for name in inputs:
        require_choice(f"{op.name} argument", name, [*op.arrays, *op.required, *op.features])
    arguments = {name: x for name, x in {**inputs, **options}.items() if x is not None}
    if lacking := [name for name in (*op.arrays, *op.required) if name not in arguments]:
        raise UsageError(f"{', '.join(lacking)} must be given; the op is {op.signature}")
    return arguments


def canonical_call(op: Op, arguments: Mapping[str, Any], conventions: Conventions) -> Call:
    """Raises UsageError if the arguments do not fit the op, or each other."""
    values = {name: _value(name, x) for name, x in arguments.items()}
    arrays = {name: values.pop(name) for name in op.arrays}
    options = {name: x for name, x in values.items() if isinstance(x, np.ndarray) or x != op.features.get(name)}
    call = Call(arrays[op.arrays[0]].dtype.name, arrays, options)
    _check_dtypes(op, call)
    try:
        call = _undo_conventions(op, call, conventions)
        _check_shapes(op, call)
        op.reference(Arithmetic(), call, conventions)  # Only the formula knows the rest, such as how masks broadcast.
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        hint = "; declare any other layout in `conventions`" if op.conventions else ""
        raise UsageError(f"these inputs do not fit {op.name}: {error}{hint}\n  inputs: {call}") from error
    return call


def as_numpy(name: str, x: Any) -> Array:
    try:
        return load_framework(framework_of(x) or "numpy").get(x)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"cannot read {name}: {error}") from error


def _value(name: str, x: Any) -> Any:
    if name in _WORDS:
        require_choice(name, x, _WORDS[name])
        return x
    if name == "quantization":
        return tuple(x) if isinstance(x, list) else x
    if name in _PLAIN:
        (kind, depth), array = _PLAIN[name], as_numpy(name, x)
        if array.ndim != depth or not all(isinstance(item, kind) for item in array.ravel().tolist()):
            what = {Real: "number", Integral: "integer", bool: "bool"}[kind]
            raise UsageError(f"{name} is {x!r}; give {('one {}', 'a pair of {}s', 'rows of {}s')[depth].format(what)}")
        plain = array.astype(float).tolist() if kind is Real else array.tolist()
        return tuple(plain) if depth == 1 else plain
    if framework_of(x) is None and name != "cu_seqlens":
        raise UsageError(f"{name} is a {type(x).__name__}; give an array of numpy, torch, jax or mlx")
    if not (array := as_numpy(name, x)).size:
        raise UsageError(f"{name} has shape {list(array.shape)}, so there is nothing to judge")
    return array


def _check_dtypes(op: Op, call: Call) -> None:
    first = op.arrays[0]
    if call.dtype not in DTYPES:
        raise UsageError(f"{first} is {call.dtype}; goldref judges {', '.join(DTYPES)}")
    # Which arrays follow the first one's dtype, and which are gates and the like, shows in any half-precision case.
    usual = next(case for case in op.cases() if "bfloat16" in case.dtypes).build("bfloat16", seed=0).arrays
    for name, x in call.tensors.items():
        allowed = ["int32", "int64"] if name == "cu_seqlens" else [call.dtype]
        if name != "cu_seqlens" and (name not in usual or usual[name].dtype.name == "float32"):
            allowed += ["float32", *["bool"] * (name == "mask")]
        if x.dtype.name not in allowed and not (x.dtype == np.uint8 and "quantization" in call.options):
            choices = " or ".join(dict.fromkeys(allowed))
            raise UsageError(f"{name} is {x.dtype.name}; with {first} in {call.dtype} it must be {choices}")


def _undo_conventions(op: Op, call: Call, conventions: Conventions) -> Call:
    if conventions.get("gate") == "decay":
        if (call["g"] < 0).any():
            raise ValueError("g is declared to be the decay itself, yet some of it is negative")
        decay = np.maximum(call.wide("g"), np.finfo(np.float32).smallest_subnormal)
        call = call.with_(g=np.log(decay).astype(np.float32))
    if conventions.get("checkpoint") == "flat":
        call = call.with_(flat=True)
    # The others exchange two axes or two arguments, and so undo themselves.
    return op.to_kernel(call, {name: choice for name, choice in conventions.items() if name != "gate"})


def _check_shapes(op: Op, call: Call) -> None:
    if shape_of := getattr(shapes, f"{op.name}_shape", None):
        named = inspect.signature(shape_of).parameters
        shape_of(*call.arrays.values(), **{name: x for name, x in call.options.items() if name in named})
    op.sizes_of(call)
    if "groups" in call.options:
        (count, kept), experts = call["groups"], len(call["w_up"])
        if experts % count or kept > count or kept * experts // count < call["top_k"]:
            raise ValueError(
                f"groups = {(count, kept)} must split the {experts} experts evenly, and keep top_k or more"
            )
