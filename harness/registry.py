"""The ops and backends, by name. Each is imported only when it is asked for."""

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from goldref.errors import UsageError, require_choice

if TYPE_CHECKING:
    from goldref.judge.op import Op
    from goldref.kernels.backend import Backend

OPS = ("matmul", "sdpa", "delta_rule", "moe", "polar_express", "gdn_layer")
BACKENDS = ("cpu", "cuda", "tpu", "metal", "vulkan")


def load_op(name: str) -> "Op":
    require_choice("op", name, OPS)
    return import_module(f"goldref.conformance.{name}.op").OP


def load_backend(name: str) -> "Backend":
    require_choice("backend", name, BACKENDS)
    backend = import_module(f"goldref.kernels.{name}.backend").BACKEND
    require_extra(name, backend.requires)
    return backend


def require_extra(extra: str, modules: Iterable[str]) -> None:
    missing = [module for module in modules if find_spec(module.partition(".")[0]) is None]
    if missing:
        raise UsageError(
            f"{extra} needs {' and '.join(missing)}, which this Python lacks; "
            f'install the extra with `pip install ".[{extra}]"` in a clone of goldref.'
        )
