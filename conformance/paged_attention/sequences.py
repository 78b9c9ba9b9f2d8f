"""A paged call, taken apart by sequence."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.ops.op import Conventions
from goldref.reference.formats import Array, widen
from goldref.reference.paged_attention import gathered, sequences

CACHES = ("k_cache", "v_cache")
#: A prime, so that a page number that wraps at a power of two finds other numbers.
_STALE_PAGES = 251


def bands(call: Call, conventions: Conventions) -> Iterator[tuple[int, slice, Array]]:
    """Each sequence that has queries: its number, its rows of q, and the keys that each of them sees."""
    given: dict[str, Any] = {**call.options, **call.hints, **conventions}
    masking = {name: given[name] for name in ("causal", "window", "alignment", "causality", "shifts") if name in given}
    return sequences(call["seq_lens"], call["cu_seqlens_q"], **masking)


def empty_rows(call: Call, conventions: Conventions) -> Array:
    """[T, 1]: the queries that see no key."""
    return ~np.concatenate([visible.any(axis=1, keepdims=True) for *_, visible in bands(call, conventions)])


def as_sdpa(call: Call, conventions: Conventions) -> Iterator[Call]:
    """For each sequence that has queries and keys, a call of sdpa in float64."""
    options = {name: x for name, x in call.options.items() if name in ("scale", "softcap", "sinks")}
    for number, rows, visible in bands(call, conventions):
        if visible.size:
            arrays = {"q": widen(call["q"][rows])}
            for name in "kv":
                slots = gathered(call[f"{name}_cache"], call["block_table"][number], visible.shape[1])
                arrays[name] = widen(slots) * call.options.get(f"{name}_scale", 1.0)
            dense = {name: x.swapaxes(0, 1)[None] for name, x in arrays.items()}
            yield Call(call.dtype, dense, options | {"mask": visible})


def live_entries(call: Call) -> Array:
    """[B, table width]: the entries of the block table that name a page of their sequence."""
    return np.arange(call["block_table"].shape[1]) * call["k_cache"].shape[1] < call["seq_lens"][:, None]


def live_slots(call: Call) -> Array:
    """[pages, P]: the slots of the cache that some sequence holds."""
    live = np.zeros(call["k_cache"].shape[:2], bool)
    for pages, length in zip(call["block_table"], call["seq_lens"].tolist(), strict=True):
        slots = np.arange(length)
        live[pages[slots // live.shape[1]], slots % live.shape[1]] = True
    return live


def with_stale_slots(call: Call) -> Call:
    """With small numbers, which differ by page, for the NaN in slots that no sequence holds."""
    unused, caches = ~live_slots(call)[..., None, None], {}
    for name in CACHES:
        pages, page_size, _, width = (cache := call[name]).shape
        stale = Draw(name, 0, call.dtype).integers(min(pages, _STALE_PAGES), page_size, 1, width, low=-6, high=6) / 2
        caches[name] = np.where(
            unused & np.isnan(cache), stale.astype(cache.dtype)[np.arange(pages) % len(stale)], cache
        )
    return call.with_(**caches)


def without_empty_rows(call: Call) -> Call:
    """Each sequence has at least as many keys as queries, as far as the block table has room."""
    room = call["block_table"].shape[1] * call["k_cache"].shape[1]
    lengths = np.maximum(call["seq_lens"], np.diff(call["cu_seqlens_q"])).clip(0, room)
    return with_stale_slots(call).with_(seq_lens=lengths, block_table=call["block_table"] % len(call["k_cache"]))


def only(call: Call, numbers: slice, rows: slice) -> Call:
    """These sequences with these of their rows of q, in a cache of just their pages, in order."""
    live = live_entries(call)[numbers]
    # A cache needs a page, even if no sequence has a key.
    pages = call["block_table"][numbers][live] if live.any() else [0]
    offsets = call["cu_seqlens_q"][numbers.start : numbers.stop + 1].clip(rows.start, rows.stop) - rows.start
    table = (live.cumsum().reshape(live.shape) - 1).clip(0)[:, : max(live.sum(axis=1).max(), 1)]
    return call.with_(
        q=call["q"][rows],
        **{name: call[name][pages] for name in CACHES},
        block_table=table.astype(np.int32),
        seq_lens=call["seq_lens"][numbers],
        cu_seqlens_q=offsets.astype(np.int32),
    )
