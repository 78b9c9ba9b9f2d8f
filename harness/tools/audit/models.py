"""A model's modules: their names, choosing among them, and standing between them and their callers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from goldref.errors import UsageError
from goldref.results.text import some_of

#: `torch.compile` wraps a module as a child of this name.
_COMPILED = "_orig_mod"


def plain_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part != _COMPILED)


def named_modules(model: Any) -> dict[str, Any]:
    """The model's own name is "". A module that is held in two places has the first name."""
    return {plain_name(name): module for name, module in model.named_modules()}


def chosen_modules(modules: Mapping[str, Any], wanted: Sequence[str], skipped: Sequence[str]) -> set[str]:
    """A glob takes the modules whose name or class it matches, and all within them."""

    def matching(pattern: str) -> set[str]:
        roots = {x for x, module in modules.items() if fnmatchcase(x, pattern) or type(module).__name__ == pattern}
        if not roots:
            raise UsageError(f"no module matches {pattern!r}; there are {some_of([x for x in modules if x])}")
        return {name for name in modules if not roots.isdisjoint(_lineage(name))}

    chosen = set().union(*map(matching, wanted)) if wanted else set(modules)
    return chosen.difference(*map(matching, skipped))


def _lineage(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:n]) for n in range(len(parts) + 1)]


@contextmanager
def intercepting(modules: Mapping[str, Any], called: Callable[..., Any]) -> Iterator[None]:
    """`called` gets a module's name, the module, a function that runs it with its hooks, and its arguments.

    Hooks would not do: they cannot skip a call, and their presence turns off some of torch's fast paths.
    """
    before = {name: vars(module).get("_compiled_call_impl") for name, module in modules.items()}
    try:
        for name, module in modules.items():
            vars(module)["_compiled_call_impl"] = partial(called, name, module, before[name] or module._call_impl)
        yield
    finally:
        for name, module in modules.items():
            vars(module).pop("_compiled_call_impl", None)
            if before[name]:
                vars(module)["_compiled_call_impl"] = before[name]


def is_compiled(model: Any) -> bool:
    return any(_COMPILED in x._modules or vars(x).get("_compiled_call_impl") for x in model.modules())


def weights_of(model: Any) -> list[Any]:
    """Its parameters, and the buffers that hold quantised ones. Other buffers may be state."""
    return [*model.parameters(), *(x for x in model.buffers() if x.ndim > 1 and x.element_size() == 1)]


def dtype_of(model: Any) -> str:
    """That of most of its parameters."""
    sizes: dict[str, int] = {}
    for x in (x for x in model.parameters() if x.is_floating_point() and x.element_size() > 1):
        name = str(x.dtype).removeprefix("torch.")
        sizes[name] = sizes.get(name, 0) + x.numel()
    return max(sizes, key=sizes.__getitem__, default="float32")
