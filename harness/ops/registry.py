"""The ops, by name: those that goldref ships, and those that packages register. Each is imported when asked for."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias

from goldref.errors import UsageError, require_choice
from goldref.importing import imported

if TYPE_CHECKING:
    from goldref.ops.gradients import Gradients
    from goldref.ops.op import Op

#: Each is `OP` in the module `op` of its folder in `conformance`.
CALIBRATED_OPS = (
    "matmul",
    "sdpa",
    "delta_rule",
    "moe",
    "polar_express",
    "gdn_layer",
    "kda",
    "paged_attention",
    "scaled_matmul",
)
#: Each is `OP` in its module of `conformance.small_ops`, and is traced from a plain function.
SMALL_OPS = ("rms_norm", "layer_norm", "rope", "softmax", "gated_activation", "cross_entropy")
OPS = (*CALIBRATED_OPS, *SMALL_OPS)

#: An op, its name, where to find it ("file.py:name" or "package.module:name"), or a problem file.
OpLike: TypeAlias = "Op | str"

#: The names of the ops that `goldref.op` has made in this process.
DEFINED: set[str] = set()


def is_file(target: object) -> bool:
    """Whether it names a whole file, as a problem and its answer do."""
    return isinstance(target, str | PathLike) and str(target).lower().endswith((".py", ".json"))


def _registered() -> EntryPoints:
    return entry_points(group="goldref.ops")


def require_op(name: str) -> None:
    """Raise UsageError unless some op has that name. None is imported."""
    if name not in (*OPS, *DEFINED):
        require_choice("op", name, [*OPS, *sorted(_registered().names)])


def suite_of(op: str) -> str:
    """The package that holds a shipped op's tests, in a module `test_` and the package's own name."""
    return f"goldref.conformance.{'small_ops' if op in SMALL_OPS else op}"


def kernel_test_of(op: str) -> str:
    """For `pytest --pyargs`, the test that judges its kernels."""
    return f"{suite_of(op)}.test_{suite_of(op).rpartition('.')[2]}::test_{op}"


def is_named(op: "Op") -> bool:
    """Whether its name alone leads to it."""
    return op.name in (*OPS, *_registered().names) and load_op(op.name) is op


def load_op(op: OpLike) -> "Op":
    from goldref.ops.op import Op  # It brings NumPy, which those who only list the names do without.

    if isinstance(op, str) and op in OPS:
        return import_module(f"{suite_of(op)}.{op if op in SMALL_OPS else 'op'}").OP
    if is_file(op):
        return import_module("goldref.conformance.problems.load").problem(op)
    found = op if not isinstance(op, str) else imported(op) if ":" in op else _load_registered(op)
    if not isinstance(found, Op):
        what = f"{op} is a {type(found).__name__}, not an op" if isinstance(op, str) else f"unknown op {op!r}"
        fix = 'make one of a function with goldref.op(function, shapes={"x": "T H"})'
        raise UsageError(f"{what}; {fix}, or choose from {', '.join(OPS)}")
    found.refresh()
    return found


def _load_registered(name: str) -> object:
    points = _registered()
    try:
        require_choice("op", name, [*OPS, *sorted(points.names)])
    except UsageError as error:
        raise UsageError(f"{error} Name your own as file.py:name, or give what goldref.op returns.") from None
    packages = [point.dist.name if point.dist else point.module for point in points.select(name=name)]
    if len(packages) > 1:
        raise UsageError(f"{' and '.join(packages)} each register an op {name}; uninstall one, or have it renamed")
    try:
        found = points[name].load()
        if (own := getattr(found, "name", None)) != name:
            raise TypeError(f"it must be goldref.op(..., name={name!r}), but its name is {own!r}")
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"the package {packages[0]} has a broken entry point, `{name} = {points[name].value}` in goldref.ops: "
            f"{type(error).__name__}: {error}. Fix or uninstall the package."
        ) from error
    return found


def load_gradients(op: OpLike) -> "Gradients":
    if not (op := load_op(op)).has_gradients:
        having = ", ".join(name for name in OPS if load_op(name).has_gradients)
        raise UsageError(f"{op.name} has no gradient cases, as only {having} do; leave the gradients out.")
    return op.gradients


def with_gradients(names: Iterable[str]) -> Iterator["Op"]:
    """Each op, and then its gradients if it has any."""
    for op in map(load_op, names):
        yield from [op, op.gradients] if op.has_gradients else [op]
