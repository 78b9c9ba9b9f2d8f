"""Generated cases: an op's factors, crossed by covering arrays."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import combinations, count, product
from typing import NamedTuple

from goldref.ops.case import Case, Sizes, includes
from goldref.ops.covering import bits, cover, covered
from goldref.ops.factors import PREFIX, Factor, Factors, Level, Role

#: A level in one of these roles can hide a fault that the others would show, as a narrow window hides the far keys, and
#: a kernel may lack it.
_HIDING = (Role.OPTION, Role.STATE, Role.INPUT)
_MOST_HIDING = 3
#: Triples take ten times as many cases as pairs do, so those that cost more than this share of the limit are not due.
_SHARE_FOR_TRIPLES = 0.5


class Coverage(NamedTuple):
    """Of the combinations of some factors' levels: how many are valid, and those that no case has."""

    factors: tuple[str, ...]
    valid: int
    invalid: int
    missing: list[tuple[str, ...]]


class Crossing:
    """The quick tier covers every pair of levels, and every triple of an option, a size and a state.

    There a combination counts only in a case with no other level that could hide it. So a kernel that lacks some
    options, or declines them, still meets every pair of the rest. The full tier adds triples of every kind.
    """

    def __init__(self, factors: Factors) -> None:
        self._factors, numbers = factors, count()
        #: By factor, the bit of its plain level and then those of its own.
        self._bits = [[1 << next(numbers) for _ in range(len(x.levels) + 1)] for x in factors.factors]
        self._levels = {
            bit: level
            for factor, own in zip(factors.factors, self._bits, strict=True)
            for bit, level in zip(own[1:], factor.levels, strict=True)
        }
        names = factors.plain.sizes._fields
        self._sizing = sum(
            bit
            for bit, x in self._levels.items()
            if x.needs or x.full_only or x.allowance > 1 or x.keywords.keys() & names
        )
        self._hiding = sum(
            bit for bit, x in self._levels.items() if x.hides or factors.by_name[x.name][0].role in _HIDING
        )
        self._full_only = sum(bit for bit, x in self._levels.items() if x.full_only)
        self._appended = sum(bit for bit, x in self._levels.items() if x.appended)
        self._views = sum(sum(own) for x, own in zip(factors.factors, self._bits, strict=True) if x.role is Role.LAYOUT)
        self._sized = cache(self._size)

    @cached_property
    def quick(self) -> list[Case]:
        return (self._earlier.quick if self._appended else []) + [self._case(row, "quick") for row in self._quick_rows]

    @cached_property
    def _earlier(self) -> "Crossing":
        """Without the appended levels. The rows here are then only for combinations that have one."""
        factors = [x._replace(levels=[y for y in x.levels if not y.appended]) for x in self._factors.factors]
        return Crossing(replace(self._factors, factors=[x for x in factors if x.levels]))

    @cached_property
    def full(self) -> list[Case]:
        """Those that the full tier adds."""
        done = {x for row in self._quick_rows for x in covered(row, [2, 3], _always)}
        groups = [group for strength in (3, 2) for group in combinations(range(len(self._bits)), strength)]
        due = [x for x in self._due(groups) if x not in done and self._is_due_in_full(x)]
        rows = cover(self._bits, due, self._may_join, _always, ~self._views)
        return (self._earlier.full if self._appended else []) + [self._case(row, "full") for row in rows]

    def coverage(self, cases: Iterable[Case], tier: str) -> Iterator[Coverage]:
        """What these cases cover of what the tier should, by their levels alone."""
        rows = [self._row(case) for case in cases if case.name.startswith(PREFIX)]
        factors, is_full = self._factors.factors, includes(tier, "full")
        done = {x for row in rows for x in covered(row, (1, 2, 3), _always if is_full else self._is_isolated)}
        done |= {x for row in rows for x in bits(row)}
        is_due = self._is_due_in_full if is_full else lambda x: not x & self._full_only
        triples = combinations(range(len(factors)), 3) if is_full else self._state_triples
        for group in (*combinations(range(len(factors)), 1), *combinations(range(len(factors)), 2), *triples):
            every = list(map(sum, product(*(self._bits[x] for x in group))))
            valid = [x for x in every if self._is_valid(x) and is_due(x)]
            missing = [tuple(self._name(bit) for bit in bits(x)) for x in valid if x not in done]
            yield Coverage(tuple(factors[x].name for x in group), len(valid), len(every) - len(valid), missing)

    @cached_property
    def _quick_rows(self) -> list[int]:
        groups = [*combinations(range(len(self._bits)), min(2, len(self._bits))), *self._state_triples]
        due, barred = [x for x in self._due(groups) if not x & self._full_only], self._hiding | self._full_only
        return list(cover(self._bits, due, self._may_join, self._is_isolated, ~self._views, barred))

    @property
    def _state_triples(self) -> list[tuple[int, ...]]:
        roles = (Role.OPTION, Role.SIZE, Role.STATE)
        return list(product(*([n for n, x in enumerate(self._factors.factors) if x.role is role] for role in roles)))

    def _due(self, groups: Iterable[Sequence[int]]) -> list[int]:
        """The valid combinations. Costly ones come first, so that the few rows that they need carry all they can."""
        every = (sum(x) for group in groups for x in product(*(self._bits[n] for n in group)))

        def order(x: int) -> tuple[bool, float, int]:
            return bool(x & self._views), -max(self._cost(x), self._factors.cheap), -x.bit_count()

        return sorted((x for x in every if (x & self._appended or not self._appended) and self._is_valid(x)), key=order)

    @cached_property
    def _clashes(self) -> dict[int, int]:
        pairs = self._levels.items()
        return {bit: sum(b for b, other in pairs if b != bit and self._factors.clash(x, other)) for bit, x in pairs}

    def _size(self, row: int, shrinking: bool) -> tuple[Sizes, float]:
        sizes = self._factors.sizes(self._chosen(row), shrinking=shrinking)
        return sizes, self._factors.cost(sizes) if sizes else math.inf

    def _cost(self, row: int, *, shrinking: bool = True) -> float:
        return self._sized(row & self._sizing, shrinking)[1]

    def _is_valid(self, row: int) -> bool:
        return not any(row & self._clashes.get(bit, 0) for bit in bits(row)) and self._cost(row) < math.inf

    def _is_due_in_full(self, combination: int) -> bool:
        return combination.bit_count() < 3 or self._cost(combination) <= self._factors.most * _SHARE_FOR_TRIPLES

    def _may_join(self, row: int, level: int) -> bool:
        if row & self._clashes[level] or ((row | level) & self._hiding).bit_count() > _MOST_HIDING:
            return False
        # Before any shrinking, since a level that made the other sizes tiny would leave the rest little to show.
        before, after = (self._cost(x, shrinking=False) for x in (row, row | level))
        return after <= max(self._factors.cheap, before) and self._cost(row | level) < math.inf

    def _is_isolated(self, row: int, combination: int) -> bool:
        # A view is compared with the copy that came before it, so nothing hides what it changes.
        return not row & self._hiding & ~combination or bool(combination & self._views)

    def _chosen(self, row: int) -> list[Level]:
        return [self._levels[bit] for bit in bits(row) if bit in self._levels]

    def _case(self, row: int, tier: str) -> Case:
        return self._factors.assemble(self._chosen(row), self._sized(row & self._sizing, True)[0], tier)

    def _row(self, case: Case) -> int:
        def place(factor: Factor) -> int:
            return [None, *(x.name for x in factor.levels)].index(case.levels.get(factor.name))

        return sum(own[place(factor)] for factor, own in zip(self._factors.factors, self._bits, strict=True))

    def _name(self, bit: int) -> str:
        return self._levels[bit].name if bit in self._levels else "plain"


def _always(row: int, combination: int) -> bool:
    return True
