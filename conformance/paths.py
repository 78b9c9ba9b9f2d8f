"""Kernels choose a code path by the shape, and a fault often lives on one path only. So cases recur on each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from goldref.ops.case import Case

Group = Callable[[], Iterable[Case]]


def on_paths(groups: Sequence[Group], names: Sequence[str], paths: Mapping[str, Mapping[str, Any]]) -> Group:
    """The cases of `groups` with these `names`, once for each path. A path gives sizes, and perhaps options."""

    def crossed() -> Iterator[Case]:
        by_name = {case.name: case for group in groups for case in group()}
        for path, changes in paths.items():
            for case in (by_name[name] for name in names):
                sizes = {name: x for name, x in changes.items() if name in case.sizes._fields}
                options = {name: x for name, x in changes.items() if name not in sizes} | dict(case.options)
                moved = case.resized(**sizes)
                yield replace(
                    moved, name=f"{case.name}-on-{path}", options=options, refitted=True, is_shape_variant=True
                )

    return crossed
