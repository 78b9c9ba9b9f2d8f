"""The delta rule at the size that Qwen3-Next gives it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from goldref.conformance.delta_rule import families as f
from goldref.conformance.sampling import run_whole, some_of
from goldref.judge.trial import Trial
from goldref.ops.call import Call
from goldref.ops.case import Case, CaseMaker
from goldref.reference.heads import share_heads

_KEY_HEADS = 2


def _sampled_heads_conform(trial: Trial, call: Call) -> None:
    """Every token and the final state of a few key heads, with the value heads that read them."""
    out, state = run_whole(trial, call)
    count, mapping = call["k"].shape[2], trial.subject.conventions.get("heads", "grouped")
    key_heads = some_of(trial, count, _KEY_HEADS)
    value_heads = np.isin(share_heads(np.arange(count)[None], out.shape[2], mapping)[0], key_heads)
    sample = call.with_(
        **{name: x[:, :, key_heads if name in "qk" else value_heads] for name, x in call.arrays.items()}
    )
    if "initial_state" in call.options:
        sample = sample.with_(initial_state=call["initial_state"][:, value_heads])
    outputs = out[:, :, value_heads], state[:, value_heads]
    trial.conforms(sample, outputs, context=f"in key heads {key_heads.tolist()}")


def model_shapes() -> Iterator[Case]:
    case = CaseMaker("delta_rule", f.with_norms(3), f.Sizes(Hk=16, Hv=32, K=128, V=128))
    sampled: dict[str, Any] = {"procedure": _sampled_heads_conform, "l2norm": True, "tier": "full"}
    yield case("qwen3-next-prefill", T=4096, **sampled)
    yield case("qwen3-next-decode", B=4, T=1, initial_state=f.state(), **sampled)
