"""The order in which a mixture's tokens visit its experts. A token's shares are added up by expert, and then by rank.

A slot is a place in the flattened [T, top_k] array of experts. -1 there is no expert.
"""

from collections.abc import Iterator
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from goldref.reference.formats import Array

#: Up to so many numbers for each expert, a turn of a loop costs more than they do. And up to so many in all.
_MOST_EACH, _MOST_IN_ALL = 2**13, 2**20
#: An expert's tokens come so many numbers at a time, which the CPU's cache holds, or so many times its weights.
_MOST_AT_A_TIME, _REUSE = 2**16, 16


class Visit(NamedTuple):
    """One expert with [n] tokens, or else [G] experts with [G, n] tokens.

    Attributes:
        ranks: Of the expert in each token.
        turns: Tokens, none of them twice, and the index of their shares. They are added in this order.
    """

    experts: int | Array
    tokens: Array
    ranks: Array
    turns: list[tuple[Array, tuple[Array, ...] | EllipsisType]]


def visits(experts: Array, sizes: tuple[int, int] | None = None) -> Iterator[Visit]:
    """Of one expert at a time. Given the numbers in an expert's weights and for each token, small ones come at once."""
    flat, top_k = experts.reshape(-1).astype(np.intp), experts.shape[-1]
    # NumPy sorts 16-bit keys by radix, in one pass.
    slots = np.argsort(flat.astype(np.int16) if flat.max(initial=0) < 2**15 else flat, kind="stable")
    counts = np.bincount(flat[flat >= 0])
    used, slots = np.flatnonzero(counts), slots[len(flat) - counts.sum() :]
    counts = counts[used]
    starts = np.cumsum(counts) - counts
    each = sizes[0] + sizes[1] * counts.max() if sizes and len(used) > 1 else np.inf
    if each <= _MOST_EACH and each * len(used) <= _MOST_IN_ALL:
        yield _at_once(used, slots, starts, counts, top_k)
        return
    step = max(_MOST_AT_A_TIME, _REUSE * sizes[0]) // (sizes[1] or 1) if sizes else len(slots)
    for expert, start, count in zip(used.tolist(), starts.tolist(), counts.tolist(), strict=True):
        for first in range(start, start + count, step):
            tokens, ranks = np.divmod(slots[first : min(first + step, start + count)], top_k)
            yield from (Visit(expert, tokens[x], ranks[x], [(tokens[x], ...)]) for x in _without_repeats(tokens))


def _at_once(used: Array, slots: Array, starts: Array, counts: Array, top_k: int) -> Visit:
    """An expert with fewer tokens repeats its last, which brings no new value to any site."""
    columns = np.arange(counts.max())
    tokens, ranks = np.divmod(slots[starts[:, None] + np.minimum(columns, counts[:, None] - 1)], top_k)
    rows, columns = np.nonzero(columns < counts[:, None])
    by_token = np.argsort(slots // top_k, kind="stable")
    owners, rows, columns = slots[by_token] // top_k, rows[by_token], columns[by_token]
    return Visit(used, tokens, ranks, [(owners[x], (rows[x], columns[x])) for x in _without_repeats(owners)])


def _without_repeats(tokens: Array) -> list[Array | slice]:
    """Where each of these sorted tokens comes for the first time, then where for the second, and so on."""
    if not (tokens[1:] == tokens[:-1]).any():
        return [slice(None)]
    earlier = np.arange(len(tokens)) - np.searchsorted(tokens, tokens)
    return [np.flatnonzero(earlier == n) for n in range(earlier.max() + 1)]
