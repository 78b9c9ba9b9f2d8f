"""The Qwen3-Next layer at its real size."""

import math
from collections.abc import Iterator

import numpy as np

from goldref.conformance.delta_rule.families import offsets
from goldref.conformance.gdn_layer import families as f
from goldref.conformance.gdn_layer.checkpoints import Share
from goldref.conformance.sampling import run_whole, some_of
from goldref.judge.trial import Trial
from goldref.ops.call import Call
from goldref.ops.case import Case, CaseMaker
from goldref.ops.draw import Draw

_KEY_HEADS = 2


def _heads_kept_apart(draw: Draw, s: f.Sizes) -> Call:
    """Output channel c reads key head c mod Hk alone, so that it can be judged without computing the others."""
    call = f.trained_decay(draw, s)
    reads = np.arange(s.H)[:, None] % s.Hk == np.arange(s.Hv * s.V) // (s.Hv // s.Hk * s.V)
    return call.with_(w_out=call.wide("w_out") * reads * math.sqrt(s.Hk))


def _sampled_heads_conform(trial: Trial, call: Call) -> None:
    outputs = run_whole(trial, call)
    key_heads = some_of(trial, call["key_heads"], _KEY_HEADS)
    share = Share(call, key_heads)
    theirs = np.isin(np.arange(call["x"].shape[-1]) % call["key_heads"], key_heads)
    sample = (np.where(theirs, outputs[0], 0.0), *share.states_in(outputs))
    trial.conforms(share.call, sample, context=f"in key heads {key_heads.tolist()}")


def model_shapes() -> Iterator[Case]:
    case = CaseMaker("gdn_layer", _heads_kept_apart, f.Sizes(H=2048, Hk=16, Hv=32, K=128, V=128))
    sampled = _sampled_heads_conform
    yield case("qwen3-next-prefill", procedure=sampled, T=512, tier="full")
    yield case("qwen3-next-ragged", procedure=sampled, T=131, cu_seqlens=offsets(43, 44, 44), tier="full")
    # Four tokens are few enough to judge every head, through a dense last projection.
    yield case("qwen3-next-decode", f.trained_decay, B=4, T=1, tier="full", **f.states())
