"""Catching what a torch function does: each ATen op, and each way round them to a tensor's bytes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from goldref.reference.graph.recorder import at, current, refusal, source_line
from goldref.reference.graph.reductions import stop_gradient
from goldref.reference.graph.torch_tracing.complex_numbers import in_real_numbers
from goldref.reference.graph.torch_tracing.lowerings import COMPARISONS, LOWERINGS
from goldref.reference.graph.torch_tracing.memory import Memory, name_of
from goldref.reference.graph.torch_tracing.rewrites import REWRITES
from goldref.reference.graph.value import lift

aten = torch.ops.aten

_LIBRARIES = ("torch", "goldref", "einops")
#: These say where a result is put, and in which dtype. torch has worked that out before a lowering is called.
_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
#: Of their tensors, these take only the shape and the dtype.
BLANKS = {
    "empty_like",
    "zeros_like",
    "ones_like",
    "full_like",
    "new_empty",
    "new_empty_strided",
    "new_zeros",
    "new_ones",
    "new_full",
}
#: A decomposition may call its own op on simpler arguments. One that keeps doing so has nothing simpler to offer.
_MOST_REENTRIES = 2


@contextmanager
def tracing(memory: Memory) -> Iterator[None]:
    # A compiled function is traced as it is written. Before 2.6 there are no stances, and a mode alone has that effect.
    eagerly = torch.compiler.set_stance("force_eager") if hasattr(torch.compiler, "set_stance") else nullcontext()
    # Below autograd, ops such as attention arrive whole. Gradients are on to show where they are turned off.
    with eagerly, torch.enable_grad(), torch._C._AutoDispatchBelowAutograd(), _Guard(memory), _Recorder(memory):
        yield


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self._memory = memory
        #: The op that the function called, and those that it is being decomposed through.
        self._running: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._running.append(op)
        try:
            if len(self._running) > 1:
                return self._dispatch(op, args, kwargs or {})
            with at(current().source or _users_line(op)), torch._C.DisableTorchFunction():
                return self._dispatch(op, args, kwargs or {})
        finally:
            self._running.pop()

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = _packet(op)
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if name.startswith("_assert"):
            return None
        if rewrite := _entry(REWRITES, op):
            return self._traced(rewrite, args, kwargs)
        lowering = _entry(LOWERINGS, op)
        if not lowering and _is_composite(op):
            return self._traced(op.decompose, args, kwargs)
        if op.is_view or (torch.Tag.inplace_view in op.tags and name not in ("set_", "resize_", "resize_as_")):
            return self._viewed(op, args, kwargs)
        if not lowering and torch.Tag.nondeterministic_seeded in op.tags:
            raise refusal(f"Randomness ({self._names()})", "for dropout, call .eval() on the module")
        if name == "copy_":
            return self._assigned(*args[:2])
        if targets := [kwargs.pop(x.name) for x in op._schema.arguments if x.is_out]:
            return self._into(targets, self._traced(op.overloadpacket, args, kwargs))
        if name.endswith("_") and op._schema.is_mutable and hasattr(aten, name.strip("_")):
            return self._assigned(args[0], self._traced(getattr(aten, name[:-1]), args, kwargs))

        return self._computed(op, lowering, args, kwargs)

    def _computed(self, op: Any, lowering: Callable[..., Any] | None, args: Any, kwargs: dict[str, Any]) -> Any:
        """For an op that returns new tensors."""
        name, real = _packet(op), None
        is_known = name in BLANKS or all(map(self._memory.is_known, _tensors((args, kwargs))))
        if is_known and not op._schema.is_mutable:
            # A table that the function makes may outlive the call in a cache, so it must hold its real values.
            real = op(*args, **kwargs).zero_() if "empty" in name else op(*args, **kwargs)
            if not any(x.is_floating_point() or x.is_complex() for x in _tensors(real)):
                # Positions, masks and sizes that no argument bears on are what eager execution makes them.
                for x in _tensors(real):
                    self._memory.adopt(x, None, is_known=True)
                return real
        if name in ("polar", "complex") or any(map(_is_complex, (*args, *kwargs.values()))):
            return self._traced(in_real_numbers, (op, args, kwargs), {})
        if lowering:
            return self._lowered(op, lowering, args, kwargs, real)
        if torch.Tag.data_dependent_output in op.tags:
            raise refusal(f"Control flow or a Python number that depends on data ({self._names()})", "use torch.where")
        if torch.Tag.dynamic_output_shape in op.tags:
            raise refusal(f"A shape that depends on data ({self._names()})", "use torch.where")
        return self._decomposed(op, args, kwargs)

    def _decomposed(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # A decomposition may end in one of torch's `prims`, each of which is a plain ATen op.
        simpler = op.impl_aten if op.namespace == "prims" else decomposition_table.get(op)
        is_stuck = simpler is None or self._running.count(op) > _MOST_REENTRIES
        if is_stuck or (results := self._traced(simpler, args, kwargs)) is NotImplemented:
            raise refusal(f"The op {self._names()}")
        given = [x.untyped_storage() for x in _tensors((args, kwargs))]

        def own(x: Any) -> Any:
            """A decomposition may hand back a view where the op itself makes a tensor that is safe to write to."""
            return self._traced(x.clone, (), {}) if x.untyped_storage() in given or 0 in x.stride() else x

        return tree_map_only(torch.Tensor, own, results)

    def _names(self) -> str:
        inner, outer = (str(op.overloadpacket) for op in (self._running[-1], self._running[0]))
        return inner if inner == outer else f"{inner}, in {outer}"

    def _traced(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        with self:
            return function(*args, **kwargs)

    def _viewed(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # A decomposition's result may have other strides than the kernel's, so that it cannot be viewed as that can.
        views = self._traced(args[0].reshape, args[1:], {}) if _needs_copy(op, args) else op(*args, **kwargs)
        if _packet(op) in ("detach", "detach_") or self._memory.is_detached(args[0]):
            for view in _tensors(views):
                self._memory.detach(view)
        return views

    def _assigned(self, target: Any, source: Any) -> Any:
        source = self._traced(lambda: source.to(target.dtype).expand(target.shape), (), {})
        pair = (torch.view_as_real(x) if x.is_complex() else x for x in (target, source))
        self._memory.write(*pair)
        return target

    def _into(self, targets: list[Any], results: Any) -> Any:
        for target, result in zip(targets, _tensors(results), strict=True):
            if target.shape != result.shape:
                raise refusal("An `out=` of another shape than the result")
            self._assigned(target, result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _values(self, x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [self._values(part) for part in x]
        return self._memory.read(x) if isinstance(x, torch.Tensor) else x

    def _lowered(self, op: Any, lowering: Callable[..., Any], args: Any, kwargs: dict[str, Any], real: Any) -> Any:
        results = tree_map_only(torch.Tensor, _stand_in, _meta(op, args, kwargs)) if real is None else real
        made = _tensors(results)
        dtype = torch.result_type(*args) if _packet(op) in COMPARISONS else made[0].dtype
        given = {name: self._values(x) for name, x in _named(op, args, kwargs) if name not in _PLACEMENT}
        keywords = {x.name: given.pop(x.name) for x in op._schema.arguments if x.kwarg_only and x.name in given}
        values = lowering(name_of(dtype), *given.values(), **keywords)
        for x, value in zip(made, values if isinstance(values, tuple) else [values], strict=True):
            value = _fitted(value, x)
            # The forward pass of an autograd.Function has gradients off too, and forward-mode ones with them.
            is_constant = x.is_floating_point() and not torch.is_grad_enabled() and torch._C._is_fwd_grad_enabled()
            self._memory.adopt(x, stop_gradient(value) if is_constant else value, is_known=real is not None)
        return results


class _Guard(TorchFunctionMode):  # type: ignore[misc]
    """Refuses what would read a stand-in's bytes, which no op would show."""

    _READERS = frozenset(
        {
            "tolist",
            "numpy",
            "__array__",
            "__dlpack__",
            "data_ptr",
            "untyped_storage",
            "storage",
            "__deepcopy__",
            "__reduce_ex__",
            "apply_",
            "map_",
        }
    )
    _CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})

    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self._memory = memory

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        read = args[:1] if name in self._READERS else (args[1:], kwargs) if name == "tensor_split" else []
        if name in self._CONSTRUCTORS:
            read = [x for x in (*args, *kwargs.values()) if isinstance(x, list | tuple)]
        if not all(map(self._memory.is_known, _tensors(read))):
            with at(_users_line(name)):
                raise refusal(f"Taking data out of torch's ops ({name})", "keep it in tensors, as torch.stack does")
        if name == "__getitem__" and _is_position(args[1]) and not self._memory.is_known(args[1]):
            return args[0][args[1][None]][0]  # torch would make a Python number of the index.
        return function(*args, **kwargs)


def _packet(op: Any) -> str:
    return op.overloadpacket.__name__


@cache
def _is_composite(op: Any) -> bool:
    """Whether eager execution itself runs it as other ops."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return torch._C._dispatch_has_kernel(op.name()) and op.has_kernel_for_dispatch_key(key)


def _entry(table: dict[str, Callable[..., Any]], op: Any) -> Callable[..., Any] | None:
    """By "name.overload", or by name for the overloads that are kernels of their own and have no `out=`."""
    if op.namespace != "aten":
        return None
    return table.get(op.__name__) or (None if op._schema.is_mutable or _is_composite(op) else table.get(_packet(op)))


def _tensors(x: Any) -> list[Any]:
    if isinstance(x, tuple | list | dict):
        return [leaf for part in (x.values() if isinstance(x, dict) else x) for leaf in _tensors(part)]
    return [x] if isinstance(x, torch.Tensor) else []


def _is_complex(x: Any) -> bool:
    if isinstance(x, torch.dtype):
        return x.is_complex
    return isinstance(x, complex) or any(part.is_complex() for part in _tensors(x))


def _needs_copy(op: Any, args: Any) -> bool:
    if op is not aten.view.default or args[0].is_contiguous():
        return False
    blank = _stand_in(args[0], "meta")
    return blank.reshape(args[1]).untyped_storage() is not blank.untyped_storage()


def _is_position(index: Any) -> bool:
    return isinstance(index, torch.Tensor) and not index.ndim and index.dtype in (torch.int32, torch.int64)


def _named(op: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for n, x in enumerate(op._schema.arguments):
        yield x.name, args[n] if n < len(args) else kwargs.get(x.name, x.default_value)


def _fitted(value: Any, x: Any) -> Any:
    """With the dtype and the shape of the tensor `x`. A lowering may leave out axes of length 1, or give one number."""
    value = lift(value, name_of(x.dtype)).astype(name_of(x.dtype))
    return value.reshape(tuple(x.shape)) if value.size == x.numel() else np.broadcast_to(value, tuple(x.shape))


def _meta(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The shapes, strides and dtypes of the op's results, or torch's own error for arguments that do not fit."""
    args, kwargs = tree_map_only(torch.Tensor, lambda x: _stand_in(x, "meta"), (args, kwargs))
    return op(*args, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))


def _stand_in(x: Any, device: str = "cpu") -> Any:
    """It is on the CPU, so that it mixes with the function's own tensors. Its memory is never touched."""
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


def _users_line(op: Any) -> str:
    """The innermost line outside the libraries. If the reference is torch's own, its outermost line."""
    frame: FrameType | None = sys._getframe(2)
    within_torch = None
    while frame and frame.f_globals.get("__name__") != __package__:
        module = frame.f_globals.get("__name__") or ""
        if module.partition(".")[0] not in _LIBRARIES:
            return source_line(frame.f_code.co_filename, frame.f_lineno)
        if module.startswith("torch.nn") and (frame.f_code.co_name == "forward" or module == "torch.nn.functional"):
            within_torch = frame
        frame = frame.f_back
    return source_line(within_torch.f_code.co_filename, within_torch.f_lineno) if within_torch else f"torch:0: {op}"
