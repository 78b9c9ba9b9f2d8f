"""Plain differences between a module and its twin. They are leads for a failure, and no proof of its cause."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from goldref.tools.audit.memory import Ran

#: These come and go with layouts and dtypes.
_INCIDENTAL = ("aten._to_copy.default", "aten.clone.default")
_MOST_SETTINGS = 3


class Line(NamedTuple):
    """An op with its scalar arguments, and where it was called."""

    op: str
    source: str


def line_of(ran: Ran) -> list[Line]:
    scalars = (f"{name}={x:.6g}" for name, x in ran.arguments.items() if isinstance(x, int | float))
    return [Line(f"{ran.op}({', '.join(scalars)})".removesuffix("()"), ran.source)] * (ran.op not in _INCIDENTAL)


def settings_of(module: Any) -> dict[str, object]:
    return {name: x for name, x in vars(module).items() if isinstance(x, int | float | str) and name[0] != "_"}


def differences(
    settings: dict[str, object], twin: Any, lines: Sequence[Line], twin_lines: Sequence[Line]
) -> Iterator[str]:
    theirs = settings_of(twin)
    for name in [x for x in settings if theirs.get(x, settings[x]) != settings[x]][:_MOST_SETTINGS]:
        yield f"its {name} is {settings[name]!r}, and the reference's is {theirs[name]!r}"
    for pair in zip_longest(lines, twin_lines):
        if len({x and x.op for x in pair}) > 1:
            ours, its = (f"{x.op} at {x.source}" if x else "no more ops" for x in pair)
            yield f"their ops part where it has {ours}\n    and the reference has {its}"
            return
