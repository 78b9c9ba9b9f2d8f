"""The ops, by name. Each is imported only when asked for."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from goldref.errors import UsageError, require_choice

if TYPE_CHECKING:
    from goldref.ops.gradients import Gradients
    from goldref.ops.op import Op

OPS = ("matmul", "sdpa", "delta_rule", "moe", "polar_express", "gdn_layer")


def load_op(name: str) -> "Op":
    require_choice("op", name, OPS)
    return import_module(f"goldref.conformance.{name}.op").OP


def has_gradients(op: str) -> bool:
    """An op has gradient cases if its folder has a `gradients` module. Only that imports autograd."""
    return find_spec(f"goldref.conformance.{op}.gradients") is not None


def load_gradients(op: str) -> "Gradients":
    if not has_gradients(op):
        having = ", ".join(filter(has_gradients, OPS))
        raise UsageError(f"{op} has no gradient cases, as only {having} do; leave the gradients out.")
    return import_module(f"goldref.conformance.{op}.gradients").GRADIENTS


def with_gradients(names: Iterable[str]) -> Iterator["Op"]:
    """Each op, and then its gradients if it has any."""
    for name in names:
        yield from [load_op(name), load_gradients(name)] if has_gradients(name) else [load_op(name)]
