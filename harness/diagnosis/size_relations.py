"""Conditions on all of a case's sizes: on one of them, on a relation such as Hq = Hkv, or on a product."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, pairwise, permutations, product
from typing import Any, NamedTuple

from goldref.diagnosis.size_rules import AFFORDABLE, Clause, Test, at_least, clause_of
from goldref.ops.case import Sizes

_FACTORS = (2, 4, 8, 16, 32)
#: A relation is tried at so many further sizes at most, and needs so many to be believed.
_MOST_TRIALS, _FEWEST_TRIALS = 4, 2
_LEAST_PRODUCT = 8


class Scan(NamedTuple):
    """Whether it fails as one size is varied from `base`."""

    name: str
    base: Sizes
    seen: Mapping[Any, bool]
    #: If only some inputs fail beyond it, the size up to which none does.
    limit: int = 0

    def at(self, size: Any) -> Sizes:
        return self.base._replace(**{self.name: size})

    def within(self, holds: Callable[[Sizes], bool]) -> "Scan":
        return self._replace(seen={size: fails for size, fails in self.seen.items() if holds(self.at(size))})


class Condition(NamedTuple):
    names: tuple[str, ...]
    text: str
    holds: Callable[[Sizes], bool]
    #: If it is about one size.
    clause: Clause | None = None
    #: If it is that something is above a number, that number.
    threshold: int = 0


def on_one_size(scan: Scan) -> Condition | None:
    if not (clause := clause_of(scan.name, dict(scan.seen))):
        return None
    if scan.limit:
        clause = Clause(scan.name, *at_least(scan.name, scan.limit + 1), scan.seen, "threshold")

    def holds(sizes: Sizes) -> bool:
        size = getattr(sizes, scan.name)
        # Of sizes that follow no rule, only those that were seen to pass are ruled out.
        return clause.seen.get(size, True) if clause.form == "listed" else clause.holds(size)

    threshold = scan.limit or (clause.smallest - 1 if clause.form == "threshold" else 0)
    return Condition((scan.name,), clause.text, holds, clause, threshold)


def joined(scans: Sequence[Scan], test: Test) -> tuple[list[Condition], list[Scan]]:
    """The relations that further sizes confirm, and the scans without what those explain."""
    found, left = list[Condition](), list(scans)
    for search in (_relation, _product):
        if condition := search({x.name: x for x in left if _is_count(getattr(x.base, x.name))}, test):
            found.append(condition)
            left = [scan.within(condition.holds) for scan in left]
    return found, left


def _is_count(size: Any) -> bool:
    return isinstance(size, int) and not isinstance(size, bool) and size > 0


def _relations(a: str, b: str) -> Iterator[tuple[Condition, int]]:
    """Each with the ratio of a to b at which it changes."""

    def of(text: str, holds: Callable[[int, int], bool], ratio: int = 1) -> tuple[Condition, int]:
        return Condition((a, b), text, lambda s: holds(getattr(s, a), getattr(s, b))), ratio

    yield of(f"{a} = {b}", lambda x, y: x == y)
    yield of(f"{a} > {b}", lambda x, y: x > y)
    yield of(f"{a} >= {b}", lambda x, y: x >= y)
    yield of(f"{a} != {b}", lambda x, y: x != y)
    for c in _FACTORS:
        yield of(f"{a} > {c} * {b}", lambda x, y, c=c: x > c * y, c)  # type: ignore[misc]
        yield of(f"{a} >= {c} * {b}", lambda x, y, c=c: x >= c * y, c)  # type: ignore[misc]
    yield of(f"{a} is not a multiple of {b}", lambda x, y: x % y != 0)
    yield of(f"{a} / {b} is not a power of two", lambda x, y: x % y == 0 and (x // y).bit_count() > 1, 3)


def _relation(scans: Mapping[str, Scan], test: Test) -> Condition | None:
    candidates = [x for a, b in permutations(scans, 2) for x in _relations(a, b)]
    fitting = [(x, ratio) for x, ratio in candidates if _fits(x, [scans[name] for name in x.names])]

    def unexplained(relation: Condition) -> int:
        return sum(not fails for scan in scans.values() for fails in scan.within(relation.holds).seen.values())

    ranked = sorted(fitting, key=lambda x: unexplained(x[0]))
    return next((x for x, ratio in ranked if _is_confirmed(x, ratio, scans, test)), None)


def _fits(relation: Condition, scans: Sequence[Scan]) -> bool:
    """Whether it holds at every failure, and ends just where some scan starts to pass."""
    if not all(relation.holds(scan.at(size)) for scan in scans for size, fails in scan.seen.items() if fails):
        return False
    edges = ((scan, x, y) for scan in scans for x, y in pairwise(sorted(scan.seen)) if scan.seen[x] != scan.seen[y])
    return any(relation.holds(scan.at(x)) != relation.holds(scan.at(y)) for scan, x, y in edges)


def _is_confirmed(relation: Condition, ratio: int, scans: Mapping[str, Scan], test: Test) -> bool:
    """Whether the kernel sides with it, at sizes where the rules for the single sizes say otherwise."""
    (a, b), base = relation.names, scans[relation.names[0]].base
    apart = list(filter(None, (on_one_size(scans[name]) for name in (a, b))))
    rest = list(filter(None, (on_one_size(scans[name].within(relation.holds)) for name in (a, b))))
    old_a, old_b = getattr(base, a), getattr(base, b)

    def trials() -> Iterator[bool]:
        others = dict.fromkeys((2 * old_b, old_b // 2, 3 * old_b, old_b + 1, 4 * old_b))
        for form, y in product(range(5), filter(None, others)):
            x = (ratio * y, ratio * y + y, old_a * y // old_b, ratio * y + 1, old_a)[form]
            sizes = base._replace(**{a: max(x, 1), b: y})
            predicted = relation.holds(sizes) and all(condition.holds(sizes) for condition in rest)
            if predicted != all(condition.holds(sizes) for condition in apart) and _is_possible(sizes, base):
                yield from () if (fails := test(sizes)) is None else [fails == predicted]

    count = 0
    for agrees in islice(trials(), _MOST_TRIALS):
        if not agrees:
            return False
        count += 1
    return count >= _FEWEST_TRIALS


def _is_possible(sizes: Sizes, base: Sizes) -> bool:
    return bool(sizes.valid and sizes.work <= max(AFFORDABLE, 4 * base.work))


def _product(scans: Mapping[str, Scan], test: Test) -> Condition | None:
    """A threshold on one size that halves when another size doubles is one on their product."""
    limits = {name: x.threshold for name, scan in scans.items() if (x := on_one_size(scan))}
    name = max(limits, key=limits.__getitem__, default="")
    if not name or limits[name] < _LEAST_PRODUCT:
        return None
    scan, failing = scans[name], limits[name] + 1
    passing = max(size for size in scan.seen if size < failing)

    def halves(other: str) -> bool:
        below, above = (
            scan.at(x)._replace(**{other: 2 * getattr(scan.base, other)}) for x in (passing // 2, -(-failing // 2))
        )
        return below.valid and above.valid and passing > 1 and test(above) is True and test(below) is False

    if not (others := [x for x in scans if x != name and halves(x)]):
        return None
    rest = math.prod(getattr(scan.base, x) for x in others)
    # The roundest number that fits is the one in the kernel's source.
    limit = max(range(passing * rest, failing * rest), key=lambda x: x & -x)
    names = tuple(x for x in scan.base._fields if x == name or x in others)
    text = f"{' * '.join(names)} > {limit}"
    found = Condition(names, text, lambda s: math.prod(getattr(s, x) for x in names) > limit, threshold=limit)
    is_sound = all(found.holds(x.at(size)) for x in scans.values() for size, fails in x.seen.items() if fails)
    return found if is_sound else None
