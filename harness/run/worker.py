"""Opening a device and finding kernels, in whichever process is to call them."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import cached_property
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from goldref.errors import UsageError, require_choice
from goldref.golden.store import GoldenError
from goldref.judge.executor import UNOPENED, Interface
from goldref.judge.float_state import KernelFloats
from goldref.judge.subject import Subject
from goldref.kernels.adapters.libraries import LIBRARIES
from goldref.kernels.adapters.place import Place
from goldref.kernels.backend import BackendUnavailableError, Kernel
from goldref.kernels.cuda.backend import STOCK_INTERPRETER
from goldref.kernels.cuda.gpus import GPU_VARIABLE
from goldref.ops.case import TIERS
from goldref.ops.op import Op
from goldref.ops.registry import load_op
from goldref.registry import load_backend
from goldref.run.local import Local

#: Errors whose message is meant for the user.
REFUSALS = (UsageError, BackendUnavailableError, GoldenError)


def is_shipped(kernel: object) -> bool:
    """Whether it is the name of one of a backend's kernels."""
    return isinstance(kernel, str) and ":" not in kernel


class Worker:
    """With no backend, it opens nothing. Each method is a source of kernels."""

    #: Whether this process was started to call kernels for another.
    is_child = False

    def __init__(self, backend: str | None, emulate: bool, gpu: str | None, index: int) -> None:
        self._name, self._emulate, self._floats = backend, emulate, KernelFloats()
        self.opened, self.device = load_backend(backend) if backend else None, UNOPENED
        if self.opened:
            with self._floats.applied(), patch.dict(os.environ, {GPU_VARIABLE: gpu}) if gpu else nullcontext():
                self.device = self.opened.open(emulate=emulate, worker=index)
                self.opened.self_test()

    @cached_property
    def _shipped(self) -> Sequence[Kernel]:
        with self._floats.applied():
            return self.opened.kernels() if self.opened else ()

    def one(self, op: str, kernel: Any, changes: Mapping[str, Any]) -> list[Subject]:
        """A function, a Kernel, or the name of either. `changes` are fields of Kernel."""
        if is_shipped(kernel):
            named = {x.name: x for x in self._shipped if x.op == op}
            try:
                require_choice(f"{self._name} {op} kernel", kernel, named)
            except UsageError as error:
                raise UsageError(f"{error} Name your own as package.module:function or file.py:function.") from None
            return [self._subject(replace(named[kernel], **changes))]
        floats = self._floats.copy()
        if isinstance(kernel, str):
            with floats.applied(), self.opened.importing() if self.opened else nullcontext():
                kernel = _imported(kernel)
        if not isinstance(kernel, Kernel):
            framework = self.opened.framework if self.opened else "numpy"
            kernel = Kernel(getattr(kernel, "__name__", type(kernel).__name__), op, kernel, framework)
        if kernel.op != op:
            raise UsageError(f"{kernel.name} is a {kernel.op} kernel, not a {op} one")
        kernel = replace(kernel, **changes)
        subject = self._subject(self.opened.host(kernel) if self.opened else kernel, floats)
        is_interpreted = kernel.framework == "torch" and os.environ.get("TRITON_INTERPRET") == "1"
        return [replace(subject, caveats=(*[STOCK_INTERPRETER] * is_interpreted, *subject.caveats))]

    def backend(self, op: str, tier: str) -> list[Subject]:
        return [self._subject(x) for x in self._shipped if x.op == op and TIERS.index(x.tier) <= TIERS.index(tier)]

    def baseline(self, op: str) -> list[Subject]:
        """The framework's own way to compute the op, if the backend offers one."""
        first = next(x for x in self._shipped if x.op == op)
        function = self.opened.baselines().get(op) if self.opened else None
        return [self._subject(Kernel("baseline", op, function, first.framework, first.device))] if function else []

    def library(self, name: str) -> list[Subject]:
        floats = self._floats.copy()
        try:
            with floats.applied():
                kernels = LIBRARIES[name].kernels(Place(self._name or "cpu", self._emulate))
        except Exception as error:
            raise UsageError(f"{type(error).__name__}: {error}") from error
        return [self._subject(kernel, floats) for kernel in kernels]

    def _subject(self, kernel: Kernel, floats: KernelFloats | None = None) -> Subject:
        op, device = load_op(kernel.op), self.device if self.opened else None
        executor = Local(kernel, (floats or self._floats).copy(), device)
        shared = {x.name: getattr(kernel, x.name) for x in fields(Subject)[2:] if hasattr(kernel, x.name)}
        return Subject(op, executor, declared=kernel.precision, caveats=_caveats(op, executor.interface), **shared)


def _caveats(op: Op, interface: Interface) -> tuple[str, ...]:
    lacking = [name for name in op.features if name not in (*interface.features, *op.extensions)]
    if not (lacking and interface.own_keywords):
        return ()
    unknown = f"It takes {', '.join(interface.own_keywords)}, which {op.name} does not know"
    fix = "if those are its names for them, declare --keyword THEIRS=OURS, or keywords={THEIRS: OURS}"
    return (f"not tested: {', '.join(lacking)}. {unknown}; {fix}",)


def _imported(target: str) -> Any:
    source, _, attribute = target.rpartition(":")
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {source}: {type(error).__name__}: {error}") from error
    require_choice(f"name in {source},", attribute.partition(".")[0], [x for x in dir(module) if x[:2] != "__"])
    try:
        return attrgetter(attribute)(module)
    except AttributeError as error:
        raise UsageError(f"cannot find {target}: {error}") from error


def _import_module(name: str) -> ModuleType:
    # As `python -m` would, but last, so that the user's folders shadow no library.
    sys.path.append(str(Path.cwd()))
    return import_module(name)


def _import_file(path: Path) -> ModuleType:
    sys.path.append(str(path.absolute().parent))
    spec = spec_from_file_location(path.stem, path)
    assert spec is not None
    assert spec.loader is not None
    module = module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module
