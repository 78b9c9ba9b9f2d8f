"""Which ops have gradient cases, and the way from a kernel to its backward pass."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from goldref.errors import UsageError
from goldref.judge.subject import Subject
from goldref.registry import OPS

if TYPE_CHECKING:
    from goldref.judge.backward import Backward, Gradients


def load_gradients(op: str) -> "Gradients":
    """An op has gradient cases if its folder has a `gradients` module. Only that imports autograd."""
    modules = {name: f"goldref.conformance.{name}.gradients" for name in OPS}
    if op not in modules or find_spec(modules[op]) is None:
        having = [name for name, module in modules.items() if find_spec(module)]
        raise UsageError(f"{op} has no gradient cases, as only {', '.join(having)} do; leave the gradients out.")
    return import_module(modules[op]).GRADIENTS


def backward_of(subject: Subject) -> "Backward":
    from goldref.judge.backward import Backward

    return Backward.through(subject, load_gradients(subject.op.name))
