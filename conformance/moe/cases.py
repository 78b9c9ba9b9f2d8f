"""The cases of moe, by the kind of fault that they hunt."""

from collections.abc import Iterator
from typing import Any

from goldref.conformance import edges
from goldref.conformance.invariants import (
    WIDE,
    after_poison,
    alone_and_together,
    overread_cases,
    repeatable,
    scales,
    then_with,
    view_cases,
    viewed,
)
from goldref.conformance.moe import families as f
from goldref.conformance.moe import invariants
from goldref.conformance.paths import on_one_token, on_paths
from goldref.ops.case import Case, CaseMaker

_case = CaseMaker("moe", f.normal, f.Sizes())


def ordinary() -> Iterator[Case]:
    case = _case
    small: dict[str, Any] = {"golden": True, "T": 9, "E": 5, "H": 16, "I": 20}
    yield case("golden-normal", **small)
    yield case("golden-unnormalised", renormalize=False, top_k=3, **small)
    yield case("golden-large-inputs", f.scaled(24), **small)
    yield case("golden-shifted-logits", f.routed(shift=128), **small)
    yield case("normal")
    yield case("normal-aligned", T=64, E=8, H=128, I=64)
    yield case("normal-square", T=32, E=4, H=64, I=64)
    yield case("normal-decode", T=1, E=16, H=64, I=32, top_k=4)
    yield case("normal-many-experts", T=16, E=128, H=16, I=8, top_k=8)
    yield case("normal-wide", T=256, E=16, H=512, I=384, top_k=4, tier="full")


def precision() -> Iterator[Case]:
    case = _case.hunting("hidden-precision")
    yield case("narrow-experts", T=256, E=2, H=4, I=2)
    yield case("positive", f.positive, T=64, H=64, I=64)
    yield case("close-logits", f.close_logits)
    for centre in (-6, -1, 3, 12):
        yield case(f"gates-near-{centre}".replace("--", "-minus-"), f.gates_near(centre), E=2)

    case = _case.hunting("narrow-accumulator")
    yield case("positive-long-hidden", f.positive, T=4, E=2, H=4096, I=4, top_k=1)
    yield case("positive-long-intermediate", f.positive, T=4, E=2, H=4, I=4096, top_k=1)
    yield case("positive-many-chosen", f.positive, T=8, E=64, H=16, I=4, top_k=64)
    yield _case.hunting("unstable")("cancelling-inputs", f.cancelling_inputs, H=256, E=2)


def ranges() -> Iterator[Case]:
    case = _case.hunting("range")
    for factor in (1 / 16, 8, 30):
        yield case(f"scale-{factor:g}", f.scaled(factor))
    # From here on silu(gate) * up leaves the range of float16, which may hold it if the inputs are float16.
    for factor in (1e-12, 1e-5, 1e-3, 100, 300, 1000, 1e5, 1e16):
        yield case(f"scale-{factor:g}", f.scaled(factor), dtypes=WIDE)
    yield case("large-hidden-small-output", f.scaled(1000, 1e-6), dtypes=WIDE)
    yield case("small-hidden-large-output", f.scaled(1e-4, 1e8), dtypes=WIDE)
    yield case("subnormal-outputs", f.scaled(1 / 8, 1 / 256), dtypes=("float16",))
    yield case("subnormal-hidden", f.scaled(1 / 128, 1024), dtypes=("float16",))
    yield case("overflowing-down-sums", f.overflowing_down_sums, I=96, E=2)
    yield case("saturated-gates", f.saturated_gates)
    yield case("graded-tokens", f.graded_tokens)
    yield case("outliers", f.outliers)
    yield case("powers-of-two", procedure=scales({"w_up": 4, "w_down": 8}, 32))

    case = _case.hunting("mask-sentinel")
    yield case("nan-reaches-its-token-only", f.one_nan_token)
    yield case("zero-tokens", f.some_zero_tokens)
    yield case("logits-below-minus-5e4", f.routed(shift=-60_000))
    yield _case.hunting("epsilon")("small-chosen-share", f.routed(0.1), T=4, E=512, H=8, I=4, top_k=1)


def routing() -> Iterator[Case]:
    case = _case.hunting("option")
    for top_k in (1, 3, 6):
        yield case(f"top-{top_k}", top_k=top_k)
    for top_k in (1, 2, 5):
        yield case(f"top-{top_k}-unnormalised", top_k=top_k, renormalize=False)
    yield case("unnormalised-decode", T=1, renormalize=False)

    case = _case.hunting("routing")
    for name, shift in {"up-by-200": 200, "down-by-200": -200, "down-by-8": -8, "up-by-1e4": 1e4}.items():
        yield case(f"logits-shifted-{name}", f.routed(shift=shift))
    yield case("logits-shifted-unnormalised", f.routed(shift=200), renormalize=False)
    yield case("logits-shifted-by-token", f.shifted_by_token)
    yield case("logits-spread-wide", f.routed(40))
    yield case("logits-spread-moderately", f.routed(4), top_k=4)
    yield case("ties", f.tied(3))
    yield case("ties-everywhere", f.tied(1), top_k=3)
    yield case("ties-top-1", f.tied(2), top_k=1)
    yield case("ties-unnormalised", f.tied(2), renormalize=False)
    yield case("all-to-one-expert", f.favouring(2), T=300, H=16, I=16, top_k=1)
    yield case("all-to-first-and-last", f.favouring(0, -1), T=140, H=16, I=16)
    for name, expert in {"first": 0, "middle": 3, "last": -1}.items():
        yield case(f"empty-{name}-expert", f.favouring(expert, by=-16))
    yield case("token-order", procedure=invariants.token_order_does_not_matter)
    yield case("expert-order", procedure=invariants.expert_order_does_not_matter)
    yield case("unchosen-experts", f.favouring(0, 3, by=-16), procedure=invariants.unchosen_experts_do_not_matter)


def shapes() -> Iterator[Case]:
    case = _case.hunting("tail")
    # With two experts of two chosen, each expert's group has exactly T rows.
    for sizes in edges.staggered("T", "H", "I"):
        yield case(f"edge-{edges.label(sizes)}", f.heavy_edges, E=2, **sizes)
    for tier, lengths in (("quick", (255, 256, 257, 513, 1025, 2049)), ("full", edges.FURTHER)):
        for dimension in ("T", "H", "I"):
            for length in lengths:
                sizes = {"T": 5, "H": 12, "I": 8} | {dimension: length}
                yield case(f"edge-{dimension}{length}", f.heavy_edges, E=3, tier=tier, **sizes)
    for experts, top_k in ((1, 1), (7, 7), (17, 9), (33, 3), (65, 2), (129, 2), (300, 2)):
        family = f.favouring(-1, by=2)
        yield case(f"edge-E{experts}-top-{top_k}", family, T=9, E=experts, H=8, I=8, top_k=top_k)

    case = _case.hunting("index-overflow")
    yield case("over-65536-routed-rows", T=16_500, E=5, H=2, I=2, top_k=4)
    yield case("over-65536-tokens", T=70_001, E=2, H=2, I=2, top_k=1, tier="full")


def memory() -> Iterator[Case]:
    yield from view_cases(_case, E=3)
    yield from overread_cases(_case, T=7, E=5, H=21, I=19)
    case = _case.hunting("strides")
    yield case("views-transposed-square", procedure=viewed("transposed"), E=3, I=32)
    yield case("views-broadcast", f.shared_along_tokens_and_experts, procedure=viewed("broadcast"))
    yield _case.hunting("stale-memory")("after-poison", procedure=after_poison(("x", "w_up", "w_down"), T=128))
    case = _case.hunting("race")
    yield case("another-top-k", procedure=then_with(top_k=3, renormalize=False))
    yield case("repeated-calls", procedure=repeatable, E=4, top_k=3)
    yield case("row-alone-and-in-batch", procedure=alone_and_together("x", "router_logits"))


_OWN = (ordinary, precision, ranges, routing, shapes, memory)
_PATHS: dict[str, dict[str, Any]] = {
    "decode": {"T": 1, "E": 6, "H": 32, "I": 32},
    "crowded-experts": {"T": 160, "E": 3, "H": 16, "I": 16, "top_k": 2},
    "many-experts": {"T": 6, "E": 72, "H": 8, "I": 8, "top_k": 4},
}
_ON_EVERY_PATH = (
    "close-logits",
    "ties",
    "logits-shifted-up-by-200",
    "logits-shifted-down-by-200",
    "logits-spread-wide",
    "top-2-unnormalised",
    "scale-1000",
    "scale-1e-05",
    "saturated-gates",
    "positive",
    "views-one-at-a-time",
    "repeated-calls",
)
GROUPS = (*_OWN, on_paths(_OWN, _ON_EVERY_PATH, _PATHS), on_one_token(_OWN, "T", but=_ON_EVERY_PATH))
