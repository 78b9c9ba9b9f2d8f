"""A shrunk failure as a script that needs only the kernel and its framework."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from goldref.diagnosis.context import Failure, varied
from goldref.diagnosis.shrink import MOST_CALLS, Shrunk, shrink
from goldref.errors import UsageError
from goldref.judge.executor import Request
from goldref.judge.layouts import place
from goldref.judge.subject import Subject
from goldref.ops.call import Call
from goldref.ops.calling import OUT
from goldref.reference.formats import FLOAT_FORMATS, NARROW_FLOATS, Array, widen

_TRIES = 6
_SMALL_ENOUGH = 300
_LONG_RUN = 6
_ML_DTYPES = ("bfloat16", *NARROW_FLOATS)


class _Dialect(NamedTuple):
    """How a framework spells things, as format strings."""

    module: str
    alias: str
    view: str
    array: str = "{alias}.array({values}, {dtype})"
    as_list: str = "{}.astype(float).ravel().tolist()"
    #: The gradients of `forward` at `primals`, for the outputs' `cotangents`.
    backward: str = ""
    #: What that needs besides the module.
    backward_import: str = ""


_DIALECTS = {
    "numpy": _Dialect(
        "numpy", "np", "np.lib.stride_tricks.as_strided({x}[{offset}:], {shape}, [{x}.itemsize * s for s in {strides}])"
    ),
    "torch": _Dialect(
        "torch",
        "torch",
        "{x}.as_strided({shape}, {strides}, {offset})",
        "torch.tensor({values}, dtype={dtype}, device={device!r})",
        "{}.float().flatten().tolist()",
        "torch.autograd.functional.vjp(forward, primals, cotangents)[1]",
    ),
    "jax": _Dialect(
        "jax.numpy", "jnp", "", backward="jax.vjp(forward, *primals)[1](cotangents)", backward_import="import jax\n"
    ),
    "mlx": _Dialect(
        "mlx.core",
        "mx",
        "mx.as_strided({x}, {shape}, {strides}, {offset})",
        as_list="{}.astype(mx.float32).flatten().tolist()",
        backward="mx.vjp(forward, primals, cotangents)[1]",
    ),
}
_SCRIPT = '''"""{case.op} in {dtype}, shrunk by goldref from the case {case.id}."""

import math

{imports}


def reproduce(kernel):
{body}


if __name__ == "__main__":
    {main}
'''


@np.errstate(all="ignore")
def reproduce(failures: Sequence[Failure]) -> str:
    """The script for the plainest of these failures that one call shows."""
    if not failures:
        raise UsageError("there is no such failure to reproduce")
    if failures[0].context.subject.framework not in _DIALECTS:
        raise UsageError("a reproducer is a Python script, and this kernel is a program; use the rerun command")
    found: list[Shrunk] = []
    calls = 0
    for failure in sorted(varied(failures, 2 * _TRIES), key=lambda x: x.obscurity)[:_TRIES]:
        shrunk = shrink(failure, MOST_CALLS - calls)
        if shrunk and shrunk.check not in ("type", "dtype"):
            found.append(shrunk)
            calls += shrunk.calls
            # Other inputs may show the same fault at a smaller size.
            if shrunk.elements <= _SMALL_ENOUGH or calls >= MOST_CALLS:
                break
    if found:
        return _script(min(found, key=lambda shrunk: shrunk.elements))
    raise UsageError("no single call shows this failure in its numbers; use the rerun command in its message")


def _script(shrunk: Shrunk) -> str:
    context, call = shrunk.context, shrunk.call
    subject, dialect = context.subject, _DIALECTS[context.subject.framework]
    request, interface = subject.request(call), subject.executor.interface
    given = request.call
    body = [line for name, x in given.tensors.items() for line in _array(subject, name, x, given.layouts.get(name))]
    primals, cotangents = subject.op.differentiation(given)
    options = given.without(*cotangents, *request.withheld).options
    keywords = {name: name if name in given.tensors else repr(x) for name, x in options.items()}
    keywords = {name: repr(subject.op.features[name]) for name in interface.unusual_defaults} | keywords
    signature = replace(subject.op.signature, positional=interface.positional or subject.op.signature.positional)
    positional, keywords = signature.arrange({name: name for name in given.arrays} | keywords)
    positional = [keywords.pop(OUT), *positional] if request.out_first else positional
    spelling = {ours: name for name, ours in subject.keywords.items()}
    words = (f"{spelling.get(name, name)}={_spelled(value)}" for name, value in keywords.items())
    arguments = ", ".join([*map(_spelled, positional), *words])
    names = ", ".join(spec.name for spec in subject.op.outputs(call))
    calling = [f"{names}{', _' * request.spare} = kernel({arguments})"]
    if request.written:
        calling = _calling_to_write(request, arguments)
    if subject.op.is_backward:
        used = [(index, name) for index, name in enumerate(cotangents) if name in given.options]
        returned = "".join(f"outputs[{index}], " if len(cotangents) > 1 else "outputs, " for index, _ in used)
        calling = [
            f"def forward({', '.join(primals)}):",
            f"    outputs = kernel({arguments}){'[0]' * request.spare}",
            f"    return ({returned.rstrip()})",
            f"primals, cotangents = ({', '.join(primals)},), ({', '.join(name for _, name in used)},)",
            f"({names},) = {dialect.backward}",
        ]
    if shrunk.check == "side-effect":
        watched = [name for name in given.tensors if name not in request.written.values()]
        inputs = f"repr([{', '.join(dialect.as_list.format(name) for name in watched)}])"
        body += [f"before = {inputs}", *calling, f'assert before == {inputs}, "the kernel changed an input"']
    else:
        body += [*calling, *_assertion(shrunk, dialect)]

    needs_ml_dtypes = subject.framework == "numpy" and any(x.dtype.name in _ML_DTYPES for x in given.tensors.values())
    imports = "import ml_dtypes\n" * needs_ml_dtypes
    imports += dialect.backward_import * subject.op.is_backward
    imports += f"import {dialect.module}" + f" as {dialect.alias}" * (dialect.alias != dialect.module)
    wrapped = (textwrap.fill(line, 116, subsequent_indent="    ") if line[-1] != '"' else line for line in body)
    text, main = textwrap.indent("\n".join(wrapped), "    "), _main(interface.import_path)
    return _SCRIPT.format(case=shrunk.case, dtype=call.dtype, imports=imports, body=text, main=main)


def _calling_to_write(request: Request, arguments: str) -> list[str]:
    """Beside the outputs that it does not write to its arguments, it may return those that it does."""
    lines = [f"returned = kernel({arguments})", *(f"{x} = {y}" for x, y in request.written.items() if x != y)]
    if others := [x.name for x in request.outputs if x.name not in request.written]:
        written = ", ".join(request.written.values())
        lines += [
            "returned = returned if isinstance(returned, (tuple, list)) else [returned]",
            f"returned = [x for x in returned if not any(x is y for y in (None, {written}))]",
            f"({', '.join(others)},) = returned[:{len(others)}]",
        ]
    return lines


def _spelled(argument: str | tuple[str, ...]) -> str:
    return argument if isinstance(argument, str) else f"({', '.join(argument)},)"


def _array(subject: Subject, name: str, x: Array, layout: str | None) -> list[str]:
    dialect, type_name = _DIALECTS[subject.framework], x.dtype.name
    home = "ml_dtypes" if subject.framework == "numpy" and type_name in _ML_DTYPES else dialect.alias
    dtype = f"{home}.{'bool_' if type_name == 'bool' and subject.framework != 'torch' else type_name}"

    def flat(values: Array) -> str:
        numbers = _literal((widen(values) if type_name in FLOAT_FORMATS | NARROW_FLOATS else values).ravel().tolist())
        return dialect.array.format(alias=dialect.alias, values=numbers, dtype=dtype, device=subject.device or "cpu")

    if layout is None:
        return [f"{name} = {flat(x)}.reshape({x.shape})"]
    buffer, strides, offset = place(x, layout)
    view = dialect.view.format(x=f"{name}_buffer", shape=x.shape, strides=strides, offset=offset)
    return [f"{name}_buffer = {flat(buffer)}", f"{name} = ({view})"]


def _literal(values: Iterable[Any]) -> str:
    """A list, with long runs of one value written as products."""
    parts: list[list[str] | str] = []
    for text, run in groupby(repr(x).replace("inf", "math.inf").replace("nan", "math.nan") for x in values):
        count = len(list(run))
        if count >= _LONG_RUN:
            parts.append(f"[{text}] * {count}")
        elif parts and isinstance(parts[-1], list):
            parts[-1] += [text] * count
        else:
            parts.append([text] * count)
    return " + ".join(part if isinstance(part, str) else f"[{', '.join(part)}]" for part in parts)


def _assertion(shrunk: Shrunk, dialect: _Dialect) -> list[str]:
    """Holds for a right kernel and fails for this one. It looks at the worst row, or at all if no one row is wrong."""
    context, call = shrunk.context, shrunk.call
    op, conventions = context.subject.op, context.subject.conventions
    specs, outputs = op.kernel_outputs(call, conventions), context.run(call)
    if outputs is None:
        return [f"assert tuple({spec.name}.shape) == {spec.shape}" for spec in specs]
    comparisons = context.compare(call, outputs)

    def wrongness(index: int) -> Array:
        target, output, _, budget = comparisons[index]
        if shrunk.check == "exact":
            return (output != target.format.round(target.exact)).any(axis=-1) * 2.0
        rows = np.linalg.norm(target.difference(output), axis=-1) / budget.rows
        lost = target.lost(output, exact_infinities=target.name in op.exact_infinities)
        return np.where(lost.any(axis=-1), np.inf, rows)

    index = max(range(len(specs)), key=lambda i: (wrongness(i).max(), comparisons[i].ratio))
    (target, _, _, budget), rows = comparisons[index], wrongness(index)
    where = np.unravel_index(np.argmax(rows), rows.shape) if rows.max() > 1 else ()
    name, numbered = _place_in_kernel(context.subject, call, index)
    positions, expected = numbered[where].ravel().tolist(), target.exact[where].ravel()
    is_run = positions == list(range(positions[0], positions[-1] + 1))
    picked = f"got[{positions[0]}:{positions[-1] + 1}]" if is_run else f"[got[i] for i in {positions}]"
    lines = [f"got = {dialect.as_list.format(name)}", f"got = {picked}"]
    if op.interpret(call, outputs, conventions)[0].hints:
        lines.append("# Equal logits allow other answers too. This one is the nearest.")
    if target.name in op.exact_infinities and not np.isnan(expected).any():
        # A convention for such an output is a factor or a sign, which can be read off 1 and infinity.
        unit, infinity = (
            op.to_canonical(call, tuple(np.full(x.shape, value) for x in specs), conventions)[index].flat[0]
            for value in (1.0, np.inf)
        )
        own = np.where(np.isinf(expected), expected * np.sign(infinity), expected / unit)
        limit = (budget.rows[where] if where else budget.total) / unit
        errors = "[0 if x == y else x - y for x, y in zip(got, expected)]"
        check = f'assert math.hypot(*{errors}) <= {limit:.6g}, f"got {{got}}, expected {{expected}}"'
        return [*lines, f"expected = ({_literal(own.tolist())})", check]
    if not np.isfinite(expected).all():
        return [*lines, 'assert not any(map(math.isfinite, got)), f"got {got}, expected NaN"']
    if shrunk.check == "exact":
        rounded = _literal(target.format.round(expected).tolist())
        return [*lines, f"expected = ({rounded})", 'assert got == expected, f"got {got}, expected exactly {expected}"']
    limit = budget.rows[where] if where else budget.total
    return [
        *lines,
        f"expected = ({_literal(expected.tolist())})",
        f"# Honest {call.dtype} arithmetic stays well within this distance of the float64 answer.",
        f'assert math.dist(got, expected) <= {limit:.6g}, f"got {{got}}, expected {{expected}}"',
    ]


def _place_in_kernel(subject: Subject, call: Call, index: int) -> tuple[str, Array]:
    """Which of the kernel's outputs holds this canonical one, and where in it each element lies."""
    op, conventions = subject.op, subject.conventions
    specs = op.kernel_outputs(call, conventions)
    numbered = tuple(np.arange(math.prod(x.shape)).reshape(x.shape) for x in specs)
    if not op.is_backward:
        return op.outputs(call)[index].name, op.from_kernel(numbered, conventions)[index]
    # A gradient lies as its argument does, so follow that argument's elements into the kernel's call.
    primals, shape = op.differentiation(call)[0], op.outputs(call)[index].shape
    marks = np.arange(math.prod(shape))
    with suppress(KeyError, TypeError, ValueError):
        given = op.to_kernel(call.unrounded(**{primals[index]: marks.reshape(shape)}), conventions)
        for spec, name in zip(specs, primals, strict=True):
            if given[name].dtype == marks.dtype and np.array_equal(np.sort(given[name], axis=None), marks):
                return spec.name, np.argsort(given[name], axis=None).reshape(shape)
    raise UsageError("under its conventions this gradient is not the op's own; use the rerun command in its message")


def _main(import_path: tuple[str, str] | None) -> str:
    module, name = import_path or ("__main__", "")
    if module != "__main__" and all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        return f"from {module} import {name.partition('.')[0]}\n\n    reproduce({name})"
    return 'raise SystemExit("Replace this line: import your kernel, and call reproduce(kernel).")'
