"""From the keywords that every public function takes to a Subject."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict, Unpack

from goldref.errors import UsageError, require_choice
from goldref.judge.subject import Subject
from goldref.kernels.backend import Kernel
from goldref.reference.precision import PrecisionSpec
from goldref.registry import load_op

#: A function with an op's signature, or a shipped Kernel, which brings its own declarations.
KernelLike = Callable[..., Any] | Kernel


class Declarations(TypedDict, total=False):
    """What a kernel says of itself; `goldref.check` describes each."""

    framework: str | None
    device: str | None
    precision: PrecisionSpec
    conventions: Mapping[str, str] | None
    form: str | None
    deterministic: bool | None
    limits: Mapping[str, Any] | None


def declare(op: str, kernel: KernelLike, **declarations: Unpack[Declarations]) -> Subject:
    """`kernel` ready to be judged as `op`. A declaration of None is one left out."""
    definition = load_op(op)
    for name in declarations:
        require_choice("keyword", name, Declarations.__annotations__)
    given: dict[str, Any] = {name: value for name, value in declarations.items() if value is not None}
    if not isinstance(given.get("conventions", {}), Mapping):
        raise UsageError('give `conventions` as a dict, such as {"alignment": "top-left"}')
    if "precision" in given:
        given["declared"] = given.pop("precision")
    if not isinstance(kernel, Kernel):
        return Subject(definition, kernel, getattr(kernel, "__name__", type(kernel).__name__), **given)
    if kernel.op != op:
        raise UsageError(f"{kernel.name} is a {kernel.op} kernel, not a {op} one")
    return Subject.of(definition, kernel).declaring(**given)
