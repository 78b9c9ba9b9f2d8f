"""The ways in which libraries index a paged cache and lay it out, to and from the canonical call."""

from dataclasses import replace
from typing import Any

import numpy as np

from goldref.conformance.paged_attention.sequences import CACHES, live_entries, with_stale_slots
from goldref.ops.call import Call
from goldref.ops.op import Conventions
from goldref.reference.formats import Array
from goldref.reference.paged_attention import gathered

#: By the choice of `index`, a kernel's positional arguments. The orders are FlashInfer's and flash-attn's.
ARGUMENTS = {
    "block-table": ("q", *CACHES, "block_table", "seq_lens", "cu_seqlens_q"),
    "csr": ("q", *CACHES, "cu_seqlens_q", "kv_indptr", "kv_indices", "last_page_len"),
    "varlen": ("q", "k", "v", "cu_seqlens_q", "cu_seqlens_k"),
}
#: The widths of MLA's one cache, and of the values in it.
LATENT = {"D": 576, "Dv": 512}

_PACKED = dict(zip(CACHES, "kv", strict=True))


def arguments(conventions: Conventions) -> tuple[str, ...]:
    names = ARGUMENTS[conventions.get("index", "block-table")]
    return (*names[:2], *names[3:]) if conventions.get("values") == "latent" else names


def _offsets(counts: Array) -> Array:
    return np.cumsum([0, *counts], dtype=np.int32)


def to_kernel(call: Call, conventions: Conventions) -> Call:
    if conventions.get("unused_slots") == "finite":
        call = with_stale_slots(call)
    if conventions.get("causality") == "required":
        call = call.with_(causal=True)
    arrays, layouts, index = dict(call.arrays), call.layouts, conventions.get("index")
    if conventions.get("values", "separate") != "separate":
        arrays["v_cache"] = call["k_cache"][..., : call["v_cache"].shape[-1]]
    table, lengths, page_size = call["block_table"], call["seq_lens"], call["k_cache"].shape[1]
    if index == "varlen":
        for name, packed in _PACKED.items():
            arrays[packed] = np.concatenate([gathered(arrays[name], *x) for x in zip(table, lengths, strict=True)])
        arrays["cu_seqlens_k"] = _offsets(lengths)
        layouts = {_PACKED.get(name, name): view for name, view in layouts.items()}
    elif index == "csr":
        live = live_entries(call)
        # A sequence with no pages gets P, so that (pages - 1) * P + last_page_len is its length too.
        last_page_len = (lengths - 1) % page_size + 1
        arrays |= {"kv_indptr": _offsets(live.sum(axis=1)), "kv_indices": table[live], "last_page_len": last_page_len}
    if conventions.get("cache") == "HND":
        arrays |= {name: arrays[name].swapaxes(1, 2) for name in CACHES}
    return replace(call, arrays={name: arrays[name] for name in arguments(conventions)}, layouts=layouts)


def from_kernel(call: Call, conventions: Conventions) -> Call:
    """Raises ValueError if the index does not fit the caches."""
    arrays, index = dict(call.arrays), conventions.get("index")
    if index == "varlen":  # Each token is a page.
        arrays |= {name: arrays[packed][:, None] for name, packed in _PACKED.items() if packed in arrays}
        arrays |= _from_csr("cu_seqlens_k", arrays["cu_seqlens_k"], np.arange(len(arrays["k"])), 1, 1)
    elif conventions.get("cache") == "HND":
        arrays |= {name: arrays[name].swapaxes(1, 2) for name in CACHES if name in arrays}
    if index == "csr":
        pages = (arrays[name] for name in ("kv_indptr", "kv_indices", "last_page_len"))
        arrays |= _from_csr("kv_indptr", *pages, arrays["k_cache"].shape[1])
    if conventions.get("values") == "latent":
        if (width := arrays["k_cache"].shape[-1]) != LATENT["D"]:
            raise ValueError(
                f"a latent cache is {LATENT['D']} wide, not {width}; for others declare values = key-slice"
            )
        arrays["v_cache"] = arrays["k_cache"][..., : LATENT["Dv"]]
    return replace(call, arrays={name: arrays[name] for name in ARGUMENTS["block-table"]})


def _from_csr(name: str, *index: Any) -> dict[str, Array]:
    offsets, pages, last_page_len, page_size = index
    counts = np.diff(offsets)
    if offsets.ndim != 1 or len(offsets) < 2 or offsets[0] < 0 or offsets[-1] > len(pages) or (counts < 0).any():
        raise ValueError(f"{name} must rise from 0 to at most {len(pages)}")
    if ((counts > 0) & ((last_page_len < 1) | (last_page_len > page_size))).any():
        raise ValueError(f"last_page_len must be from 1 to P = {page_size}; a full page has {page_size}, not 0")
    table = pages[np.minimum(offsets[:-1, None] + np.arange(max(counts.max(), 1)), len(pages) - 1)]
    lengths = np.where(counts > 0, (counts - 1) * page_size + last_page_len, 0)
    return {"block_table": table.astype(np.int32), "seq_lens": lengths.astype(np.int32)}
