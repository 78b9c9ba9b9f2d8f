"""The cases of kda: the delta rule's, and those that only a gate for each channel has."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from goldref.conformance.delta_rule import cases as by_head
from goldref.conformance.delta_rule import families as f
from goldref.conformance.delta_rule.model_shapes import model_shapes as qwen3_next
from goldref.conformance.kda import families as c
from goldref.conformance.paths import on_paths
from goldref.ops.case import Case, CaseMaker

_case = CaseMaker("kda", c.graded_channels, f.Sizes(T=70, V=12))


def of_the_delta_rule() -> Iterator[Case]:
    for case in (c.as_kda(case) for group in by_head.GROUPS if group is not qwen3_next for case in group()):
        # An emulator takes seconds over these, and has taken them through the same loops for the delta rule.
        yield replace(case, is_shape_variant=True) if case.kind == "index-overflow" else case


def channels() -> Iterator[Case]:
    yield _case("golden-graded-channels", golden=True, T=18, Hv=4, K=6, V=5, initial_state=f.state())

    case = _case.hunting("mapping")
    yield case("graded-channels")
    # With K = V, a gate that is applied along the values fits as well.
    yield case("graded-channels-square", V=16, initial_state=f.state())
    yield case("graded-channels-grouped", B=2, T=19, Hv=6)
    yield case("graded-channels-packed", cu_seqlens=f.offsets(11, 1, 58), initial_state=f.state(3))

    case = _case.hunting("range")
    yield case("one-fast-channel", c.one_fast_channel)
    yield case("gate-spikes", c.spikes)
    yield case("gates-at-minus-5", c.at_the_bound)
    yield _case.hunting("mask-sentinel")("channels-exactly-on-or-off", c.switched_channels)


def model_shapes() -> Iterator[Case]:
    case = CaseMaker("kda", c.by_channel(f.with_norms(3)), f.Sizes(Hk=32, Hv=32, K=128, V=128))
    yield case("kimi-linear-prefill", T=2048, l2norm=True, tier="full")
    yield case("kimi-linear-decode", B=4, T=1, initial_state=f.state(), l2norm=True, tier="full")


_PATHS: dict[str, dict[str, Any]] = {
    "decode": {"B": 4, "T": 1, "V": 16, "initial_state": f.state()},
    "whole-chunks": {"T": 128, "Hk": 1, "Hv": 1, "V": 16},
    "wide-heads": {"T": 33, "Hk": 1, "Hv": 1, "K": 128, "V": 128},
}
_ON_EVERY_PATH = ("graded-channels", "one-fast-channel", "gates-at-minus-5")
GROUPS = (of_the_delta_rule, channels, model_shapes, on_paths([channels], _ON_EVERY_PATH, _PATHS))
