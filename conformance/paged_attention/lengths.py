"""The sizes of a ragged batch, and ways to deal out queries and keys among its sequences."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from goldref.ops.draw import Draw
from goldref.reference.formats import Array


class Sizes(NamedTuple):
    B: int = 4
    Hq: int = 2
    Hkv: int = 2
    #: The most queries of one sequence. It is 1 only in pure decoding, where every sequence has exactly one.
    Lq: int = 7
    #: The most keys of one sequence.
    Lk: int = 70
    D: int = 32
    #: 0 stands for D.
    Dv: int = 0
    P: int = 16
    #: In the cache. A case has more if its batch needs them.
    pages: int = 1

    @property
    def table_width(self) -> int:
        return -(-self.Lk // self.P)

    @property
    def cache_pages(self) -> int:
        """However the lengths fall, so that they do not change a shape. Two pages are always unused."""
        return max(self.pages, self.B * self.table_width + 2)

    @property
    def cache_size(self) -> int:
        return self.cache_pages * self.P * self.Hkv * (self.D + (self.Dv or self.D))

    @property
    def scores(self) -> int:
        """About how many there are in a mixed batch."""
        return self.Hq * self.Lk * (self.Lq + (self.B - 1) * (1 + self.Lq // 4))

    @property
    def work(self) -> int:
        return self.scores * (self.D + (self.Dv or self.D)) + self.cache_size

    @property
    def valid(self) -> bool:
        return self.Hq % self.Hkv == 0 and self.Lq <= self.Lk and self.Dv <= self.D


#: For each sequence, its queries and its keys. The queries follow from the sizes alone, since they set a shape.
Lengths = Callable[[Draw, Sizes], tuple[Array, Array]]


def _longest(s: Sizes) -> int:
    """Neither the first nor the last, where there are enough."""
    return min(1, s.B - 1)


def _finished(s: Sizes, queries: Array, keys: Array) -> tuple[Array, Array]:
    keys = np.clip(keys, np.maximum(queries, 1), s.Lk)
    queries[_longest(s)], keys[_longest(s)] = s.Lq, s.Lk
    return queries, keys


def mixed(draw: Draw, s: Sizes) -> tuple[Array, Array]:
    """A long decode, a chunk of a prefill, a whole prefill, and a short decode whose last page is full, in turn."""
    turn = np.arange(s.B) % 4
    queries = np.array([1, max(s.Lq // 3, 1), (s.Lq + 1) // 2, 1])[turn]
    long, short = draw.integers(s.B, low=s.Lk // 2, high=s.Lk), draw.integers(s.B, low=1, high=max(s.Lk // 2, 1))
    whole_pages = np.where(s.Lk > s.P, np.maximum(short // s.P, 1) * s.P, short)
    return _finished(s, queries, np.choose(turn, [long, long, queries if s.Lq > 1 else short, whole_pages]))


def uniform(draw: Draw, s: Sizes) -> tuple[Array, Array]:
    return np.full(s.B, s.Lq), np.full(s.B, s.Lk)


def equal_queries(draw: Draw, s: Sizes) -> tuple[Array, Array]:
    """As in speculative decoding."""
    return _finished(s, np.full(s.B, s.Lq), mixed(draw, s)[1])


def prefills(draw: Draw, s: Sizes) -> tuple[Array, Array]:
    """Nothing is cached but the new tokens, in every sequence if Lq is Lk."""
    queries = np.maximum(s.Lq * (np.arange(s.B) * 5 % 7 + 1) // 8, 1)
    return _finished(s, queries, queries)


def lopsided(draw: Draw, s: Sizes) -> tuple[Array, Array]:
    """One long sequence among some of a few keys, which leave most of the splits of a split kernel empty."""
    return _finished(s, np.ones(s.B, int), 1 + np.arange(s.B) % 5)


def last_pages(filled: int) -> Lengths:
    """Every last page but the longest sequence's holds so many tokens, modulo P."""

    def ending_alike(draw: Draw, s: Sizes) -> tuple[Array, Array]:
        queries, keys = mixed(draw, s)
        most = max((s.Lk - filled) // s.P, 0)
        pages = np.clip(keys // s.P, np.minimum(-(-(queries - filled) // s.P), most), most)
        return _finished(s, queries, pages * s.P + filled)

    return ending_alike


def with_idle(draw: Draw, s: Sizes) -> tuple[Array, Array]:
    """The first and the last sequence, and runs between, have no queries. If Lq is 2, the others all have one."""
    queries, keys = mixed(draw, s)
    if s.Lq > 1 and s.B > 1:
        place = np.arange(s.B)
        is_idle = (place != _longest(s)) & ((place % 5 % 3 == 0) | (place % 5 == 4) | (place == s.B - 1))
        queries = np.where(is_idle, 0, 1 if s.Lq == 2 else queries)
    return queries, keys


def as_many_queries_as_sequences(draw: Draw, s: Sizes) -> tuple[Array, Array]:
    """It looks like pure decoding to a kernel that only compares T with B."""
    queries, keys = _finished(s, np.ones(s.B, int), mixed(draw, s)[1])
    queries[np.delete(np.arange(s.B), _longest(s))[: s.Lq - 1]] = 0
    return queries, keys


def padded(draw: Draw, s: Sizes) -> tuple[Array, Array]:
    """The batch is filled up with sequences that have neither queries nor keys."""
    queries, keys = mixed(draw, s)
    is_real = (np.arange(s.B) <= max(s.B // 2, _longest(s))) | (s.Lq == 1)
    return queries * is_real, keys * is_real


def with_empty_rows(draw: Draw, s: Sizes) -> tuple[Array, Array]:
    """Some sequences have no keys, or fewer than queries, as when a context is sharded among devices."""
    queries, keys = mixed(draw, s)
    place = np.arange(s.B)
    return queries, np.where(place % 2 == 1 if s.B > 1 else True, keys, place % 4 // 2 * (queries // 2))
