"""Naming a kernel, and what it declares, on the command line."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from goldref.declare import Declarations, KernelLike
from goldref.errors import UsageError, require_choice
from goldref.judge.frameworks import FRAMEWORKS
from goldref.kernels.backend import Device, Kernel
from goldref.reference.formats import DTYPES
from goldref.reference.precision import PRESETS
from goldref.registry import BACKENDS, OPS, load_backend, require_backend
from goldref.suite.device import describe, open_device

KERNEL_HELP = "package.module:function, file.py:function, or the name of one of --backend's kernels"


def backend_name(text: str) -> str:
    try:
        require_backend(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return text


def add_backend_arguments(parser: argparse.ArgumentParser) -> None:
    backends = f"{', '.join(BACKENDS)}, or one that a package registers"
    parser.add_argument("--backend", default="cpu", type=backend_name, help=f"whose kernels: {backends} (default: cpu)")
    parser.add_argument("--emulate", action="store_true", help="run them without the backend's hardware")


def add_kernel_arguments(
    parser: argparse.ArgumentParser, *, ops: Sequence[str] = OPS, dtype: str = "float32", seed: int | None = 0
) -> None:
    """All but the kernel itself, of which a command may take none, one or two."""
    parser.add_argument("--op", choices=ops, default=ops[0], required=len(ops) > 1)
    parser.add_argument("--dtype", default=dtype, choices=DTYPES, help=f"of the inputs (default: {dtype})")
    parser.add_argument(
        "--seed", default=seed, type=int, help=f"of the inputs (default: {'fresh' if seed is None else seed})"
    )
    add_backend_arguments(parser)
    add_declaration_arguments(parser.add_argument_group("what the kernel declares"))


def add_declaration_arguments(group: argparse._ArgumentGroup, *, prefix: str = "", in_process: bool = True) -> None:
    def add(name: str, **traits: Any) -> None:
        group.add_argument(f"--{prefix}{name}", **traits)

    if in_process:
        add("framework", choices=FRAMEWORKS, help="whose arrays it takes and returns (default: numpy)")
        add("device", help="where the framework is to put the inputs, such as cuda")
    else:
        group.set_defaults(framework=None, device=None)
    add("precision", action="append", metavar="PRESET", help=f"any of {', '.join(PRESETS)}")
    add("convention", action="append", metavar="NAME=CHOICE", help="such as alignment=top-left")
    add("limit", action="append", metavar="SIZE=RULE", help="such as D=64,128 or 'Lq=multiple of 128'")
    add("form", help="one algorithm to be held to, such as recurrent")
    add("deterministic", action="store_true", default=None, help="equal calls give equal bits")


def declarations(arguments: argparse.Namespace) -> Declarations:
    return Declarations(
        framework=arguments.framework,
        device=arguments.device,
        precision=arguments.precision,
        conventions=_by_name(arguments.convention),
        form=arguments.form,
        deterministic=arguments.deterministic,
        limits=_by_name(arguments.limit),
    )


def _by_name(assignments: list[str] | None) -> dict[str, str] | None:
    return {name.strip(): value.strip() for name, _, value in (x.partition("=") for x in assignments or ())} or None


def load_kernel(target: str, arguments: argparse.Namespace) -> KernelLike:
    source, _, attribute = target.rpartition(":")
    if not source:
        kernel, device = open_shipped(target, arguments)
        print(*describe(arguments.backend, device), sep="\n", file=sys.stderr)
        return kernel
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


def open_shipped(name: str, arguments: argparse.Namespace) -> tuple[Kernel, Device]:
    device = open_device(arguments.backend, emulate=arguments.emulate)
    kernels = {kernel.name: kernel for kernel in load_backend(arguments.backend).kernels() if kernel.op == arguments.op}
    try:
        require_choice(f"{arguments.backend} {arguments.op} kernel", name, kernels)
    except UsageError as error:
        raise UsageError(f"{error} Name your own as package.module:function or file.py:function.") from None
    return kernels[name], device
