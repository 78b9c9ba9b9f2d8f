"""`goldref.op`: an op from a plain function."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from goldref.conformance.traced.cases import Aimer
from goldref.conformance.traced.domains import REAL, DomainSpec, parse_domain
from goldref.conformance.traced.examples import domain_of, is_floating
from goldref.conformance.traced.families import Argument, Inputs, OwnFamily
from goldref.conformance.traced.fitting import Fitting
from goldref.conformance.traced.function import Reference
from goldref.conformance.traced.graph_op import AS_WRITTEN
from goldref.conformance.traced.op import Definition, TracedOp
from goldref.conformance.traced.parameters import Parameters, from_example, from_shapes
from goldref.conformance.traced.shapes import Shapes, ShapeSpec
from goldref.errors import UsageError, require_choice
from goldref.judge.float_state import standard_floats
from goldref.judge.frameworks import framework_of, load_framework
from goldref.ops.case import Case
from goldref.ops.modules import is_module
from goldref.ops.registry import DEFINED
from goldref.reference.formats import DTYPES, FLOAT8, FLOAT_FORMATS, Array
from goldref.reference.graph import NotModelledError
from goldref.reference.graph.tracing import FRAMEWORKS

_INTEGERS = ("bool", "int8", "uint8", "int16", "int32", "int64")


@standard_floats()
def op(
    function: Callable[..., Any],
    *,
    shapes: Mapping[str, ShapeSpec] | None = None,
    example: Any = None,
    framework: str | None = None,
    name: str | None = None,
    options: Mapping[str, Any] | None = None,
    domains: Mapping[str, DomainSpec] | None = None,
    dtypes: Mapping[str, str] | None = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    outputs: Sequence[str] = (),
    static: Sequence[str] = (),
    families: Mapping[str, OwnFamily] | None = None,
    algorithms: Mapping[str, Callable[..., Any]] | None = None,
    cases: Callable[[Aimer], Iterable[Case]] | None = None,
) -> TracedOp:
    """An op whose right answer is `function` in float64, and whose budget comes from rounding where it rounds.

    It goes wherever the name of an op does. docs/own-ops.md has examples of each argument.

    Args:
        function: A NumPy, torch or JAX function, or a torch module.
        shapes: By array argument, its sizes, such as {"x": "T 2*H", "w": "H"}. Cases vary the sizes and the values.
        example: In place of `shapes`, a tuple of arguments or a dict of keywords. Cases vary the values.
        framework: That of `function`. By default that of the example or the module, or else one that can run it.
        name: In reports, case ids and known failures; by default the function's own.
        options: By keyword, a list of values to try. One without a default usually has the first.
        domains: By array, what it may hold, such as "positive", "probabilities" or "indices below V".
        dtypes: For arrays whose dtype is not that of the check, such as {"cos": "float32", "ids": "int32"}.
        sizes: The usual value of a size, or a list of the only values that it may have.
        outputs: Their names, in order.
        static: The arrays of integers that it reads as Python numbers, such as offsets. It is traced for each value.
        families: By name, functions of a Draw and ordinary inputs that return the arrays to put in their place.
        algorithms: By name, other legitimate ways to compute it, whose errors the budget envelops too.
        cases: Gets a maker of cases, and returns those aimed at faults that you know of.

    Raises:
        UsageError: If the arguments do not fit the function, or it does something for which there is no model.
    """
    tables: dict[str, Any] = {"shapes": shapes, "options": options, "domains": domains, "dtypes": dtypes}
    for keyword, table in (tables | {"sizes": sizes, "families": families, "algorithms": algorithms}).items():
        if not (table is None or (isinstance(table, Mapping) and all(isinstance(key, str) for key in table))):
            raise UsageError(f"give `{keyword}` as a dict by name, not {table!r}")
    if not callable(function) or isinstance(function, type):
        raise UsageError(f"the reference must be a function or an instance of a torch module, not {function!r}")
    if (shapes is None) == (example is None):
        raise UsageError('give either the shapes, as in shapes={"x": "T H", "w": "H"}, or an example=(x, w)')
    name, options = _name(function, name), options or {}
    for word in (*(families or ()), *(algorithms or ()), *([outputs] if isinstance(outputs, str) else outputs)):
        _name(None, word)

    given = (
        from_example(name, function, example, options)
        if shapes is None
        else from_shapes(name, function, [*shapes], options)
    )
    examples = {x: _as_numpy(x, array) for x, array in given.always.items() if array is not None}
    shown = "torch" if is_module(function) else next(filter(None, map(framework_of, given.always.values())), None)
    frameworks = [framework or shown] if framework or shown else [x for x in FRAMEWORKS if x in sys.modules]

    shaped = Shapes(shapes or {x: array.shape for x, array in examples.items()})
    arguments = _arguments(shaped, examples, domains or {}, dtypes or {})
    for array in (static := [static] if isinstance(static, str) else static):
        require_choice("static array of integers,", array, [x for x in arguments if arguments[x].dtype in _INTEGERS])
    inputs = Inputs(shaped, arguments, tuple(given.always))
    forms = {AS_WRITTEN: function, **(algorithms or {})}
    dtype, errors = _home_dtype(examples), []
    for candidate in map(str, frameworks):
        require_choice("framework of a reference,", candidate, FRAMEWORKS)
        load_framework(candidate)
        references = {form: Reference(x, candidate, given.signature, static) for form, x in forms.items()}
        fitting = Fitting(given, references, _sizes(sizes or {}, shaped, given), dtype)
        try:
            sizing = fitting.sizing(fitted := inputs if examples else fitting.with_roles(inputs))
            break
        except UsageError as error:
            errors.append(error)
    else:
        raise next((x for x in errors if isinstance(x.__cause__, NotModelledError)), errors[0])
    names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    if len(set(names)) < len(names):
        raise UsageError(f"outputs is {names}; give each a name of its own")
    DEFINED.add(name)
    stated = (given.usual, given.values, names, families or {}, cases)
    signature = replace(given.signature, output_keys=references[AS_WRITTEN].keys)
    return TracedOp(Definition(signature, references, fitted, sizing, dtype, *stated))


def _name(function: Any, name: str | None) -> str:
    if name is None:
        function = getattr(function, "_orig_mod", getattr(function, "func", function))
        return re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__)) or "op"
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name)):
        raise UsageError(f"{name!r} cannot be a name; use letters, digits, _, . and -")
    return name


def _as_numpy(name: str, x: Any) -> Array:
    try:
        array = load_framework(framework_of(x) or "numpy").get(x)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"cannot read {name} in the example: {error}") from error
    if not array.size or not (array.dtype.kind in "iub" or array.dtype.name in FLOAT_FORMATS):
        raise UsageError(
            f"{name} in the example is {array.dtype.name} {list(array.shape)}; give real numbers, at least one"
        )
    return array


def _arguments(
    shapes: Shapes, examples: Mapping[str, Array], domains: Mapping[str, DomainSpec], dtypes: Mapping[str, str]
) -> dict[str, Argument]:
    for name in (*domains, *dtypes):
        require_choice("array", name, shapes.lengths)
    half = next((x.dtype.name for x in examples.values() if x.dtype.name in ("float16", "bfloat16")), None)
    following = (half, "float64") if half else ("float32", "float64")
    found = {}
    for name in shapes.lengths:
        example, dtype = examples.get(name), dtypes.get(name)
        if dtype is not None:
            require_choice(f"dtype of {name},", dtype, (*DTYPES, *FLOAT8, *_INTEGERS))
        domain = REAL if example is None else domain_of(example)
        if name in domains or (dtype == "bool" and example is None):
            domain = parse_domain(name, domains.get(name, "boolean"), shapes.sizes, example)
        if dtype in _INTEGERS and domain is REAL and example is not None:
            raise UsageError(f'{name} holds integers, so say which, as in domains={{"{name}": "indices below V"}}')
        own = None if example is None or example.dtype.name in following else example.dtype.name
        found[name] = Argument(domain, dtype or own or domain.dtype, example, name in domains)
    return found


def _sizes(sizes: Mapping[str, Any], shapes: Shapes, given: Parameters) -> Mapping[str, int | Sequence[int]]:
    for size in set(shapes.sizes) & {*given.usual, *given.signature.features}:
        raise UsageError(f"{size} is both a size and an option; give the size another name")
    for size, value in sizes.items():
        require_choice("size", size, shapes.sizes)
        values = value if isinstance(value, Sequence) else [value]
        if not (values and all(isinstance(x, Integral) and int(x) > 0 for x in values)):
            raise UsageError(f"the size {size} is {value!r}; give a positive whole number, or a list of them")
    return sizes


def _home_dtype(examples: Mapping[str, Array]) -> str:
    """That in which to try it. It may hold constants of one dtype, and work in no other."""
    shown = [x.dtype.name for x in examples.values() if is_floating(x) and x.dtype.name in DTYPES]
    return min(shown, key=lambda x: x == "float32", default="float32")
