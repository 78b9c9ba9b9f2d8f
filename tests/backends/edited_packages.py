"""Breaking a copy of a backend whose kernels are written in Python."""

import importlib
import sys
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

from goldref.registry import load_backend


@contextmanager
def _mutant(name, mutation, folder):
    """The backend of an edited copy of its package, imported under another name."""
    package, copy = f"goldref.kernels.{name}", f"mutant_{name}"
    for path in mutation.applied(Path(str(files(package))), folder / copy).glob("*.py"):
        path.write_text(path.read_text().replace(package, copy))
    sys.path.append(str(folder))
    try:
        yield importlib.import_module(f"{copy}.backend").BACKEND
    finally:
        sys.path.remove(str(folder))
        for module in [module for module in sys.modules if module.partition(".")[0] == copy]:
            del sys.modules[module]


def assert_is_caught(name, kernel, mutation, folder):
    """The mutation's case passes the backend's shipped `kernel`, and fails the broken one."""

    def only_that_kernel(backend):
        backend.open(emulate=True)
        return SimpleNamespace(kernels=lambda: [x for x in backend.kernels() if x.name == kernel])

    with _mutant(name, mutation, folder) as broken:
        mutation.assert_is_caught(shipped=only_that_kernel(load_backend(name)), broken=only_that_kernel(broken))
