"""Running the trusted twin's module on what the model's got.

Its children are not run: they are given what the model's were, and return what those returned. So only the module's
own code is compared, at each value that it hands to a child, returns or keeps.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from goldref.judge.frameworks import load_framework
from goldref.ops.call import same_bytes
from goldref.reference.formats import FLOAT32, FLOAT_FORMATS
from goldref.reference.graph import NotModelledError
from goldref.tools.audit.differences import Line, line_of, settings_of
from goldref.tools.audit.hugging_face import MASK, visible_keys
from goldref.tools.audit.memory import Contents, Memory, Ran, View, array_of
from goldref.tools.audit.nests import Frozen, by_name, counters_in, state_of, take_state, tensors_in
from goldref.tools.audit.observation import Basis, ModuleCall, Observation, Observed, found_in
from goldref.tools.audit.programs import Writer, history
from goldref.tools.audit.recording import Recorder, Scope
from goldref.tools.audit.ties import tied_rows

#: The twin's module call, to its recorder.
_OWNER = 0
#: No rounding moves a tensor by this share of its length.
_FAR = 0.05

Named = Mapping[str, Any]
_near = partial(tensors_in, within_objects=False)


class Visit:
    """One call of one of the model's modules: what it was given, and what it left."""

    def __init__(self, call: ModuleCall, order: int, arguments: Any, memory: Memory) -> None:
        self.call, self.order, self._memory = call, order, memory
        self.before = Frozen(arguments, memory)
        self.children: list[Visit] = []
        self.lines: list[Line] = []
        #: The arguments that it overwrote, and that the twin's module leaves as they are.
        self.overwritten: list[str] = []

    def finish(self, arguments: Any, result: Any, module: Any, calls: int, order: int) -> None:
        self.after, self.last_order = Frozen((arguments, result), self._memory), order
        self.state, self.settings = Frozen(state_of(module), self._memory), settings_of(module)
        #: Its own number, and those of the calls within it.
        self.numbers = range(self.call.number, calls)


def _put(view: View, device: Any) -> Any:
    return load_framework("torch", str(device)).put(view.array)


class TwinCall:
    def __init__(self, visit: Visit, memory: Memory, exempt: list[str], is_opaque: bool) -> None:
        """The `exempt` arguments may come in another format. An opaque module's bits vouch for nothing."""
        self._visit, self._memory, self._exempt, self._is_opaque = visit, memory, exempt, is_opaque
        self._recorder, self._has_started = Recorder(memory, self._saw_op), False
        self._tied_rows, self._held_in = 0, FLOAT32
        #: What only the model's children wrote to, with the call that did and its name for it.
        self._overwritten: dict[Contents | None, tuple[ModuleCall, str]] = {}
        #: The calls that the model's module made, and the twin's has not.
        self.waiting = list(visit.children)
        #: The twin's modules that ran as part of this one.
        self.inlined: list[str] = []
        self.found: list[Observed] = []
        self.lines: list[Line] = []

    def _saw_op(self, ran: Ran, results: list[View], gap: str) -> None:
        self.lines += line_of(ran)
        self._tied_rows += 0 if gap else tied_rows(ran, self._held_in)

    @property
    def _ties(self) -> int:
        return self._tied_rows * self._recorder.has_decided

    def compare(self, module: Any) -> None:
        args, kwargs = self._visit.before.thaw(_put)
        given = by_name(module, args, kwargs)
        before = {path: self._memory.read(x, _OWNER) for path, x in _near(given).items()}
        formats = (FLOAT_FORMATS.get(x.dtype, FLOAT32) for x in before.values())
        self._held_in, counters = min(formats, key=lambda x: x.bits, default=FLOAT32), counters_in(given)
        self._recorder.scope = Scope(_OWNER)
        with self._recorder:
            result = module(*args, **kwargs)
        arguments, their_result = self._visit.after.thaw(_put)
        ours, theirs = (_near({"output": x}) for x in (result, their_result))
        if ours and theirs and not ours.keys() & theirs.keys():  # One of them returns a tuple.
            ours, theirs = ({"output": next(iter(x.values()))} for x in (ours, theirs))
        self._require_shapes({path: x for path, x in ours.items() if path in theirs}, theirs)
        self._compare(self._visit.last_order, ours, theirs)

        left = by_name(module, *arguments)
        ours, theirs = _near(given), _near(left)
        for path in before.keys() & ours.keys() & theirs.keys():
            is_intact = (same_bytes(before[path].array, array_of(x[path])) for x in (ours, theirs))
            self._visit.overwritten += [path] * (tuple(is_intact) == (True, False))
        their_counters = counters_in(left)
        for path, x in counters_in(given).items():
            if x not in (counters.get(path), their := their_counters.get(path, x)):
                self._unfit(path, f"{path} is left at {their}, and the reference leaves it at {x}")
        self._compare_kept(module, given, left)

    def _unfit(self, path: str, how: str) -> None:
        self.note(self._visit.last_order, path, remark=how, cause="interface")

    def _require_shapes(self, ours: Named, theirs: Named) -> None:
        for path, x in ours.items():
            if path not in theirs or theirs[path].shape != x.shape:
                found = f"has shape {list(theirs[path].shape)}" if path in theirs else "is missing"
                self._unfit(path, f"{path} {found}, and the reference's has shape {list(x.shape)}")

    def _compare_kept(self, module: Any, given: Named, left: Named) -> None:
        """What the twin wrote to its arguments, such as a cache, and to its own state, which may be laid out anyhow."""
        state, their_state = state_of(module), self._visit.state.thaw(_put)
        kept = {path: x for path, x in tensors_in({**given, **state}).items() if self._memory.is_made_by(x, _OWNER)}
        self._require_shapes({path: x for path, x in tensors_in(given).items() if path in kept}, tensors_in(left))
        self._compare(self._visit.last_order, kept, tensors_in({**left, **their_state}))
        # The next call starts from the model's state, so that an error here is not counted again.
        for name in state.keys() & their_state.keys():
            ours, theirs = (tensors_in({name: x[name]}) for x in (state, their_state))
            if ours.keys() & kept.keys() and _shapes(ours) == _shapes(theirs):
                setattr(module, name.removeprefix("self."), their_state[name])

    def called(self, name: str, module: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        is_child, self._has_started = self._has_started, True
        scope, self._recorder.scope = self._recorder.scope, None
        try:
            for child in (x for x in self.waiting if is_child and x.call.module == name):
                ours, theirs = by_name(module, args, kwargs), by_name(module, *child.before.thaw(_put))
                if not self._are_alike(ours, theirs):
                    continue
                start = len(self.found)
                given, before = self._compare_arguments(child, ours, theirs)
                if module._modules or not any(_is_far(x, before[path]) for path, x in given.items()):
                    self.waiting.remove(child)
                    return self._skipped(child, module, ours, given, before, scope)
                # The model may give a plain layer its rows in another order, or scale them before it and not after.
                self.found[start:] = [replace(x, seen=replace(x.seen, is_tentative=True)) for x in self.found[start:]]
                break
        finally:
            self._recorder.scope = scope
        self.inlined += [name] * is_child
        return call(*args, **kwargs)

    def _are_alike(self, ours: Named, theirs: Named) -> bool:
        """Whether two calls differ only in the values of their tensors. Otherwise only running it can tell."""

        def outline(given: Mapping[str, Any]) -> object:
            given = {name: x for name, x in given.items() if name not in self._exempt}
            scalars = {
                name: x for name, x in given.items() if isinstance(x, int | float) and name in ours and name in theirs
            }
            return _shapes(_near(given)), scalars

        if outline(ours) != outline(theirs):
            return False
        # After a tie, the child may have been given other tokens.
        given, before = (_near(x) for x in (ours, theirs))
        return not self._ties or all(x.equal(before[path]) for path, x in given.items() if path in before)

    def _compare_arguments(self, child: Visit, ours: Named, theirs: Named) -> tuple[Named, Named]:
        """Returns the tensors among them."""
        given, before = _near({name: x for name, x in ours.items() if name not in self._exempt}), _near(theirs)
        named = ({f"{child.call.module}({path})": x[path] for path in given} for x in (given, before))
        self._compare(child.order, *named)
        if self._exempt and (masks := visible_keys(ours.get(MASK), theirs.get(MASK))):
            self._compare(child.order, *({f"{child.call.module}({MASK})": x} for x in masks))
        return given, before

    def _skipped(self, child: Visit, module: Any, ours: Named, given: Named, before: Named, scope: Any) -> Any:
        """Leave the twin's arguments as the model's child left its own, and return what that did."""
        arguments, result = child.after.thaw(_put)
        theirs = by_name(module, *arguments)
        for path, x in _near(theirs).items():
            if path in given and given[path].shape == x.shape and not self._memory.is_weight(given[path]):
                x = before[path] if path in child.overwritten else x
                self._substitute(given[path], x, scope, is_changed=not same_bytes(array_of(x), array_of(before[path])))
                if path in child.overwritten:
                    self._overwritten[self._memory.read(given[path], _OWNER).contents] = child.call, path
        for name in ours.keys() & theirs.keys():
            take_state(ours[name], theirs[name])
        return result

    def _substitute(self, ours: Any, theirs: Any, scope: Any, *, is_changed: bool) -> None:
        """From here on the twin computes from what the model really had."""
        if 0 in ours.stride() or ours.dtype != theirs.dtype:
            return
        if self._memory.read(ours, _OWNER, may_be_blank=True).is_whole:
            ours.copy_(theirs)
            self._memory.take(ours)
        elif is_changed:
            self._recorder.scope = scope
            ours.copy_(theirs)
            self._recorder.scope = None

    def _compare(self, order: int, ours: Named, theirs: Named) -> None:
        shapes = _shapes(theirs)
        paths = [path for path, kind in _shapes(ours).items() if shapes.get(path) == kind and ours[path].numel()]
        views = {path: self._memory.read(ours[path], _OWNER) for path in paths}
        outputs = {path: np.array(array_of(theirs[path])) for path in paths}
        made = [path for path, x in views.items() if x.contents and (x.contents.ran or x.contents.gap)]
        # What one program gives is judged together, since its indices say how it broke the ties in its values.
        for group in [made] * bool(made) + [[path] for path in paths if path not in made]:
            is_same = all(same_bytes(views[x].array, outputs[x]) for x in group)
            if group is made or not is_same:
                self._observe(order, {x: views[x] for x in group}, [outputs[x] for x in group], is_same=is_same)

    def _observe(self, order: int, views: dict[str, View], outputs: list[Any], *, is_same: bool) -> None:
        what, (ran, gap) = ", ".join(views), history([*views.values()])
        if is_same and not self._is_opaque:
            return self.note(order, what, is_same=True)
        if gap:
            return self.note(order, what, remark=f"in the reference, {gap}")
        try:
            program, inputs = Writer(ran).program([*views.values()])
        except NotModelledError as error:
            return self.note(order, what, remark=f"in the reference: {error}")
        seen = Observation(self._visit.call, order, Basis.REFERENCE, what, program, names=tuple(views), ties=self._ties)
        read = [*views.values(), *(x for op in ran for x in found_in([*op.arguments.values()], View))]
        for child, path in [self._overwritten[x.contents] for x in read if x.contents in self._overwritten][:1]:
            remark = (
                f"it overwrites its argument {path}, which the reference's does not, and its caller reads that again"
            )
            seen = replace(seen, blamed=child, remark=remark, cause="side-effect")
        return self.found.append(Observed(seen, inputs, outputs))

    def note(self, order: int, what: str, **fields: Any) -> None:
        seen = Observation(self._visit.call, order, Basis.REFERENCE, what, **fields)
        self.found.append(Observed(seen))


def _shapes(tensors: Mapping[str, Any]) -> dict[str, object]:
    return {path: (x.shape, x.is_floating_point()) for path, x in tensors.items()}


def _is_far(ours: Any, theirs: Any) -> bool:
    return ours.is_floating_point() and bool((ours.float() - theirs.float()).norm() > _FAR * ours.float().norm())
