"""The trusted twin, whose modules run in step with the model's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from goldref.errors import UsageError
from goldref.tools.audit.differences import differences
from goldref.tools.audit.hugging_face import MASK, has_other_attention, taking_any_mask
from goldref.tools.audit.matching import matched
from goldref.tools.audit.memory import Memory, is_plain
from goldref.tools.audit.models import intercepting, named_modules, weights_of
from goldref.tools.audit.nests import CannotCopyError
from goldref.tools.audit.observation import Observed
from goldref.tools.audit.twin_call import TwinCall, Visit


class Twin:
    def __init__(self, model: Any, reference: Any) -> None:
        twin, self.differing = matched(model, reference)
        self._modules = named_modules(twin)
        self._weights = {x.untyped_storage() for x in weights_of(twin) if is_plain(x)}
        self._has_other_attention = has_other_attention(model, twin)
        self._devices = {x.device for x in twin.parameters()}
        self._run: TwinCall | None = None

    @contextmanager
    def ready(self) -> Iterator[None]:
        def called(name: str, module: Any, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            assert self._run
            return self._run.called(name, module, call, args, kwargs)

        with intercepting(self._modules, called):
            yield

    def observations(self, visit: Visit, device: str, *, is_opaque: bool) -> list[Observed]:
        """None if the twin has no module of that name: then its parent's comparison covers it."""
        name = visit.call.module
        if (module := self._modules.get(name)) is None:
            return []
        self._run = run = TwinCall(visit, Memory(self._weights), [MASK] * self._has_other_attention, is_opaque)
        devices = [x for x in self._devices if x.type == device != "cpu"]
        try:
            with torch.random.fork_rng(devices, device_type=device), taking_any_mask(module, self._has_other_attention):
                run.compare(module)
        except CannotCopyError as error:
            run.note(visit.last_order, "output", remark=str(error))
        except Exception as error:
            problem = f"raised {type(error).__name__} on what the model's module got: {error}"
            if not name:
                raise UsageError(f"the reference does not match the model: it {problem}") from error
            run.note(visit.last_order, "output", remark=f"the reference's module {problem}")
        finally:
            self._run = None
        left = [number for child in run.waiting for number in child.numbers]
        owners = (name, *run.inlined)
        leads = [
            f"{x} holds other numbers than the reference's" for x in self.differing if x.rpartition(".")[0] in owners
        ]
        leads = [*leads[:1], *differences(visit.settings, module, visit.lines, run.lines)]
        known: dict[str, Any] = {"covers": tuple(left), "device": device, "leads": tuple(leads)}
        return [replace(x, seen=replace(x.seen, **known)) for x in run.found]
