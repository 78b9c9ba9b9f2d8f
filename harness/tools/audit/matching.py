"""A private copy of the user's reference, in the model's dtypes and on its devices, once it is known to match."""

from copy import deepcopy
from typing import Any, NamedTuple

import torch

from goldref.errors import UsageError
from goldref.results.text import some_of
from goldref.tools.audit.memory import is_plain
from goldref.tools.audit.models import dtype_of, named_modules, plain_name

_CONTAINERS = (torch.nn.ModuleList, torch.nn.ModuleDict)


class Matched(NamedTuple):
    twin: Any
    #: The parameters and buffers that hold other numbers than the model's.
    differing: list[str]


def matched(model: Any, reference: Any) -> Matched:
    """The copy shares every parameter that is equal to the model's, so it takes no memory."""
    _require_same_modules(named_modules(model), named_modules(reference))
    ours, theirs = _tensors(model), _tensors(reference)
    device = next((x.device for x in ours.values()), torch.device("cpu"))
    dtypes = {getattr(torch, dtype_of(reference)): getattr(torch, dtype_of(model))}
    memo, differing, compared = {}, [], []
    for name, x in theirs.items():
        own, is_parameter = ours.get(name), isinstance(x, torch.nn.Parameter)
        if own is not None and not (is_plain(own) and own.is_floating_point() == x.is_floating_point()):
            own = None  # It is quantised.
        if own is not None and is_parameter and own.shape != x.shape:
            raise _mismatch(f"its {name} has shape {list(x.shape)}, and the model's has {list(own.shape)}")
        dtype = dtypes.get(x.dtype, x.dtype)
        if dtype != x.dtype and own is not None and own.dtype == x.dtype:  # The model keeps this one wide too.
            dtype = x.dtype
        cast = x.detach().to(device if own is None else own.device, dtype, copy=not is_parameter)
        is_equal = own is not None and own.dtype == dtype and torch.equal(own, cast)
        if own is not None and own.shape == x.shape:
            differing += [name] * (not is_equal and not torch.equal(own.to(dtype), cast))
            compared += [name] * (is_parameter and x.ndim > 1)
        if id(x) not in memo:
            memo[id(x)] = (own if is_equal else torch.nn.Parameter(cast, False)) if is_parameter else cast
    if 2 * len(others := [x for x in compared if x in differing]) > len(compared) > 1:
        raise _mismatch(
            f"{len(others)} of its {len(compared)} weight matrices hold other numbers, such as {others[0]}; "
            "use reference.load_state_dict(model.state_dict())"
        )
    try:
        return Matched(deepcopy(reference, memo), differing)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"the reference cannot be copied: {error}") from error


def _tensors(model: Any) -> dict[str, Any]:
    every = (*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False))
    return {plain_name(name): x for name, x in every}


def _require_same_modules(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    """A fused or wrapped module may have other children than its twin, but no list of layers can."""
    for name in (name for name in ours if name in theirs):
        mine, its = ({*x._modules} for x in (ours[name], theirs[name]))
        is_list = isinstance(ours[name], _CONTAINERS) and isinstance(theirs[name], _CONTAINERS)
        is_stack = type(ours[name]) is type(theirs[name]) is torch.nn.Sequential
        if ((is_list or is_stack) and mine != its) or (not name and _are_strangers(ours[name], theirs[name])):
            lacked, extra = ([f"{name}.{x}".lstrip(".") for x in sorted(y)] for y in (mine - its, its - mine))
            faults = [f"it lacks {some_of(lacked)}"] * bool(lacked) + [f"the model lacks {some_of(extra)}"] * bool(
                extra
            )
            raise _mismatch(", and ".join(faults))


def _are_strangers(*models: Any) -> bool:
    """Whether they share no child, or each keeps most of its parameters in subtrees that the other lacks."""
    names = [{*x._modules} for x in models]
    shared = set.intersection(*names)

    def is_mostly_its_own(model: Any) -> bool:
        own = (x for name, x in model.named_children() if name not in shared and x._modules)
        return 2 * sum(len([*x.parameters()]) for x in own) > len([*model.parameters()])

    return (all(names) and not shared) or all(map(is_mostly_its_own, models))


def _mismatch(how: str) -> UsageError:
    return UsageError(f"the reference does not match the model: {how}")
