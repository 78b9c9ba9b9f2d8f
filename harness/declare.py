"""From a kernel, and the keywords that every public function takes, to a Subject."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from importlib.machinery import PathFinder
from typing import Any, TypedDict, Unpack

from goldref.diagnosis.signature import require_declared
from goldref.errors import UsageError, require_choice
from goldref.judge.float_state import standard_floats
from goldref.judge.subject import FILES, Subject
from goldref.judge.verdict import FailureError, UnsupportedError
from goldref.kernels.backend import Kernel
from goldref.ops.registry import OpLike, is_file, load_op
from goldref.reference.precision import PrecisionSpec
from goldref.results.model import LOCAL
from goldref.run.files.tensor_files import CONTAINERS
from goldref.run.host import Host, Setup
from goldref.run.local import import_path
from goldref.run.process.live import PREFIX, Live
from goldref.run.worker import Worker, is_shipped

#: A function with an op's signature, a Kernel, which brings its own declarations, or a name; see `goldref.check`.
KernelLike = Callable[..., Any] | Kernel | str


class Declarations(TypedDict, total=False):
    """What a kernel says of itself, and where it is to run; `goldref.check` describes each."""

    framework: str | None
    device: str | None
    precision: PrecisionSpec
    conventions: Mapping[str, str] | None
    form: str | None
    deterministic: bool | None
    limits: Mapping[str, Any] | None
    keywords: Mapping[str, str] | None
    features: Sequence[str] | None
    format: str | None
    backend: str | None
    emulate: bool | None
    gpu: str | None
    isolate: bool | None
    timeout: float | None


#: Those that decide how a function is called.
_CALLING = ("framework", "device", "keywords")


def declare(op: OpLike, kernel: KernelLike, **declarations: Unpack[Declarations]) -> Subject:
    """`kernel` ready to be judged as `op`. A declaration of None is one left out."""
    with loaded(op, kernel, **declarations) as subject:
        return subject


@contextmanager
def loaded(
    op: OpLike, kernel: KernelLike, hosts: dict[Setup, Host] | None = None, /, **declarations: Unpack[Declarations]
) -> Iterator[Subject]:
    """`declare`, with any process kept for the duration. Kernels that are given the same `hosts` can share one."""
    definition = load_op(op)
    for name in declarations:
        require_choice("keyword", name, Declarations.__annotations__)
    given: dict[str, Any] = {name: value for name, value in declarations.items() if value is not None}
    backend = backend_of(kernel, given)
    if given.get("emulate") and backend == LOCAL:
        raise UsageError("--emulate needs the backend to emulate, such as --backend cuda")
    setup = Setup.of(given | {"backend": None if backend == LOCAL else backend})
    command = kernel.removeprefix(PREFIX) if isinstance(kernel, str) and kernel.startswith(PREFIX) else None
    if misplaced := [x for x in (("features", "format") if command is None else _CALLING) if given.get(x)]:
        owner = f"a program, named {PREFIX}COMMAND" if command is None else "a Python function"
        raise UsageError(f"`{misplaced[0]}` is for {owner}")
    if command is not None:
        if setup.backend:
            raise UsageError("a program opens its own device; leave out --backend")
        live = Live(definition, command, given.get("features"), given.get("format", CONTAINERS[0]), setup.timeout)
        with standard_floats(), closing(live):
            yield Subject(definition, live, live.name, FILES, caveats=definition.caveats).declaring_as(given)
        return
    changes = {name: given[name] for name in _CALLING if name in given}
    if setup.isolate and isinstance(kernel, Kernel):
        kernel, changes = kernel.function, {x: y for x, y in vars(kernel).items() if x != "function"} | changes
    kernel = str(kernel) if is_file(kernel) else kernel
    found = _name_of(kernel) if setup.isolate else kernel
    with standard_floats(), ({} if hosts is None else hosts).setdefault(setup, Host(setup)) as host:

        def load(**more: str) -> Subject:
            signature = vars(definition.signature)
            (subject,) = host.load("one", definition, signature=signature, kernel=found, changes=changes | more)
            return subject.declaring(caveats=(*definition.caveats, *subject.caveats)).declaring_as(given)

        subject = load()
        is_unsaid = subject.framework == "numpy" and "framework" not in changes and not isinstance(kernel, Kernel)
        if is_unsaid and definition.framework != "numpy" and not _takes_its_arrays(subject):
            subject = load(framework=definition.framework)
        require_declared(subject)
        yield subject


def _takes_its_arrays(subject: Subject) -> bool:
    """Whether one call with its framework's arrays gives such arrays back."""
    case = subject.fitted(subject.op.cases()[0])
    try:
        with subject.executor.on_case(case):
            subject.run(case.build(subject.dtypes[0], seed=0))
    except (FailureError, UnsupportedError) as ending:
        return getattr(ending, "check", None) not in ("exception", "type")
    return True


def backend_of(kernel: object, declarations: Mapping[str, Any]) -> str:
    """Someone's own kernel needs nothing of the cpu backend."""
    backend = declarations.get("backend") or "cpu"
    return backend if is_shipped(kernel) or backend != "cpu" else LOCAL


def _name_of(kernel: Any) -> str:
    """By which another process can import it."""
    if Worker.is_child:
        raise UsageError('its module checks a kernel as it is imported; put that under `if __name__ == "__main__":`')
    if isinstance(kernel, str):
        return kernel
    if not (path := import_path(kernel)) or not (file := getattr(sys.modules[path[0]], "__file__", None)):
        raise UsageError(
            f"another process cannot import {kernel!r}, so it cannot be isolated; define it at the top of a module, "
            'or name it as "file.py:function"'
        )
    (module, name), package = path, path[0].partition(".")[0]
    # A script, or a module that pytest loaded from its path, has a name that no import statement would find.
    is_findable = package == "goldref" or (package != "__main__" and PathFinder.find_spec(package))
    return f"{module if is_findable else file}:{name}"
