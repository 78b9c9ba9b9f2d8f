"""Known ways to get paged attention wrong, as experiments for the diagnosis."""

from collections.abc import Iterator

import numpy as np

from goldref.conformance.paged_attention.sequences import (
    as_sdpa,
    empty_rows,
    live_entries,
    only,
    with_stale_slots,
    without_empty_rows,
)
from goldref.conformance.sdpa.hypotheses import Softmax, misread_lse, misread_options, padded_denominator, softmax_of
from goldref.ops.call import Call, Outputs
from goldref.ops.experiments import Experiment, Run

_MOST_ALONE = 40


def _misread_index(call: Call) -> Iterator[tuple[str, Call]]:
    table, lengths, (pages, page_size, *_) = call["block_table"], call["seq_lens"], call["k_cache"].shape
    queries, room = np.diff(call["cu_seqlens_q"]), table.shape[1] * page_size
    for words, misread in {
        "takes the longest of seq_lens for every sequence": np.full_like(lengths, lengths.max()),
        "takes the first of seq_lens for every sequence": np.full_like(lengths, lengths[0]),
        "attends to every slot of a last page": -(-lengths // page_size) * page_size,
        "attends to every page of the block table": np.full_like(lengths, room),
        "leaves out a last page that is not full": lengths // page_size * page_size,
        "takes a full last page for an empty one": lengths - page_size * (lengths % page_size == 0),
        "attends to one more page after a full one": lengths + page_size * (lengths % page_size == 0),
        "leaves out each sequence's last key": lengths - 1,
        "attends to one slot past each sequence's end": lengths + 1,
        "takes seq_lens not to count the new tokens": lengths + queries,
    }.items():
        yield words, call.with_(seq_lens=misread.clip(0, room).astype(np.int32))
    steps = np.arange(table.shape[1])
    for words, misread in {
        "takes a sequence's pages to follow its first one": table[:, :1] + steps,
        "takes the first row of block_table for every sequence": table[[0] * len(table)],
        "keeps 16 bits of a page number": table % 2**16,
        "keeps 15 bits of a page number": table % 2**15,
        "holds a page number in a signed 16-bit integer": table.astype(np.int16).astype(int),
    }.items():
        yield words, call.with_(block_table=(misread % pages).astype(np.int32))


def _misread_scales(call: Call) -> Iterator[tuple[str, str, Call]]:
    k_scale, v_scale = call["k_scale"], call["v_scale"]
    yield "ignored-option", "k_scale is ignored", call.with_(k_scale=1.0)
    yield "ignored-option", "v_scale is ignored", call.with_(v_scale=1.0)
    yield "ignored-option", "k_scale and v_scale are ignored", call.with_(k_scale=1.0, v_scale=1.0)
    yield "convention", "it swaps k_scale and v_scale", call.with_(k_scale=v_scale, v_scale=k_scale)
    yield "convention", "it multiplies the values by k_scale", call.with_(v_scale=k_scale)
    yield "convention", "it multiplies the keys by v_scale", call.with_(k_scale=v_scale)
    yield "convention", "it applies k_scale twice", call.with_(k_scale=k_scale**2)
    yield "convention", "it applies v_scale twice", call.with_(v_scale=v_scale**2)
    if k_scale and v_scale:
        yield "convention", "it divides by k_scale and v_scale", call.with_(k_scale=1 / k_scale, v_scale=1 / v_scale)
    if cap := call.options.get("softcap"):
        yield "convention", "it caps the scores before k_scale", call.with_(softcap=cap * abs(k_scale) or cap)


def _softmax_of(call: Call) -> Softmax:
    """For a call with no empty row."""
    parts = zip(*map(softmax_of, as_sdpa(call, {})), strict=True)
    return Softmax(*(np.concatenate([x[0].swapaxes(0, 1) for x in part]) for part in parts))


def misreadings(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    usual = call.with_(scale=call["q"].shape[-1] ** -0.5)
    yield Experiment("ignored-option", "scale is ignored", usual, outputs, "the output is right for 1 / sqrt(D)")
    scales = _misread_scales(call) if {"k_scale", "v_scale"} <= call.options.keys() else ()
    for kind, claim, misread in (*scales, *misread_options(call)):
        yield Experiment(kind, claim, misread, outputs)
    if call.options.get("return_lse") and not empty_rows(call, {}).any():
        yield from misread_lse(call, outputs, _softmax_of(call).peak, head_axis=-1)
    yield from _reading_elsewhere(call, outputs, run)


def _reading_elsewhere(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    """A kernel that reads the wrong slots meets NaN, which says nothing of where. So those hold numbers here."""
    call = with_stale_slots(call)
    if not np.isfinite(outputs[0]).all():
        outputs = run(call)
        claim = "NaN in slots that no sequence holds reaches its output, which is right once they are finite"
        fix = "0 * NaN? Mask the loads, or declare the convention unused_slots = finite"
        yield Experiment("mask-sentinel", claim, call, outputs, fix)
    for words, misread in _misread_index(call):
        yield Experiment("shape", f"it {words}", misread, outputs)


def _alone(call: Call, number: int) -> Call:
    """One sequence in the same cache, with a table of its own width."""
    alone = only(call, slice(number, number + 1), slice(*call["cu_seqlens_q"][number : number + 2].tolist()))
    table = call["block_table"][number : number + 1, : alone["block_table"].shape[1]]
    return alone.with_(k_cache=call["k_cache"], v_cache=call["v_cache"], block_table=table)


def _with_no_empty_split(call: Call, run: Run) -> Iterator[tuple[str, Call]]:
    """For a NaN that no unused slot supplies: calls in which every block of keys has one that is seen."""
    is_lost = ~np.isfinite(run(with_stale_slots(call))[0]).all(axis=(1, 2))
    if not is_lost.any() or empty_rows(call, {}).any():
        return
    if "window" in call.options or call.options.get("causal"):
        yield "a mask hides some of a sequence's keys, and right with none", call.without("window", "causal")
    number = int(np.searchsorted(call["cu_seqlens_q"], is_lost.argmax(), side="right")) - 1
    yield "a sequence is in this batch, and right when it is alone in a table of its own width", _alone(call, number)


def remedies(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    yield from _reading_elsewhere(call, outputs, run)
    table, lengths, offsets = call["block_table"], call["seq_lens"], call["cu_seqlens_q"]
    if not (is_busy := np.diff(offsets) > 0).all():
        busy = call.with_(block_table=table[is_busy], seq_lens=lengths[is_busy], cu_seqlens_q=np.unique(offsets))
        yield Experiment("shape", "it is wrong beside a sequence with no queries, and right without", busy, run(busy))
    for tokens, words in ((0, "is full"), (1, "holds one token")):
        if (is_such := (lengths % call["k_cache"].shape[1] == tokens) & (lengths > 1)).any():
            shorter = call.with_(seq_lens=np.where(is_such, lengths - 1, lengths))
            claim = f"it is wrong where a last page {words}, and right with one token less"
            yield Experiment("shape", claim, shorter, run(shorter))
    if empty_rows(call, {}).any():
        filled = without_empty_rows(call)
        yield Experiment("mask-sentinel", "it is wrong where a query sees no key", filled, run(filled), "0 / 0?")
    else:
        yield from padded_denominator(call, outputs, run, _softmax_of)
    for words, other in _with_no_empty_split(call, run):
        yield Experiment("mask-sentinel", f"it is not finite when {words}", other, run(other), "an empty split?")
    if len(np.unique(used := table[live_entries(call)])) < len(used):
        own = np.arange(table.size, dtype=np.int32).reshape(table.shape)
        copied = call.with_(**{name: call[name][table.ravel()] for name in ("k_cache", "v_cache")}, block_table=own)
        yield Experiment("shape", "it is wrong where sequences share pages, and right on copies", copied, run(copied))
    if 1 < len(busy_ones := np.flatnonzero(is_busy)) <= _MOST_ALONE and not call.options.get("return_lse"):
        apart = np.concatenate([run(_alone(call, number))[0] for number in busy_ones.tolist()])
        claim = "it is wrong in a batch, and right on each of its sequences alone"
        yield Experiment("shape", claim, call, (apart,), evidence=("B",))
