"""The tensors within a module's arguments and results, which may be any objects, such as a cache."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import torch

from goldref.tools.audit.memory import Memory, View, is_plain

_DEEPEST = 8
_EVERY_MODULES = frozenset(vars(torch.nn.Module()))


def _parts(x: Any, within_objects: bool) -> Mapping[str, Any]:
    if isinstance(x, Mapping):
        return {f"[{key!r}]": part for key, part in x.items()}
    if isinstance(x, list | tuple):
        return {f"[{n}]": part for n, part in enumerate(x)}
    if callable(x) or inspect.ismodule(x) or not within_objects:
        return {}
    return {f".{name}": part for name, part in getattr(x, "__dict__", {}).items()}


def _leaves(x: Any, path: str, within_objects: bool = True, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(x, torch.Tensor | torch.nn.Module | int):
        yield path, x
    elif id(x) not in within and len(within) < _DEEPEST:
        for step, part in _parts(x, within_objects).items():
            yield from _leaves(part, path + step, within_objects, (*within, id(x)))


def tensors_in(named: Mapping[str, Any], *, within_objects: bool = True) -> dict[str, Any]:
    """By path, such as "cache.layers[0].keys"."""
    leaves = (leaf for name, x in named.items() for leaf in _leaves(x, name, within_objects))
    return {path: x for path, x in leaves if isinstance(x, torch.Tensor) and is_plain(x)}


def counters_in(named: Mapping[str, Any]) -> dict[str, int]:
    """By path, such as "cache.length"."""
    return {path: x for name, nest in named.items() for path, x in _leaves(nest, name) if type(x) is int}


def by_name(module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments by the names that `forward` gives them."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return {names[n] if n < len(names) else f"args[{n}]": x for n, x in enumerate(args)} | dict(kwargs)


def state_of(module: Any) -> dict[str, Any]:
    """Its own buffers, and those of its attributes that hold tensors."""
    own = {name: x for name, x in vars(module).items() if name not in _EVERY_MODULES}
    return {f"self.{name}": x for name, x in (own | module._buffers).items() if tensors_in({name: x})}


class CannotCopyError(Exception):
    """A nest holds something such as a lock or a generator."""


class Frozen:
    """A nest as it is now. Its tensors are the recorder's copies, so it costs no more memory until it is thawed."""

    def __init__(self, nest: Any, memory: Memory) -> None:
        self._views: list[tuple[View, Any]] = []
        self._shared: dict[int, Any] = {}
        memo: dict[int, Any] = {}
        for _, x in _leaves(nest, ""):
            if not isinstance(x, torch.Tensor) or not is_plain(x) or memory.is_weight(x):
                self._shared[id(x)] = x
            elif id(x) not in memo:
                memo[id(x)] = view = memory.read(x, -1, may_be_blank=True)
                self._views.append((view, x.device))
        try:
            self._nest = deepcopy(nest, memo | self._shared)
        except (RuntimeError, TypeError) as error:  # The model's own run must go on.
            self._nest = CannotCopyError(f"its arguments or results cannot be copied: {error}")

    def thaw(self, put: Callable[[View, Any], Any]) -> Any:
        """A copy whose tensors `put` makes, from each one's view and device."""
        if isinstance(self._nest, CannotCopyError):
            raise self._nest
        return deepcopy(self._nest, {id(view): put(view, device) for view, device in self._views} | self._shared)


def take_state(ours: Any, theirs: Any) -> None:
    """Make a list, a dict or an object hold what another of its type does."""
    if type(ours) is not type(theirs) or isinstance(ours, torch.Tensor) or not tensors_in({"": theirs}):
        return
    if isinstance(ours, tuple):
        for pair in zip(ours, theirs, strict=False):
            take_state(*pair)
    elif isinstance(ours, list):
        ours[:] = theirs
    elif type(ours) is dict:
        ours.update(theirs)
    else:
        vars(ours).update(vars(theirs))
