"""The cases of moe's shared expert, DeepSeek-V3 routing and gpt-oss experts."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from goldref.conformance.invariants import WIDE, viewed
from goldref.conformance.moe import families as f
from goldref.conformance.moe import variants as v
from goldref.ops.case import Case, CaseMaker

_case = CaseMaker("moe", f.normal, f.Sizes(T=13, E=8, H=16, I=12), "option")
#: Large enough that gpt-oss clamps one gate or up in ten.
_CLAMPED = f.scaled(4)
_DEEPSEEK = v.deepseek(2, 1)


def shared_expert() -> Iterator[Case]:
    yield _case("shared", **v.shared())
    yield _case("shared-gated", **v.GATED_SHARED)
    yield _case("shared-gated-golden", golden=True, T=5, E=3, **v.GATED_SHARED)
    yield _case("shared-unnormalised", renormalize=False, **v.shared())
    yield _case.hunting("tail")("shared-wide-decode", T=1, **v.shared(257))
    yield _case.hunting("range")("shared-gate-saturated", shared_router=v.shared_router(200), **v.shared())
    yield _case.hunting("range")("shared-scale-1000", f.scaled(1000), dtypes=WIDE, **v.shared())
    yield _case.hunting("routing")("shared-ties", f.tied(2), **v.GATED_SHARED)


def deepseek_routing() -> Iterator[Case]:
    yield _case("sigmoid", scoring="sigmoid")
    yield _case("sigmoid-unnormalised", scoring="sigmoid", renormalize=False)
    yield _case("selection-bias", selection_bias=v.selection_bias())
    yield _case("groups", groups=(2, 1))
    yield _case("routed-scale", routed_scale=0.7)
    yield _case("deepseek", **_DEEPSEEK)
    yield _case("deepseek-golden", golden=True, T=5, **_DEEPSEEK)
    yield _case("deepseek-unnormalised", renormalize=False, **_DEEPSEEK)
    yield _case("deepseek-v3-router", T=4, E=256, H=8, I=4, top_k=8, **v.deepseek(8, 4))

    case = _case.hunting("routing")
    yield case("deepseek-every-kept-expert", E=12, top_k=6, **v.deepseek(4, 2))
    yield case("deepseek-one-group", **v.deepseek(1, 1))
    yield case("deepseek-ties", f.tied(3), **_DEEPSEEK | {"selection_bias": v.stepped_bias})
    yield case("deepseek-tied-groups", f.tied(1), T=5, top_k=3, scoring="sigmoid", groups=(4, 2))
    yield case("sigmoid-saturated", f.routed(4, shift=16), scoring="sigmoid")
    # A dropped group that is filled with zeros beats every kept expert.
    low = {"selection_bias": v.selection_bias(centre=-2)}
    yield _case.hunting("mask-sentinel")("deepseek-negative-preferences", **_DEEPSEEK | low)
    close = {"selection_bias": v.selection_bias(2**-12, centre=8), "scoring": "sigmoid"}
    yield _case.hunting("hidden-precision")("selection-bias-close", f.close_logits, **close)
    yield _case.hunting("epsilon")("sigmoid-small-scores", f.routed(shift=-16), scoring="sigmoid")


def gpt_oss_experts() -> Iterator[Case]:
    yield _case("gpt-oss-activation", _CLAMPED, activation="gpt-oss")
    for name, maker in v.BIASES.items():
        yield _case(f"bias-{name.removeprefix('b_')}", **{name: maker})
    yield _case("gpt-oss", _CLAMPED, **v.GPT_OSS)
    yield _case("gpt-oss-golden", _CLAMPED, golden=True, T=5, E=3, **v.GPT_OSS)
    yield _case("gpt-oss-unnormalised", renormalize=False, **v.GPT_OSS)
    for name, centre in {"below-the-limit": -9, "small": -1, "at-the-limit": 7}.items():
        yield _case(f"gpt-oss-gates-{name}", f.gates_near(centre), E=2, activation="gpt-oss")
    yield _case.hunting("range")("gpt-oss-saturated", f.saturated_gates, **v.GPT_OSS)
    yield _case.hunting("mask-sentinel")("gpt-oss-nan-survives-the-clamp", f.one_nan_token, activation="gpt-oss")
    yield _case.hunting("mask-sentinel")("gpt-oss-zero-tokens", f.some_zero_tokens, **v.GPT_OSS)
    yield _case.hunting("routing")("gpt-oss-ties", f.tied(2), **v.GPT_OSS)


def together() -> Iterator[Case]:
    variants: dict[str, dict[str, Any]] = {"shared-gated": v.GATED_SHARED, "deepseek": _DEEPSEEK, "gpt-oss": v.GPT_OSS}
    for (first, options), (second, more) in combinations(variants.items(), 2):
        yield _case(f"{first}-with-{second}", _CLAMPED, **options, **more)
    yield _case("shared-with-deepseek", **v.shared(), **_DEEPSEEK)
    for name, options in variants.items():
        yield _case.hunting("strides")(f"{name}-views", procedure=viewed("transposed", "strided", "padded"), **options)


VARIANT_GROUPS = (shared_expert, deepseek_routing, gpt_oss_experts, together)
