"""Kernels choose a code path by the shape, and a fault often lives on one path only. So cases recur on each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from goldref.ops.case import Case, conforms

Group = Callable[[], Iterable[Case]]

_EXTREME = ("range", "epsilon", "mask-sentinel")
#: The NaN would take the only row, and leave nothing to compare.
_POISONED = ("*nan-*",)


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


def on_one_token(groups: Sequence[Group], axis: str, *, but: Sequence[str] = (), **others: Any) -> Group:
    """Every case of extreme inputs, `but` those that match, with 1 along `axis`: decoding has kernels of its own."""

    def is_due(case: Case) -> bool:
        is_single = case.procedure is conforms and "cu_seqlens" not in case.options
        is_usual = case.tier == "quick" and not case.golden and getattr(case.sizes, axis) > 1
        return case.kind in _EXTREME and is_single and is_usual and not case.matches([*but, *_POISONED])

    def crossed() -> Iterable[Case]:
        names = [case.name for group in groups for case in group() if is_due(case)]
        return on_paths(groups, names, {"one-token": {axis: 1, **others}})()

    return crossed
