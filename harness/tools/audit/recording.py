"""Watching each op that reaches the backend, and leaving it to run just as it would have."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass

from goldref.reference.formats import FLOAT_FORMATS
from goldref.reference.graph.recorder import source_line
from goldref.reference.graph.torch_tracing.memory import name_of
from goldref.reference.graph.torch_tracing.modes import BLANKS
from goldref.tools.audit.extremes import has_poison, is_mask, lowest
from goldref.tools.audit.memory import Memory, Ran, View, is_plain, layout_of
from goldref.tools.audit.observation import ATTENTION, Layout, found_in, mapped
from goldref.tools.audit.programs import results_of, written_by

#: These overwrite their first argument without reading it.
_OVERWRITES = ("copy_", "fill_", "zero_")
#: A float tensor of more numbers that comes from NumPy or a list is taken for a result, and not for a constant.
_MOST_LITERALS = 16
_DECISIONS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_FOREIGN = "a tensor came from outside torch's ops"


@dataclass
class Scope:
    """The module call that is running. Floats of fewer than `bits` are narrower than anything that it was given."""

    number: int
    bits: int = 0


#: Gets each op with its results, or else its name and why it cannot be followed.
Listener = Callable[[Ran, list[View], str], None]


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, memory: Memory, listener: Listener = lambda ran, results, gap: None) -> None:
        super().__init__()
        self.memory, self._listener, self.clock = memory, listener, count()
        #: Nothing is recorded without one.
        self.scope: Scope | None = None
        #: Whether a tensor's values have decided a shape or become a Python number.
        self.has_decided = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, scope, name = kwargs or {}, self.scope, op.overloadpacket.__name__
        if scope is None or op.namespace == "profiler":
            return op(*args, **kwargs)
        tensors = found_in([*args, *kwargs.values()], torch.Tensor)
        if any(map(is_traceable_wrapper_subclass, tensors)):
            return NotImplemented  # It comes back as ops on the tensors inside.
        if _has_no_kernel(op):  # As it is in inference mode.
            with self, torch.overrides.enable_reentrant_dispatch():
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if _is_view(op):
            result = op(*args, **kwargs)
            if name == "lift_fresh" and is_plain(result) and _is_computed_elsewhere(result):
                self._unfollowed(op, [result], scope, _FOREIGN)
            return result
        given = dict(zip((x.name for x in op._schema.arguments), args, strict=False)) | kwargs
        if not all(map(is_plain, tensors)):
            result = op(*args, **kwargs)
            self._unfollowed(op, results_of(op, given, result), scope, _not_plain(op))
            return result
        with torch._C._DisableTorchDispatch():
            ran, bases = self._before(op, given, scope)
        result = op(*args, **kwargs)
        with torch._C._DisableTorchDispatch():
            self._after(op, ran, results_of(op, given, result), bases, scope)
        return result

    def _unfollowed(self, op: Any, results: list[Any], scope: Scope, gap: str) -> None:
        with torch._C._DisableTorchDispatch():
            for x in results:
                if x.layout is torch.strided and not (x.is_nested or x.is_meta):
                    self.memory.take(x, owner=scope.number, gap=gap)
            self._listener(Ran(next(self.clock), str(op), {}, _calling_line(op)), [], gap)

    def _before(self, op: Any, given: dict[str, Any], scope: Scope) -> tuple[Ran, list[View]]:
        """The op with its arguments, and the whole storage of each tensor that it will write to."""
        name, written = op.overloadpacket.__name__, written_by(op)
        unread = {x.name for x in op._schema.arguments if x.is_out}
        unread |= {"self"} if name in BLANKS or name in _OVERWRITES else set()

        def read(argument: str, x: Any) -> View:
            if argument in unread:
                return View(None, layout_of(x), name_of(x.dtype))
            view = self.memory.read(x, scope.number, may_be_blank=argument in written)
            if argument in written and view.contents and view.contents.data is x:
                view.contents.data = x.clone()
            return view

        def whole(x: Any) -> Any:
            return x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)

        targets = found_in([given.get(x) for x in written], torch.Tensor)
        bases = [self.memory.read(whole(x), scope.number, may_be_blank=True) for x in targets]
        arguments = {x: mapped(value, torch.Tensor, partial(read, x)) for x, value in given.items()}
        ran = Ran(next(self.clock), str(op), arguments, _calling_line(op), _masks_among(name, arguments))
        return _as_attention(ran) if name.startswith("_scaled_dot_product_") else ran, bases

    def _after(self, op: Any, ran: Ran, results: list[Any], bases: list[View], scope: Scope) -> None:
        if not all(map(is_plain, results)):
            return self._unfollowed(op, results, scope, _not_plain(op))
        is_blank = op.namespace == "aten" and "empty" in op.overloadpacket.__name__
        # Shapes and control flow follow the real run.
        is_decision = not _DECISIONS.isdisjoint(op.tags) and op.overloadpacket.__name__ != "index"
        self.has_decided |= is_decision or bool(ran.static)
        if is_blank or (is_decision and not any(x.is_floating_point() for x in results)):
            for x in results:
                self.memory.take(x, owner=scope.number, is_blank=is_blank)
            return None
        operands, views = found_in(list(ran.arguments.values()), View), []
        for n, x in enumerate(results[:1] if ran.op == ATTENTION else results):
            contents = self.memory.take(x, ran=ran, result=n, layout=layout_of(x), owner=scope.number)
            view = View(contents, layout_of(x), name_of(x.dtype))
            if not view.is_whole and x.numel():
                size = x.untyped_storage().nbytes() // x.element_size()
                is_same_storage = n < len(bases) and bases[n].layout.shape == (size,)
                contents.base = bases[n] if is_same_storage else View(None, Layout((size,), (1,), 0), view.dtype)
            earlier = (y.contents.suspect for y in (*operands, contents.base) if y and y.contents)
            contents.suspect = next(filter(None, earlier), None)
            if not contents.suspect or contents.suspect[0] != "range":
                contents.suspect = _overflow(ran, operands, view) or contents.suspect or _narrowing(ran, view, scope)
            views += [view] * bool(x.numel())
        if views:
            self._listener(ran, views, "")
        return None


@cache
def _has_no_kernel(op: Any) -> bool:
    """Whether it reaches the backend only as other ops. Python's decompositions do not count: eager runs none."""
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    is_composite = torch._C._dispatch_has_kernel(op.name()) and has("CompositeImplicitAutograd")
    return is_composite and not any(map(has, ("CPU", "CUDA", "MPS")))


@cache
def _is_view(op: Any) -> bool:
    return op.is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket.__name__ == "_unsafe_view"


def _is_computed_elsewhere(x: Any) -> bool:
    return x.is_floating_point() and x.numel() > _MOST_LITERALS


def _not_plain(op: Any) -> str:
    return f"{op} has a complex, sparse, nested or packed tensor"


def _masks_among(name: str, arguments: dict[str, Any]) -> list[str]:
    is_by_mask = any(x.dtype == "bool" for x in found_in(arguments.get("indices"), View))
    return ["indices"] * is_by_mask + ["mask"] * (name == "masked_select")


def _as_attention(ran: Ran) -> Ran:
    given = ran.arguments
    if not {"query", "key", "value"} <= given.keys():
        return ran
    arguments: dict[str, Any] = {
        name: given[name] for name in ("query", "key", "value", "dropout_p", "is_causal", "scale") if name in given
    }
    arguments["attn_mask"] = given.get("attn_mask") or given.get("attn_bias")
    arguments["enable_gqa"] = given["query"].layout.shape[-3:-2] != given["key"].layout.shape[-3:-2]
    return Ran(ran.number, ATTENTION, arguments, ran.source)


def _overflow(ran: Ran, operands: list[View], result: View) -> tuple[str, str] | None:
    """A mask's stand-in for minus infinity may become the real thing."""
    if result.dtype not in FLOAT_FORMATS or np.isfinite(array := result.array).all():
        return None
    arrays = [x.array for x in operands if x.contents and x.dtype in FLOAT_FORMATS and math.prod(x.layout.shape)]
    arrays += [np.array([x]) for x in found_in(list(ran.arguments.values()), float)]
    if any(map(has_poison, arrays)) or (
        not has_poison(array) and any(is_mask(lowest(x), x.dtype.name) for x in arrays)
    ):
        return None
    return "range", f"{ran.op} turns finite numbers into a {result.dtype} infinity or NaN at {ran.source}"


def _narrowing(ran: Ran, result: View, scope: Scope) -> tuple[str, str] | None:
    if result.dtype in FLOAT_FORMATS and FLOAT_FORMATS[result.dtype].bits < scope.bits:
        return (
            "precision",
            f"it passes through {result.dtype}, which is narrower than all that it takes, at {ran.source}",
        )
    return None


def _calling_line(op: Any) -> str:
    """The innermost line of the module's code outside torch; or for one of torch's own modules, its outermost."""
    frame: FrameType | None = sys._getframe(1)
    within_torch = None
    while frame:
        module = frame.f_globals.get("__name__") or ""
        if module == "torch.nn.modules.module":
            break
        if module.partition(".")[0] not in ("torch", "goldref", "einops"):
            return source_line(frame.f_code.co_filename, frame.f_lineno)
        within_torch = frame if module.startswith("torch.nn") else within_torch
        frame = frame.f_back
    return source_line(within_torch.f_code.co_filename, within_torch.f_lineno) if within_torch else f"torch:0: {op}"
