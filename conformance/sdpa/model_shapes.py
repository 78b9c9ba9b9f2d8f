"""Attention at the size of Qwen3-30B-A3B's: 32 query heads over 4, of dimension 128."""

from collections.abc import Iterator

import numpy as np

from goldref.conformance.sampling import run_whole, some_of
from goldref.conformance.sdpa import families as f
from goldref.conformance.sdpa.invariants import visible_keys
from goldref.judge.trial import Trial
from goldref.ops.call import Call
from goldref.ops.case import Case, CaseMaker
from goldref.reference.heads import share_heads

_HEADS = 4
_ROWS = 64


def _sampled_rows_conform(trial: Trial, call: Call) -> None:
    """Some queries of some heads, against all their keys. A mask keeps what each row saw in the whole call."""
    (out,) = run_whole(trial, call)
    conventions, (_, count, queries, _) = trial.subject.conventions, out.shape
    heads, rows = some_of(trial, count, _HEADS), some_of(trial, queries, _ROWS)
    read = share_heads(np.arange(call["k"].shape[1])[None], count, conventions.get("heads", "grouped"))[0, heads]
    sample = call.without("causal").with_(
        q=call["q"][:, heads][:, :, rows],
        k=call["k"][:, read],
        v=call["v"][:, read],
        mask=visible_keys(call, conventions)[rows],
    )
    context = f"in {len(rows)} of the queries of heads {heads.tolist()}"
    trial.conforms(sample, (out[:, heads][:, :, rows],), context=context)


def model_shapes() -> Iterator[Case]:
    case = CaseMaker("sdpa", f.normal, f.Sizes(Hq=32, Hkv=4, D=128))
    yield case("qwen3-30b-prefill", procedure=_sampled_rows_conform, Lq=2048, Lk=2048, causal=True, tier="full")
    yield case("qwen3-30b-decode-32k", procedure=_sampled_rows_conform, Lq=1, Lk=32768, tier="full")
