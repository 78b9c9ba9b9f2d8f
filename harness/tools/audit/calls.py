"""Following a model's run from module to module, and handing on what each call leaves to be judged."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from goldref.reference.formats import FLOAT_FORMATS
from goldref.reference.graph import NotModelledError
from goldref.reference.graph.torch_tracing.memory import name_of
from goldref.tools.audit.differences import line_of
from goldref.tools.audit.extremes import has_poison
from goldref.tools.audit.memory import OPAQUE, Memory, Ran, View, array_of, is_plain
from goldref.tools.audit.models import intercepting, named_modules, weights_of
from goldref.tools.audit.nests import by_name, tensors_in
from goldref.tools.audit.observation import Basis, ModuleCall, Observation, Observed
from goldref.tools.audit.programs import Writer, history
from goldref.tools.audit.recording import Recorder, Scope
from goldref.tools.audit.twin import Twin
from goldref.tools.audit.twin_call import Visit


@dataclass
class _Frame:
    call: ModuleCall
    #: None for a module that was not chosen.
    scope: Scope | None
    device: str
    #: What the twin needs of this call.
    visit: Visit | None = None
    #: Whether a NaN or an infinity came in, or has been traced to a module that this one called.
    is_poisoned: bool = False
    is_opaque: bool = False
    #: The storages that it was given, and that its children returned.
    given: set[int] = field(default_factory=set)
    has_ops: bool = False


class Watcher:
    def __init__(
        self, model: Any, chosen: Callable[[str], bool], twin: Twin | None, emit: Callable[[Observed], None]
    ) -> None:
        self._modules, self._chosen, self._twin, self._emit = named_modules(model), chosen, twin, emit
        weights = [x for x in weights_of(model) if is_plain(x)]
        self._memory = Memory({x.untyped_storage() for x in weights})
        self._recorder = Recorder(self._memory, self._saw_op)
        self._bits = min((_bits(name_of(x.dtype)) for x in weights), default=_bits("float32"))
        self._frames: list[_Frame] = []
        self._calls, self._passes = 0, 0
        #: Called as each module call ends.
        self.tick: Callable[[], object] = lambda: None
        #: Whether a forward pass has returned a NaN or an infinity.
        self.is_spoiled = False
        #: The innermost module that the latest exception left.
        self.raised_in: str | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        with intercepting(self._modules, self._called), torch.no_grad(), self._recorder:
            yield

    def _called(self, name: str, module: Any, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        outer = self._recorder.scope
        try:
            with torch._C._DisableTorchDispatch():
                frame = self._enter(name, module, args, kwargs)
            self._frames.append(frame)
            self._recorder.scope = frame.scope
            try:
                result = call(*args, **kwargs)
                self.raised_in = None
            except Exception:
                self.raised_in = self.raised_in or name
                raise
            finally:
                self._frames.pop()
            self._recorder.scope = None
            self._leave(frame, module, args, kwargs, result)
            return result
        finally:
            self._recorder.scope = outer

    def _enter(self, name: str, module: Any, args: Any, kwargs: Any) -> _Frame:
        parent, given = self._frames[-1] if self._frames else None, _near(by_name(module, args, kwargs))
        self._passes += not name
        call = ModuleCall(name, type(module).__name__, self._calls, max(self._passes - 1, 0))
        self._calls += 1
        if parent and parent.scope:
            self._hand_over(parent, {f"{name}({path})": x for path, x in given.items()}, may_be_blank=True)
        frame = _Frame(call, None, next((x.device.type for x in given.values()), "cpu"))
        frame.is_poisoned = any(has_poison(array_of(x)) for x in given.values() if not self._memory.is_weight(x))
        if parent and frame.is_poisoned:
            self._spoiled(parent, f"what it gives {name}")
        frame.given = {x.untyped_storage()._cdata for x in given.values()}
        if self._chosen(name):
            dtypes = [name_of(x.dtype) for x in given.values()]
            if torch.amp.is_autocast_available(frame.device) and torch.is_autocast_enabled(frame.device):
                dtypes.append(name_of(torch.get_autocast_dtype(frame.device)))
            frame.scope = Scope(call.number, min([self._bits, *map(_bits, dtypes)]))
            for x in given.values():
                self._memory.read(x, -1, may_be_blank=True)
                self._memory.forget(x)
        if self._twin and (frame.scope or (parent and parent.visit)):
            frame.visit = Visit(call, next(self._recorder.clock), (args, kwargs), self._memory)
            if parent and parent.visit:
                parent.visit.children.append(frame.visit)
        self._memory.met_opaque = False
        return frame

    def _leave(self, frame: _Frame, module: Any, args: Any, kwargs: Any, result: Any) -> None:
        with torch._C._DisableTorchDispatch():
            returned = _near({"output": result})
            if frame.scope:
                self._finish(frame, _near(by_name(module, args, kwargs)), returned)
            is_spoiled = any(has_poison(array_of(x)) for x in returned.values() if not self._memory.is_weight(x))
            if is_spoiled:
                self._spoiled(frame, "its output")
            if self._frames:
                self._frames[-1].is_poisoned |= is_spoiled
                self._frames[-1].given |= {x.untyped_storage()._cdata for x in returned.values()}
            self.is_spoiled |= is_spoiled and not self._frames
            if frame.visit:
                frame.visit.finish((args, kwargs), result, module, self._calls, next(self._recorder.clock))
        if self._twin and frame.visit and frame.scope:
            for observed in self._twin.observations(frame.visit, frame.device, is_opaque=frame.is_opaque):
                self._emit(observed)
        if frame.visit:
            frame.visit.children.clear()
        self._memory.met_opaque = False
        self.tick()

    def _finish(self, frame: _Frame, given: Mapping[str, Any], returned: Mapping[str, Any]) -> None:
        for x in given.values():  # A kernel may have worked in place.
            self._memory.read(x, frame.call.number, may_be_blank=True)
        self._hand_over(frame, returned, may_be_blank=False)
        for kept in self._memory.release(frame.call.number):
            if kept.suspect and kept.layout:
                self._replayed(frame, "what it keeps", View(kept, kept.layout, kept.dtype))
        floats = [x for x in returned.values() if x.is_floating_point() and not self._memory.is_weight(x)]
        is_new = any(x.untyped_storage()._cdata not in frame.given for x in floats)
        if is_new and frame.given and not (frame.has_ops or frame.is_opaque or frame.call.number + 1 < self._calls):
            frame.is_opaque = True
            self._remark(frame, "it returned a tensor that none of torch's ops made")

    def _hand_over(self, frame: _Frame, leaving: Mapping[str, Any], *, may_be_blank: bool) -> None:
        views = {
            what: self._memory.read(x, frame.call.number, may_be_blank=may_be_blank) for what, x in leaving.items()
        }
        self._note_opaque(frame)
        for what, view in views.items():
            self._replayed(frame, what, view)
            self._memory.forget(leaving[what])

    def _replayed(self, frame: _Frame, what: str, view: View) -> None:
        """Ops that each pass make an honest whole, unless one overflowed or hid a narrow type. Then it is judged."""
        if not (frame.scope and view.contents and view.contents.suspect and all(view.layout.shape)):
            return
        (cause, remark), bits = view.contents.suspect, frame.scope.bits
        if cause == "precision" and _bits(view.dtype) < bits:  # It is no secret.
            return
        wide = next(name for name, x in FLOAT_FORMATS.items() if x.bits == bits and name != "float64")
        widened = {name: wide for name in FLOAT_FORMATS if _bits(name) < bits and cause == "precision"}
        try:
            program, inputs = Writer(history([view])[0], widened).program([view])
        except NotModelledError:
            return  # That op has been listed.
        head = (frame.call, next(self._recorder.clock), Basis.OWN_CODE, what)
        self._emit(
            Observed(Observation(*head, program, frame.device, remark, cause, names=(what,)), inputs, [view.array])
        )

    def _saw_op(self, ran: Ran, results: list[View], gap: str) -> None:
        frame = self._frames[-1]
        frame.has_ops, head = True, partial(Observation, frame.call, ran.number, Basis.OP, ran.op)
        frame.is_opaque |= bool(gap) or not ran.op.startswith("aten.")
        self._note_opaque(frame)
        if frame.visit:
            frame.visit.lines += line_of(ran)
        if gap:
            return self._emit(Observed(head(remark=gap)))
        try:
            program, inputs = Writer([ran]).program(results)
        except NotModelledError as error:
            return self._emit(Observed(head(remark=str(error))))
        return self._emit(Observed(head(program, frame.device), inputs, [x.array for x in results]))

    def _spoiled(self, frame: _Frame, what: str) -> None:
        if frame.scope and not frame.is_poisoned:
            module = self._modules[frame.call.module]
            own = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
            broken = [f" (its {name} is not finite)" for name, x in own if is_plain(x) and has_poison(array_of(x))]
            self._remark(frame, f"a NaN or an infinity first appears in {what}{''.join(broken)}", is_spoiled=True)
        frame.is_poisoned = True

    def _note_opaque(self, frame: _Frame) -> None:
        if self._memory.met_opaque:
            self._memory.met_opaque, frame.is_opaque = False, True
            self._remark(frame, OPAQUE)

    def _remark(self, frame: _Frame, text: str, *, is_spoiled: bool = False) -> None:
        head = (frame.call, next(self._recorder.clock), Basis.OWN_CODE, "output")
        self._emit(Observed(Observation(*head, remark=text, is_spoiled=is_spoiled)))


def _bits(dtype: str) -> int:
    return FLOAT_FORMATS.get(dtype, FLOAT_FORMATS["float32"]).bits


def _near(named: Mapping[str, Any]) -> dict[str, Any]:
    """Without those inside objects: a cache is handed to every layer, and reading it all would be quadratic."""
    return tensors_in(named, within_objects=False)
