"""One run of a model, from what the user gave."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

from goldref.errors import UsageError
from goldref.judge.frameworks import load_framework
from goldref.ops.modules import is_module
from goldref.results.origin import device_of
from goldref.terminal import with_progress
from goldref.tools.audit import hugging_face, models
from goldref.tools.audit.calls import Watcher
from goldref.tools.audit.observation import Audited, Observed
from goldref.tools.audit.twin import Twin

Globs = str | Iterable[str]

_NO_REFERENCE = "no reference: each module's own code defines it, so wrong maths passes and no opaque kernel is judged"
_OWN_REFERENCE = "the reference is the model itself, so wrong maths passes"


class _OwnError(BaseException):
    """Carries an error of goldref's through the model's code, which must neither catch it nor be blamed for it."""


class ModelRun:
    """A model with its inputs and its twin, checked. The arguments are as for `audit`."""

    def __init__(
        self,
        model: Any,
        inputs: Any,
        reference: Any = None,
        decode: int = 0,
        modules: Globs = (),
        skip: Globs = (),
        *,
        dtype: str | None = None,
        device: str | None = None,
        attention: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        if not (isinstance(decode, int) and decode >= 0):
            raise UsageError(f"decode is {decode!r}; give a number of steps, 0 or more")
        name = type(model).__name__
        if isinstance(model, str | PathLike):
            name, trust = fspath(model), {"trust_remote_code": trust_remote_code}
            model = hugging_face.load_model(name, dtype, device or "cpu", attention, **trust)
            reference = hugging_face.eager_twin(model) if reference is None else reference
            if prompts := _prompts(inputs):
                inputs = hugging_face.tokenised(name, prompts, model, **trust)
        elif dtype or device or attention or trust_remote_code:
            raise UsageError("a dtype, a device, an attention and remote code are for a model that is given by name")
        for what, given in (("model", model), ("reference", model if reference is None else reference)):
            if not is_module(given):
                raise UsageError(f"the {what} is a {type(given).__name__}; give a torch module")
        self._model, self._run, self._passes = model, _runner(model, inputs, decode), decode + 1
        globs = ([x] if isinstance(x, str) else list(x) for x in (modules, skip))
        self._chosen = models.chosen_modules(models.named_modules(model), *globs)
        self._twin = None if reference is None else Twin(model, reference)
        caveats = [_NO_REFERENCE] * (reference is None) + [_OWN_REFERENCE] * (reference is model)
        caveats += ["compiled code ran eagerly, so the compiler's kernels were not judged"] * models.is_compiled(model)
        if len(self._chosen) < (count := len(models.named_modules(model))):
            caveats.append(f"{len(self._chosen)} of its {count} modules were chosen")
        place = str(next((x.device for x in model.parameters()), "cpu"))
        if place == "meta":
            raise UsageError("the model is on the meta device, where it has no numbers")
        self.audited = Audited(name, models.dtype_of(model), device_of("torch", place), tuple(caveats))

    def watch(self, take: Callable[[Observed], object]) -> Any:
        """Run it, and return its output."""

        def emit(observed: Observed) -> None:
            try:
                take(observed)
            except Exception as error:
                raise _OwnError from error

        watcher = Watcher(self._model, self._chosen.__contains__, self._twin, emit)
        calls = with_progress(range(len(models.named_modules(self._model)) * self._passes), "audit")
        watcher.tick = lambda: next(calls, None)
        try:
            with closing(calls), self._twin.ready() if self._twin else nullcontext(), watcher.watching():  # type: ignore[type-var]
                output = self._run()
        except _OwnError as carrier:
            raise carrier.__cause__ from None  # type: ignore[misc]
        except UsageError:
            raise
        except Exception as error:
            where = f" in {watcher.raised_in}" if watcher.raised_in else ""
            raise UsageError(f"on these inputs the model raised {type(error).__name__}{where}: {error}") from error
        self.audited = replace(self.audited, is_spoiled=watcher.is_spoiled)
        return output


def _prompts(inputs: Any) -> list[str]:
    if isinstance(inputs, list | tuple) and all(isinstance(x, str) for x in inputs):
        return list(inputs)
    return [inputs] if isinstance(inputs, str) else []


def _runner(model: Any, inputs: Any, decode: int) -> Callable[[], Any]:
    if callable(inputs) and not decode:
        return lambda: inputs(model)
    if load_framework("torch").holds_numbers(inputs):
        inputs = (inputs,)
    if not isinstance(inputs, tuple | list | Mapping):
        raise UsageError(f"the inputs are a {type(inputs).__name__}; give a tuple of arguments or a dict of keywords")
    args, kwargs = ((), dict(inputs)) if isinstance(inputs, Mapping) else (tuple(inputs), {})
    if not decode:
        return lambda: model(*args, **kwargs)
    if not hasattr(model, "generate"):
        raise UsageError("`decode` needs a model with `generate`; for another, give as inputs a function that runs it")
    return lambda: hugging_face.generate(model, args, kwargs, decode)
