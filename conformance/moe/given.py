"""The cases of moe whose routing is given. The logits are still there, and choose other experts."""

from collections.abc import Iterator

import numpy as np

from goldref.conformance.invariants import each_view_alone, then_with
from goldref.conformance.moe import families as f
from goldref.conformance.moe import variants as v
from goldref.judge.trial import Trial
from goldref.ops.call import Call
from goldref.ops.case import Case, CaseMaker
from goldref.ops.draw import Draw
from goldref.reference.formats import Array


def _ids(draw: Draw, s: f.Sizes) -> Array:
    """Distinct within a token, and in no order."""
    return draw.permutation(s.T, s.E)[:, : s.top_k].astype(np.int32)


def _weights(low: float, high: float) -> v.Maker:
    return lambda draw, s: draw.uniform(s.T, s.top_k, low=low, high=high).astype(np.float32)


def _some_zeros(draw: Draw, s: f.Sizes) -> Array:
    """The second token has no others."""
    kept = draw.integers(s.T, s.top_k, low=0, high=2) * (np.arange(s.T) != 1)[:, None]
    return (kept * draw.uniform(s.T, s.top_k, low=0.1)).astype(np.float32)


def _powers_of_two(draw: Draw, s: f.Sizes) -> Array:
    return draw.powers_of_two(s.T, s.top_k, low=-3, high=0).astype(np.float32)


def _then_some_remote(trial: Trial, call: Call) -> None:
    """The first call leaves a workspace full. In the second some slots are another device's, and all of one token's."""
    trial.conforms(call)
    if trial.subject.conventions.get("remote_experts") == "minus-one":
        ids = call["topk_ids"]
        is_remote = (trial.draw.uniform(*ids.shape) < 0.4) | (np.arange(len(ids)) == 1)[:, None]
        is_remote[0, 0] = False
        trial.conforms(call.with_(topk_ids=np.where(is_remote, -1, ids)), context="with -1 for some experts")


#: Weights in no order, and with no particular sum.
ROUTING: v.Options = {"topk_ids": _ids, "topk_weights": _weights(0.05, 1)}
POWERS_OF_TWO = ROUTING | {"topk_weights": _powers_of_two}


def given_routing() -> Iterator[Case]:
    def case(kind: str, name: str, /, **keywords: object) -> Case:
        return CaseMaker("moe", f.normal, f.Sizes(T=13, H=16, I=12, top_k=3), kind)(name, **ROUTING | keywords)

    yield case("ordinary", "given-routing", procedure=_then_some_remote)
    yield case("ordinary", "given-routing-golden", golden=True, T=5, E=4)
    yield case("option", "given-routing-decode", T=1, procedure=_then_some_remote)
    yield case("option", "given-routing-top-1", top_k=1)
    yield case("option", "given-routing-scaled", routed_scale=2.5)
    yield case("option", "given-routing-with-gpt-oss", **v.GPT_OSS)
    yield case("option", "given-routing-with-shared-gated", **v.GATED_SHARED)
    yield case("range", "given-weights-above-1", topk_weights=_weights(1, 16))
    yield case("range", "given-weights-of-both-signs", topk_weights=_weights(-1, 1))
    yield case("mask-sentinel", "given-weights-of-zero", topk_weights=_some_zeros)
    yield case("routing", "given-routing-every-expert", top_k=6)
    yield case("index-overflow", "given-ids-above-255", T=40, E=300, H=4, I=4, top_k=8)
    yield case("strides", "given-routing-views", procedure=each_view_alone, E=3)
    yield case("race", "another-given-routing", procedure=then_with(topk_ids=_ids))
    yield case("race", "other-given-weights", procedure=then_with(topk_weights=_weights(0.05, 1)))
