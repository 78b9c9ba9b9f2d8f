"""A seeded, greedy covering array. A row, and each combination that it must cover, is a set of levels as a bit mask.

The libraries for this count every combination in every row, and so cannot say that a third level hides a pair.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations

#: Whether a row that holds a combination also tests it: (row, combination).
Counts = Callable[[int, int], bool]


def bits(mask: int) -> Iterator[int]:
    while mask:
        yield (lowest := mask & -mask)
        mask ^= lowest


def covered(row: int, strengths: Iterable[int], counts: Counts) -> set[int]:
    levels = list(bits(row))
    return {x for strength in strengths for x in map(sum, combinations(levels, strength)) if counts(row, x)}


def cover(
    factors: Sequence[Sequence[int]],
    due: Sequence[int],
    may_join: Callable[[int, int], bool],
    counts: Counts,
    spare: int,
    barred: int = 0,
) -> Iterator[int]:
    """Rows with one level of every factor, which between them cover all that is `due`.

    Each row starts from the first combination still open, and takes from each other factor the level that covers most.

    Args:
        factors: Each one's levels. The first must be able to join any row.
        may_join: Whether a level may be added to the levels so far.
        spare: The levels that may join a row at random, although they cover nothing new.
        barred: Those that join no row, and so come only in a combination that starts one.
    """
    open_, strengths = set(due), sorted({x.bit_count() for x in due})
    # Of the generator's methods, only `random` gives the same numbers in every release of Python.
    chance = random.Random(0).random
    for start in due:
        if start not in open_:
            continue
        row = start
        for levels in sorted((x for x in factors if not start & sum(x)), key=lambda _: chance()):
            chosen = list(bits(row))
            partners = [sum(x) for strength in strengths for x in combinations(chosen, strength - 1)]
            gains = {
                level: sum(counts(row | level, x) for partner in partners if (x := partner | level) in open_) + luck
                for level, luck in [(x, chance()) for x in levels]
                if not level & barred
            }
            ranked = sorted((x for x in gains if gains[x] >= 1 or x & (spare | levels[0])), key=lambda x: -gains[x])
            row |= next(level for level in ranked if level == levels[0] or may_join(row, level))
        open_ -= covered(row, strengths, counts)
        yield row
