"""Sizes that a user chooses."""

from collections.abc import Mapping
from numbers import Integral

from goldref.errors import UsageError, require_choice
from goldref.ops.case import Sizes


def resized(sizes: Sizes, changes: Mapping[str, int]) -> Sizes:
    if not isinstance(changes, Mapping):
        raise UsageError(f'give `sizes` as a dict, such as {{"K": 2048}}, not {changes!r}')
    for name, size in changes.items():
        require_choice("size", name, [x for x, value in sizes._asdict().items() if isinstance(value, int)])
        if not isinstance(size, Integral) or size < 1:
            raise UsageError(f"{name} is {size!r}; give a positive whole number")
    changed = sizes._replace(**{name: int(size) for name, size in changes.items()})
    if not changed.valid:
        raise UsageError(f"{changed} do not fit together; change the other sizes too")
    return changed
