"""Which sizes, batch shapes and layouts switch a loss on, in words such as "M >= 2 and the inputs are batched"."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from goldref.diagnosis.bisection import bisect
from goldref.diagnosis.bits_lines import Line
from goldref.diagnosis.size_rules import at_least, at_most, find_rule, spelled
from goldref.judge.layouts import LAYOUTS
from goldref.ops.case import Sizes

#: Whether the loss happens on this line; None if that cannot be told.
Loses = Callable[[Line], bool | None]
#: One shape for each argument that has a batch of its own.
Batches = tuple[tuple[int, ...], ...]

_SHAPES = ((), (1,), (3,), (2, 3))
_COUNTS = (2, 4, 5, 7, 8, 9, 16)
_MOST_RULES = 3


class Switch(NamedTuple):
    """`when` is "" if the loss always happens. What was varied is either in `regardless` or in `depends`."""

    when: str = ""
    regardless: tuple[str, ...] = ()
    depends: tuple[str, ...] = ()


class _Condition(NamedTuple):
    dimensions: tuple[str, ...]
    text: str
    holds: Callable[[Line], bool]


def find_switch(lines: Sequence[Line], loses: Loses) -> Switch:
    """A rule from the first line that loses, and another from each that the rules so far do not cover."""
    seen = [(line, happens) for line in lines if (happens := loses(line)) is not None]
    rules: list[list[_Condition]] = []

    def is_covered(line: Line) -> bool:
        return any(all(condition.holds(line) for condition in rule) for rule in rules)

    for line, happens in seen:
        if happens and not is_covered(line) and len(rules) < _MOST_RULES:
            rules.append(list(_conditions(line, loses, [other.sizes for other, lost in seen if not lost])))
    if not rules:
        return Switch()
    when = ", or ".join(" and ".join(x.text for x in rule) for rule in rules) if all(rules) else ""
    if exception := next((line for line, happens in seen if not happens and is_covered(line)), None):
        return Switch(f"{when and f'{when}, and '}the sizes are not near {spelled(exception.sizes)}")

    ruled = {name for rule in rules for condition in rule for name in condition.dimensions}
    varied = [name for name, size in lines[0].sizes._asdict().items() if size != 0]
    varied += ["layout"] * lines[0].context.subject.has_views
    return Switch(when, tuple(x for x in varied if x not in ruled), tuple(x for x in varied if when and x in ruled))


def _at(line: Line, **sizes: object) -> Line:
    return replace(line, sizes=line.sizes._replace(**sizes))


def _conditions(line: Line, loses: Loses, keeping: Sequence[Sizes]) -> Iterator[_Condition]:
    # Where either of two sizes would do, each hides the other until one of them is taken away.
    least = line
    for name, size in line.sizes._asdict().items():
        if isinstance(size, int) and size > 1 and (smaller := _at(least, **{name: 1})).sizes.valid and loses(smaller):
            least = smaller
    batched = tuple(name for name, size in line.sizes._asdict().items() if isinstance(size, tuple))

    def loses_at(sizes: Sizes) -> bool | None:
        is_same_batch = all(getattr(sizes, name) == getattr(line.sizes, name) for name in batched)
        return loses(replace(line, sizes=sizes)) if is_same_batch else None

    clauses = {clause.dimension: clause for clause in find_rule(least.sizes, loses_at)}
    for name in (name for name in line.sizes._fields if name not in batched):
        if name in clauses:
            yield _on_size(name, clauses[name].text, clauses[name].holds)
        elif condition := _distant_bound(least, name, sorted({getattr(x, name) for x in keeping} - {0}), loses):
            yield condition
    if batched and (condition := _batch_condition(least, batched, loses)):
        yield condition
    layouts = {layout: loses(replace(line, layout=layout)) for layout in (None, *LAYOUTS)}
    if False in layouts.values():
        losing = " or ".join(layout or "contiguous" for layout, happens in layouts.items() if happens)
        yield _Condition(("layout",), f"the inputs are {losing}", lambda x: bool(layouts[x.layout]))


def _on_size(name: str, text: str, holds: Callable[[int], bool]) -> _Condition:
    return _Condition((name,), text, lambda line: holds(getattr(line.sizes, name)))


def _distant_bound(line: Line, name: str, candidates: Sequence[int], loses: Loses) -> _Condition | None:
    """One that is too far off for `find_rule`, between this size and one that is known to keep the bits."""

    def loses_at(size: int) -> bool | None:
        other = _at(line, **{name: size})
        return loses(other) if other.sizes.valid else None

    start = getattr(line.sizes, name)
    if not (far := start and next((x for x in candidates if loses_at(x) is False), 0)):
        return None
    edge, _ = bisect(lambda size: loses_at(size) is not False, start, far)
    return _on_size(name, *(at_least if far < start else at_most)(name, edge))


def _batch_condition(line: Line, names: tuple[str, ...], loses: Loses) -> _Condition | None:
    """The batch shapes are varied together, since a kernel looks at what they broadcast to."""

    def of(other: Line) -> Batches:
        return tuple(getattr(other.sizes, name) for name in names)

    seen = {of(line): True}
    for batches in (*product(_SHAPES, repeat=len(names)), *(((count,),) * len(names) for count in _COUNTS)):
        if (happens := loses(_at(line, **dict(zip(names, batches, strict=True))))) is not None:
            seen[batches] = happens
    if all(seen.values()):
        return None
    losing = [batches for batches, happens in seen.items() if happens]
    listed = " or ".join([*(", ".join(map(str, batches)) for batches in losing[:4]), *["..."] * (len(losing) > 4)])
    patterns = [
        *_batch_patterns(names, list(map(_count, losing))),
        (f"{', '.join(names)} = {listed}", losing.__contains__),
    ]
    text, holds = next(x for x in patterns if all(x[1](batches) == happens for batches, happens in seen.items()))
    return _Condition(names, text, lambda other: holds(of(other)))


def _count(batches: Batches) -> int:
    return math.prod(np.broadcast_shapes(*batches))


def _batch_patterns(names: tuple[str, ...], counts: list[int]) -> Iterator[tuple[str, Callable[[Batches], bool]]]:
    yield "the inputs are batched", any
    yield "the inputs are not batched", lambda batches: not any(batches)
    yield f"the batch holds {min(counts)} or more", lambda batches: _count(batches) >= min(counts)
    yield f"the batch holds at most {max(counts)}", lambda batches: _count(batches) <= max(counts)
    yield "the batch has several axes", lambda batches: max(map(len, batches)) > 1
    for key in (tuple, math.prod):
        yield "a batch is broadcast", lambda batches, key=key: len(set(map(key, batches))) > 1  # type: ignore[misc]
        yield "no batch is broadcast", lambda batches, key=key: len(set(map(key, batches))) == 1  # type: ignore[misc]
    for index, name in enumerate(names):
        yield f"{name} is empty", lambda batches, index=index: not batches[index]  # type: ignore[misc]
        yield f"{name} is not empty", lambda batches, index=index: bool(batches[index])  # type: ignore[misc]
