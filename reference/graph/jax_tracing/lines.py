"""The line of the user's code that made an equation of a jaxpr."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

from goldref.reference.graph.recorder import source_line

_JAX, _GRAPH = Path(jax.__file__).parent, Path(__file__).parents[1]
_NOT_THE_USERS = (f"{_JAX}/", f"{_GRAPH}/", f"{_GRAPH.parents[1] / 'conformance' / 'traced'}/", contextlib.__file__)
#: The reference may be one of JAX's own functions, and then its lines are the only ones to show.
_FORMULAS = (f"{_JAX / '_src' / 'nn'}/", f"{_JAX / '_src' / 'scipy'}/", f"{_JAX / '_src' / 'ops'}/")


def users_line(frames: Iterable[tuple[str, int]]) -> str:
    """Of files and line numbers, innermost first. Empty if none is the user's."""
    return next((source_line(file, line) for file, line in frames if not file.startswith(_NOT_THE_USERS)), "")


def lines_of(equation: Any, caller: str) -> tuple[str, str]:
    """The user's line and the line to show. `caller` is the user's line of the equation that holds this one, if any."""
    traceback = equation.source_info.traceback
    frames = [(x.file_name, x.line_num) for x in traceback.frames] if traceback else []
    formulas = (source_line(file, line) for file, line in frames if file.startswith(_FORMULAS))
    own = users_line(frames) or caller
    return own, own or next(formulas, "")


def is_jaxs_own(closed: Any) -> bool:
    return (closed.jaxpr.debug_info.func_filename or "").startswith(f"{_JAX}/")
