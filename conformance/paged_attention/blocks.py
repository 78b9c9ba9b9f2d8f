"""Paged attention in blocks: a run of queries of some heads, with the pages of their sequences."""

from dataclasses import replace

import numpy as np

from goldref.conformance.paged_attention.sequences import CACHES, only
from goldref.conformance.sdpa.blocks import attention_cost
from goldref.ops.call import Call
from goldref.ops.op import Conventions, Op
from goldref.ops.split import OUTPUT_COPIES, Box, Cost, Split, extents
from goldref.reference.heads import heads_read


class TokensAndHeads(Split):
    advice = "keep only some of the sequences or the heads; where one row is too long, shorten seq_lens"

    def __init__(self, op: Op, call: Call, conventions: Conventions) -> None:
        super().__init__(op, call, conventions)
        self.grid = call["q"].shape[:2]

    def cost(self, box: Box) -> Cost:
        """Of a typical box of this size, since sequences differ. Unused pages cost nothing."""
        call, (tokens, heads) = self.call, extents(box)
        queries, keys, width = np.diff(call["cu_seqlens_q"]), call["seq_lens"] * 1.0, call["v_cache"].shape[-1]
        rows = np.minimum(queries, tokens) * 1.0
        work, held = attention_cost(heads, rows, keys, call["q"].shape[-1], width)
        share = queries / np.maximum(rows, 1) * tokens / len(call["q"])
        # The formula takes one sequence at a time.
        return Cost(float(np.sum(share * work)), float(np.max(held)) + OUTPUT_COPIES * tokens * heads * width)

    def cut(self, box: Box) -> Call:
        call, (tokens, heads), offsets = self.call, box, self.call["cu_seqlens_q"]
        first, last = np.searchsorted(offsets, [tokens.start, tokens.stop - 1], side="right") - 1
        cut = only(call, slice(first, last + 1), tokens)
        read = heads_read(heads, call["q"].shape[1], call["k_cache"].shape[2], self.conventions.get("heads", "grouped"))
        changes = {"q": cut["q"][:, heads], **{name: cut[name][:, :, read] for name in CACHES}}
        if "sinks" in call.options:
            changes["sinks"] = call["sinks"][heads]
        # The sequences at either end may have lost queries, which would move their band.
        shifts = [0] * (last + 1 - first)
        if self.conventions.get("alignment") == "top-left":
            shifts[0] = int(tokens.start - offsets[first])
        else:
            shifts[-1] = int(tokens.stop - offsets[last + 1])
        return replace(cut.unrounded(**changes), hints={"shifts": tuple(shifts)})
