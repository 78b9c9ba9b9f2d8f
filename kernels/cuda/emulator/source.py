"""A Triton function as Python that means what the compiler takes it to mean.

Run as it is written, `a and b` on two tiles would silently be `b`, and a loop's index would never overflow.
"""

import ast
import builtins
import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

import triton
import triton.language as tl
from triton.language.extra import libdevice as libdevice_stubs
from triton.language.extra.cuda import libdevice
from triton.runtime.interpreter import interpreter_semantic as semantic


class BranchOnTileError(TypeError):
    """Only a scalar can decide an `if`."""


def callable_from_python(value: Any) -> Any:
    """`value`, or if it is a builtin or one of libdevice's stubs, a function that needs no compiler to call it."""
    if isinstance(value, FunctionType) and value.__module__ == libdevice_stubs.__name__:
        value = getattr(libdevice, value.__name__, None) or functools.partial(_lacking, value.__name__)
    if isinstance(value, FunctionType) and tl.core.is_builtin(value):
        takes_semantic = "_semantic" in inspect.signature(value).parameters
        return functools.partial(value, _semantic=semantic) if takes_semantic else value
    return value


def _lacking(name: str, *args: Any) -> None:
    raise NotImplementedError(f"NVIDIA's libdevice has no {name}")


def _assigned(value: Any, unpacked: bool) -> Any:
    if unpacked and isinstance(value, tuple):
        return [_assigned(x, unpacked) for x in value]
    return value if isinstance(value, tl.tensor) else semantic.to_tensor(value, False)


def _logical(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Only compile-time operands cut the evaluation short."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    return functools.reduce(semantic.logical_and if is_and else semantic.logical_or, tensors) if tensors else value


def _not(value: Any) -> Any:
    return semantic.not_(value) if isinstance(value, tl.tensor) else not value


def _extreme(of_numbers: Callable[..., Any], name: str, *values: Any) -> Any:
    has_tensor = any(isinstance(x, tl.tensor) for x in values)
    return functools.reduce(getattr(tl, name), values) if has_tensor else of_numbers(*values)


def _loop(iterate: Any, *bounds: Any, **options: Any) -> Iterable[Any]:
    """The values of `iterate(*bounds)`. Unless the loop is unrolled, they are tensors as wide as its bounds."""
    steps = iterate(*bounds, **options)
    if not isinstance(steps, range) or iterate is static_range:
        return steps
    widths = (x.dtype.primitive_bitwidth for x in (*bounds, *options.values()) if isinstance(x, tl.tensor))
    return _indices(steps, tl.int64 if 64 in widths or abs(steps.stop) >= 2**31 else tl.int32)


def _indices(steps: range, dtype: tl.dtype) -> Iterator[tl.tensor]:
    make = getattr(semantic.builder, f"get_{dtype.name}")
    return (tl.tensor(make(step), dtype) for step in steps)


def static_range(arg1: Any, arg2: Any = None, step: Any = None, **hints: Any) -> range:
    start, stop = (0, arg1) if arg2 is None else (arg1, arg2)
    return range(start, stop, 1 if step is None else step)


def _dynamic_range(*bounds: Any, **options: Any) -> range:
    return static_range(*bounds, **options)


def _condition(value: Any) -> Any:
    if isinstance(value, tl.tensor) and value.handle.data.size > 1:
        raise BranchOnTileError("an `if` needs a scalar condition, and got a tile; use tl.where")
    return value


def _yielding_to_tensors(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Otherwise `constant - tensor` would be a constant that holds a tensor."""
    return lambda constant, other: NotImplemented if isinstance(other, tl.tensor) else stock(constant, other)


def _reflected(name: str) -> Callable[..., Any]:
    """The compiler wraps every literal as a constant, and so never needs `1 << constant`."""
    return lambda constant, other: getattr(tl.constexpr(other), f"__{name}__")(constant)


def _call(helper: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(f"_goldref_{helper}", ast.Load()), list(arguments), [])


class _Rewriter(ast.NodeTransformer):
    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        node.value = _call("assigned", node.value, ast.Constant(isinstance(node.targets[0], ast.Tuple)))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        operands = (ast.Lambda(ast.arguments([], [], None, [], [], None, []), value) for value in node.values)
        return ast.copy_location(_call("logical", ast.Constant(isinstance(node.op, ast.And)), *operands), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        links: list[ast.expr] = [ast.Compare(copy.deepcopy(left), [op], [right]) for left, op, right in pairs]
        return self.visit(ast.copy_location(ast.BoolOp(ast.And(), links), node))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return ast.copy_location(_call("not", node.operand), node) if isinstance(node.op, ast.Not) else node

    def _visit_branch(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = ast.copy_location(_call("condition", node.test), node.test)
        return node

    visit_If = visit_IfExp = visit_While = _visit_branch

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if isinstance(call := node.iter, ast.Call):
            node.iter = _call("loop", call.func, *call.args)
            node.iter.keywords = call.keywords
        return node


_HELPERS = {
    "_goldref_assigned": _assigned,
    "_goldref_logical": _logical,
    "_goldref_condition": _condition,
    "_goldref_not": _not,
    "_goldref_loop": _loop,
    "min": functools.partial(_extreme, builtins.min, "minimum"),
    "max": functools.partial(_extreme, builtins.max, "maximum"),
}
_RANGES = {id(tl.range): _dynamic_range, id(tl.static_range): static_range}
_bodies: dict[Callable[..., Any], Callable[..., Any]] = {}


def _rewrite(function: triton.JITFunction) -> Callable[..., Any]:
    tree = _Rewriter().visit(ast.parse(function.src))
    definition = tree.body[0]
    # Annotations and defaults were evaluated where the function was defined, among names that may be gone.
    for parameter in ast.walk(definition.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    definition.returns, definition.args.defaults = None, []
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    lines, first = inspect.getsourcelines(function.fn)
    decorators = next(number for number, line in enumerate(lines) if line.lstrip().startswith("def "))
    ast.increment_lineno(ast.fix_missing_locations(tree), first + decorators - 1)
    # A copy of its scope will do, since Triton forbids a change to a global that a kernel has used.
    scope = {name: _RANGES.get(id(x)) or callable_from_python(x) for name, x in function.get_capture_scope().items()}
    defined: dict[str, Any] = {}
    exec(compile(tree, function.fn.__code__.co_filename, "exec"), _HELPERS | scope, defined)
    body = defined[definition.name]
    body.__defaults__, body.__kwdefaults__ = function.fn.__defaults__, function.fn.__kwdefaults__
    return body


def call(function: triton.JITFunction, /, *args: Any, **kwargs: Any) -> Any:
    if function.fn not in _bodies:
        _bodies[function.fn] = _rewrite(function)
    return _bodies[function.fn](*args, **kwargs)


_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")

PATCHES = (
    (triton.JITFunction, "__call__", call),
    (tl, "range", _dynamic_range),
    (tl, "static_range", static_range),
    (tl.core, "range", _dynamic_range),
    (tl.core, "static_range", static_range),
    # Triton 3.6 reads loop bounds in a way that NumPy 2.4 refuses.
    (tl.tensor, "__index__", lambda scalar: scalar.handle.data.item()),
    *(
        (tl.constexpr, f"__{name}__", _yielding_to_tensors(getattr(tl.constexpr, f"__{name}__")))
        for name in (*_OPERATORS, *_COMPARISONS)
    ),
    *((tl.constexpr, f"__r{name}__", _reflected(name)) for name in _OPERATORS),
    *(
        (module, name, replacement)
        for module in (libdevice_stubs, libdevice)
        for name, value in vars(module).items()
        if (replacement := callable_from_python(value)) is not value
    ),
)
