"""Inputs for paged_attention: those of sdpa for each sequence, scattered over a cache that is otherwise NaN."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from goldref.conformance.paged_attention import lengths
from goldref.conformance.paged_attention.lengths import Lengths, Sizes
from goldref.conformance.sdpa import families as dense
from goldref.ops.call import Call
from goldref.ops.case import Case, Family
from goldref.ops.draw import Draw
from goldref.reference.formats import Array, cast, widen

E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
#: As a case's options, these make its caches FP8. The scale takes the stored keys back to about 1.
FP8: dict[str, Any] = {"k_scale": 0.0137}

#: The block table for sequences of these lengths. Entries past a sequence's end name a page that holds only NaN.
Placement = Callable[[Draw, Sizes, Array], Array]


def _table(s: Sizes, keys: Array, pages: Array, unused: int) -> Array:
    is_live = np.arange(s.table_width) * s.P < keys[:, None]
    table = np.full(is_live.shape, unused)
    table[is_live] = pages[: is_live.sum()]
    return table


def in_order(draw: Draw, s: Sizes, keys: Array) -> Array:
    """As a fresh allocator hands them out, ending near the cache's last page."""
    return _table(s, keys, np.arange(s.cache_pages - s.B * s.table_width, s.cache_pages), 0)


def shuffled(draw: Draw, s: Sizes, keys: Array) -> Array:
    """From all over the cache. Its last page is always in use, and page 0 too, which some take for no page."""
    count, used = s.B * s.table_width, int((-(-keys // s.P)).sum())
    inner = (1 + draw.permutation(count)) * (s.cache_pages - 2) // count
    pages = np.concatenate([[s.cache_pages - 1, 0], inner])[:used]
    return _table(s, keys, pages[draw.permutation(used)], inner[-1])


def shared(draw: Draw, s: Sizes, keys: Array) -> Array:
    """Each sequence begins with some pages of the longest. Every third is a fork, and shares its last page too."""
    table = shuffled(draw, s, keys)
    common = np.where(np.arange(s.B) % 3 == 0, -(-keys // s.P), (keys // s.P + 1) // 2)
    return np.where(np.arange(s.table_width) < common[:, None], table[keys.argmax()], table)


def in_wide_table(draw: Draw, s: Sizes, keys: Array) -> Array:
    """The table has room for much longer sequences than any here, as one that is allocated once does."""
    table = shuffled(draw, s, keys)
    unused = np.setdiff1d(np.arange(table.size + 1), table)[0]
    return np.pad(table, ((0, 0), (0, s.table_width + 3)), constant_values=unused)


@dataclass(frozen=True)
class Batch:
    """A family, made of choices that vary apart.

    Attributes:
        values: One of sdpa's families, for each sequence.
        fp8: The dtype of the caches in a case that has a `k_scale`. That option alone decides, so that a diagnosis
            can take it away.
        gain, v_scale: What such caches are multiplied by before they are stored, and the scale of their values.
    """

    values: Family = dense.normal
    lengths: Lengths = lengths.mixed
    placement: Placement = shuffled
    fp8: str = E4M3
    gain: float = 64.0
    v_scale: float = 0.0293

    def __call__(self, draw: Draw, s: Sizes) -> Call:
        queries, keys = self.lengths(draw, s)
        table, fp8 = self.placement(draw, s, keys), self.fp8 if "k_scale" in draw.options else None
        parts = [
            self.values(draw, dense.Sizes(1, s.Hq, s.Hkv, max(own_queries, 1), max(own_keys, 1), s.D, s.Dv))
            for own_queries, own_keys in zip(queries.tolist(), keys.tolist(), strict=True)
        ]
        arrays = {"q": np.concatenate([x["q"][0, :, :n].swapaxes(0, 1) for x, n in zip(parts, queries, strict=True)])}
        for name in "kv":
            first = parts[0][name]
            cache = np.full((s.cache_pages, s.P, s.Hkv, first.shape[-1]), np.nan, fp8 or first.dtype)
            for number in np.argsort(keys, kind="stable"):  # The longest writes a shared page last.
                slots = np.arange(keys[number])
                x = parts[number][name][0].swapaxes(0, 1)[slots]
                cache[table[number, slots // s.P], slots % s.P] = cast(widen(x) * self.gain, fp8) if fp8 else x
            arrays[f"{name}_cache"] = cache
        indices = {"block_table": table, "seq_lens": keys, "cu_seqlens_q": np.cumsum([0, *queries])}
        arrays = {name: np.ascontiguousarray(x) for name, x in arrays.items()}
        arrays |= {name: x.astype(np.int32) for name, x in indices.items()}
        return Call(draw.dtype, arrays, {**parts[0].options, **({"v_scale": self.v_scale} if fp8 else {})})


NORMAL = Batch()


def with_choice(**choices: Any) -> Callable[[Case], Case]:
    """For a factor's level: changes these choices of a case's Batch, and leaves the others."""

    def change(case: Case) -> Case:
        assert isinstance(case.family, Batch)
        return replace(case, family=replace(case.family, **choices))

    return change
