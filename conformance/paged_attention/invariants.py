"""What paged attention must not depend on."""

from dataclasses import replace

import numpy as np

from goldref.conformance.invariants import repeatable_among, unaligned
from goldref.conformance.paged_attention.sequences import CACHES, bands, live_entries, only
from goldref.judge.trial import Trial
from goldref.judge.verdict import UnsupportedError
from goldref.ops.call import Call
from goldref.ops.case import Procedure
from goldref.reference.formats import FLOAT32
from goldref.reference.sdpa import LSE


def each_sequence_is_sdpa(trial: Trial, call: Call) -> None:
    """Each is within the budget that sdpa has for it alone: in the batch, and by itself in a cache that is in order."""
    outputs = trial.conforms(call)
    for number, rows, _ in bands(call, trial.subject.conventions):
        alone, in_batch = only(call, slice(number, number + 1), rows), tuple(x[rows] for x in outputs)
        trial.conforms(alone, in_batch, context=f"sequence {number} of the batch, as sdpa")
        if trial.mismatch(alone, trial.conforms(alone, context=f"sequence {number} alone"), in_batch):
            trial.note("a sequence's bits depend on the batch around it, within budget")


def _moved(trial: Trial, call: Call) -> Call:
    order = trial.draw.permutation(len(call["k_cache"]))
    table = np.argsort(order)[call["block_table"]].astype(np.int32)
    return call.with_(**{name: call[name][order] for name in CACHES}, block_table=table)


def moving_pages_changes_no_bit(trial: Trial, call: Call) -> None:
    trial.same_bits(call, _moved(trial, call), "moving pages must change nothing", unaligned)


def halves_merge_to_the_whole(trial: Trial, call: Call) -> None:
    """Each sequence's pages are dealt to two calls, whose outputs are weighed by their LSE. No key may be masked."""
    subject = trial.subject
    if not all(visible.all() for *_, visible in bands(call, subject.conventions)):
        raise UnsupportedError("its mask is always causal, so it cannot attend to half of a prefill's keys")
    table, lengths, page_size = call["block_table"], call["seq_lens"], call["k_cache"].shape[1]
    pages = (live_entries(call).sum(axis=1) + 1) // 2
    first = np.minimum(pages * page_size, lengths).astype(np.int32)
    later = np.stack([np.roll(row, -count) for row, count in zip(table, pages, strict=True)])
    halves = (call.with_(seq_lens=first), call.with_(block_table=later, seq_lens=lengths - first))
    results = [subject.interpret(half, trial.conforms(half, context="on half of the keys"))[1] for half in halves]
    # The whole's budget has no room for weights that are declared to be narrow.
    if subject.precision.site_format(LSE, call.dtype).holds(FLOAT32):
        outs, logs = map(np.stack, zip(*results, strict=True))
        with np.errstate(all="ignore"):
            lse = np.logaddexp(*logs)
            out = (np.exp(logs - lse)[..., None] * outs).sum(axis=0)
        trial.conforms(call, (out, lse), context="two halves merged by their LSE")


def pages_behind_the_window_do_not_matter(trial: Trial, call: Call) -> None:
    """A serving stack hands those back, and another sequence fills them. Here they hold large numbers, or NaN."""
    table, page_size = call["block_table"], call["k_cache"].shape[1]
    junk = (
        np.nan if trial.subject.conventions.get("expired_pages") == "any" else min(trial.draw.format.largest / 2, 1e30)
    )
    caches = {name: call.wide(name) for name in CACHES}
    for number, _, visible in bands(call, trial.subject.conventions):
        behind = table[number, : visible.any(axis=0).argmax() // page_size]
        for cache in caches.values():
            cache[behind] = trial.draw.uniform(*cache[behind].shape, low=-1) * junk
    trial.same_bits(call, call.with_(**caches), "pages behind the window must change nothing", unaligned)


def follows_its_index(trial: Trial, call: Call) -> None:
    """Later calls of the same shapes are right, and so no plan, table or answer is kept from an earlier one."""
    queries, lengths = np.diff(call["cu_seqlens_q"]), call["seq_lens"]
    backwards = {"block_table": call["block_table"][::-1], "seq_lens": lengths[::-1]}
    changes = {
        "q": call.with_(q=-call.wide("q")),
        "cache": call.with_(**{name: -call.wide(name) for name in CACHES}),
        "seq_lens": call.with_(seq_lens=np.maximum(lengths - 3, queries).astype(np.int32)),
        "block_table": _moved(trial, call),
        "order of sequences": call.with_(**backwards, cu_seqlens_q=np.cumsum([0, *queries[::-1]], dtype=np.int32)),
    }
    repeatable_among(trial, call, changes)


def with_views(**layouts: str) -> Procedure:
    """Only these arrays are views. Kernels take the lengths and the offsets to be contiguous, as stacks make them."""

    def views_equal_copies(trial: Trial, call: Call) -> None:
        trial.conforms(replace(call, layouts=layouts))

    return views_equal_copies
