"""From the arguments that a user gave a kernel to the canonical Call that the judge knows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from goldref.errors import UsageError, require_choice
from goldref.judge.frameworks import framework_of, load_framework
from goldref.judge.tiling import Tiling, TooLargeError
from goldref.ops.call import Call
from goldref.ops.op import Conventions, Op
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import DTYPES, Array

_NUMBERS = {float: (Real, "number"), int: (Integral, "integer"), bool: (bool, "bool")}
_NESTINGS = ("one {}", "a pair of {}s", "rows of {}s")


def named_arguments(
    op: Op, inputs: Mapping[str, Any] | Sequence[Any], options: Mapping[str, Any], conventions: Conventions
) -> dict[str, Any]:
    """Without the features that are None."""
    signature, arrays = op.signature, op.kernel_arrays(conventions)
    if arrays != op.arrays:
        signature = replace(signature, positional=arrays)
    if framework_of(inputs):
        inputs = [inputs]
    if isinstance(inputs, list | tuple) and len(inputs) in (len(arrays), len(signature.positional)):
        inputs = dict(
            zip(signature.positional if len(inputs) == len(signature.positional) else arrays, inputs, strict=True)
        )
    if not isinstance(inputs, Mapping):
        raise UsageError(f"give the inputs as a dict by name, or as a tuple of the arrays of {signature}")
    inputs = dict(inputs)
    for name, members in signature.bundles.items():
        inputs |= zip(members, inputs.pop(name, ()), strict=False)
    if twice := [name for name in options if name in inputs]:
        raise UsageError(f"{', '.join(twice)} is given twice, among the inputs and as a keyword")
    for name in inputs:
        require_choice(f"{op.name} argument", name, dict.fromkeys([*arrays, *op.required, *op.features, *op.stand_ins]))
    arguments = {name: x for name, x in {**inputs, **options}.items() if x is not None or name in op.takes_none}
    replaced = [name for x in op.stand_ins.keys() & arguments for name in op.stand_ins[x]]
    if lacking := [name for name in (*arrays, *op.required) if name not in (*arguments, *replaced)]:
        scale = op.scale.option if op.scale else ""
        hint = f". For a kernel with no {scale}, declare the convention {scale}=fixed" * (scale in lacking)
        raise UsageError(f"{', '.join(lacking)} must be given; the op is {signature}{hint}")
    return arguments


def canonical_call(op: Op, arguments: Mapping[str, Any], conventions: Conventions) -> Call:
    """Raises UsageError if the arguments do not fit the op, or each other."""
    values = {name: (_plain if name in op.plain_options else _array)(op, name, x) for name, x in arguments.items()}
    try:
        values = op.from_stand_ins(values, conventions)
    except ValueError as error:
        raise UsageError(f"these inputs do not fit {op.name}: {error}") from error
    arrays = {name: values.pop(name) for name in op.kernel_arrays(conventions)}
    options = {
        name: x
        for name, x in values.items()
        if name in op.required or isinstance(x, np.ndarray) or x != op.features[name]
    }
    call = Call(str(options[op.dtype_option]) if op.dtype_option else op.dtype_of(arrays), arrays, options)
    _check_dtypes(op, call)
    try:
        call = op.from_kernel_call(call, conventions)
        op.validate(call)
        (tiling := Tiling(op, call, conventions)).require_affordable()
        # Only the formula knows the rest, such as how masks broadcast.
        op.reference(Arithmetic(), tiling.sample_calls()[0], conventions)
    except TooLargeError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        hint = "; declare any other layout in `conventions`" if op.conventions else ""
        raise UsageError(f"these inputs do not fit {op.name}: {error}{hint}\n  inputs: {call}") from error
    return call


def as_numpy(name: str, x: Any) -> Array:
    """In the same memory where that is possible, since the judge writes to nothing."""
    try:
        return load_framework(framework_of(x) or "numpy").share(x)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"cannot read {name}: {error}") from error


def _plain(op: Op, name: str, x: Any) -> Any:
    kind, depth, choices = op.plain_options[name]
    if choices:  # A formula takes any word that it does not know for the default.
        require_choice(name, x, choices)
    if kind is not str:
        (family, word), array = _NUMBERS[kind], as_numpy(name, x)
        if array.ndim != depth or not all(isinstance(item, family) for item in array.ravel().tolist()):
            raise UsageError(f"{name} is {x!r}; give {_NESTINGS[depth].format(word)}")
        x = (array.astype(float) if kind is float else array).tolist()
    return tuple(x) if depth == 1 and isinstance(x, list) else x


def _array(op: Op, name: str, x: Any) -> Array:
    if framework_of(x) is None and name not in op.index_arrays:
        raise UsageError(f"{name} is a {type(x).__name__}; give an array of numpy, torch, jax or mlx")
    if not (array := as_numpy(name, x)).size:
        raise UsageError(f"{name} has shape {list(array.shape)}, so there is nothing to judge")
    return array


def _check_dtypes(op: Op, call: Call) -> None:
    first = op.dtype_option or op.arrays[0]
    if call.dtype not in DTYPES:
        raise UsageError(f"{first} is {call.dtype}; goldref judges {', '.join(DTYPES)}")
    for name, x in call.tensors.items():
        if x.dtype.name not in (allowed := dict.fromkeys(op.dtypes_of(name, call))):
            raise UsageError(
                f"{name} is {x.dtype.name}; with {first} in {call.dtype} it must be {' or '.join(allowed)}"
            )
