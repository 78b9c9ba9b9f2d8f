"""The cases of delta_rule, by the kind of fault that they hunt."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from goldref.conformance import edges
from goldref.conformance.delta_rule import families as f
from goldref.conformance.delta_rule import invariants
from goldref.conformance.delta_rule.model_shapes import model_shapes
from goldref.conformance.invariants import (
    WIDE,
    after_poison,
    alone_and_together,
    exact,
    overread_cases,
    repeatable,
    scales,
    then_with,
    view_cases,
    viewed,
)
from goldref.conformance.paths import on_one_token, on_paths
from goldref.ops.case import Case, CaseMaker

_case = CaseMaker("delta_rule", f.normal, f.Sizes())
_NARROW: dict[str, Any] = {"Hk": 1, "Hv": 1, "K": 8, "V": 12}


def ordinary() -> Iterator[Case]:
    case = _case
    small: dict[str, Any] = {"golden": True, "T": 18, "K": 6, "V": 5}
    yield case("golden-normal", **small)
    yield case("golden-l2norm-grouped", f.with_norms(3), l2norm=True, Hv=4, **small)
    yield case("golden-packed-state", cu_seqlens=f.offsets(7, 1, 10), initial_state=f.state(3), **small)
    yield case("golden-repeated-keys", f.repeated_keys(2), **small)
    yield case("normal")
    yield case("normal-square", B=2, T=64, K=32, V=32)
    yield case("normal-model-width", T=80, Hk=1, Hv=1, K=128, V=128)
    yield case("normal-decode", B=3, T=1, Hv=4, K=64, V=64, initial_state=f.state())
    yield case("moderate-decay", f.decaying(1), T=70)
    yield case("normal-model-prefill", T=1024, Hk=1, K=128, V=128, l2norm=True, tier="full")


def precision() -> Iterator[Case]:
    case = _case.hunting("hidden-precision")
    for tokens in (1, 16):
        yield case(f"one-hot-writes-read-back-T{tokens}", f.one_hot_writes, procedure=exact, T=tokens)
    yield case("one-hot-writes-read-back-wide", f.one_hot_writes, procedure=exact, T=70, K=128, V=32, Hk=1, Hv=1)
    yield case("one-hot-overwrites-read-back", f.one_hot_writes, procedure=exact, T=70)
    yield case("narrow-heads", T=4, K=2, V=64, B=4)
    yield case("decay-alone", f.creeping(1, 0), T=8, initial_state=f.state())

    case = _case.hunting("narrow-accumulator")
    for tokens in (1, 70):
        untouched = invariants.state_is_untouched
        yield case(f"idle-state-T{tokens}", f.creeping(0, 0), procedure=untouched, T=tokens, initial_state=f.state())
    yield case("creeping-decay", f.creeping(1e-4, 0), T=260, initial_state=f.state(), **_NARROW)
    yield case("creeping-updates", f.creeping(1e-5, 1e-3), T=260, initial_state=f.state(), **_NARROW)
    yield case("creeping-decode", f.creeping(1e-4, 1e-4), T=1, initial_state=f.state())
    yield case("creeping-from-zero", f.creeping(2e-3, 2e-3), T=1100, **_NARROW)
    yield case("accumulating", f.accumulating, T=2100, **_NARROW)
    yield case("accumulating-very-long", f.accumulating, T=16_400, tier="full", **_NARROW)

    case = _case.hunting("unstable")
    yield case("one-repeated-key", f.repeated_keys(1), T=70)
    yield case("few-repeated-keys", f.repeated_keys(3), T=140, Hk=1, Hv=1)
    yield case("correlated-keys", f.repeated_keys(1, noise=0.5), T=140, Hk=1, Hv=1)
    yield case("beta-up-to-two", f.with_beta(1, 1.9))
    for strength in (1e3, 1e5):
        yield case(f"one-gate-of-minus-{strength:.0f}", f.one_strong_gate(strength), T=70)


def ranges() -> Iterator[Case]:
    case = _case.hunting("range")
    for strength in (8, 200):
        yield case(f"strong-decay-{strength}", f.decaying(strength), T=70)
    yield case("decay-by-head", f.decay_by_head, T=70, Hv=4)
    for name, reach in {"largest": 0.8, "large": 0.2, "small": -0.2, "smallest": -0.7}.items():
        yield case(f"values-{name}", f.scaled("v", reach))
    yield case("values-subnormal", f.scaled("v", -1), dtypes=("float16",))
    yield case("queries-largest", f.scaled("q", 0.8))
    yield case("queries-smallest", f.scaled("q", -0.7))
    # With float16 inputs the state may be rounded to float16 as an operand, so it need not exceed that range.
    yield case("state-above-65504", f.large_state, T=70, K=4, dtypes=WIDE)
    yield case("l2norm-squares-above-65504", f.with_norms(4096), l2norm=True)
    yield case("l2norm-largest", f.with_norms(2.0**55), l2norm=True, dtypes=WIDE)
    yield case("outliers", f.outliers)
    yield case("powers-of-two", procedure=scales({"v": 16}, 16))

    case = _case.hunting("mask-sentinel")
    yield case("no-decay", f.decaying(0), T=70)
    yield case("gates-exactly-on-or-off", f.switched_gates, T=70)

    case = _case.hunting("epsilon")
    for norm in (1e-2, 1e-3, 1e-4, 1e-5):
        yield case(f"l2norm-norm-{norm:g}", f.with_norms(norm), l2norm=True, T=20)
    yield case("l2norm-zero-keys", f.some_zero_keys, l2norm=True)


def _with_options(chosen: tuple[str, ...], suffix: str = "", **sizes: Any) -> Case:
    available: dict[str, dict[str, Any]] = {
        "scale": {"scale": 0.73},
        "state": {"initial_state": f.state(3 if "packed" in chosen else 0)},
        "l2norm": {"l2norm": True},
        "packed": {"cu_seqlens": f.offsets(11, 1, 25)},
        "grouped": {"Hv": 6},
    }
    merged = {key: value for name in chosen for key, value in available[name].items()}
    family = f.with_norms(3) if "l2norm" in chosen else f.normal
    return _case.hunting("option")("-".join(chosen) + suffix, family, **sizes | merged)


def options() -> Iterator[Case]:
    case = _case.hunting("option")
    names = ("scale", "state", "l2norm", "packed", "grouped")
    for count in (1, 2, len(names)):
        yield from map(_with_options, combinations(names, count))
    # Kernels have one path for a single token and another for whole chunks, and each can forget an option.
    unpacked = ("scale", "state", "l2norm", "grouped")
    for chosen in (*combinations(unpacked, 1), unpacked):
        yield _with_options(chosen, "-one-token", T=1, B=2)
        yield _with_options(chosen, "-whole-chunks", T=128, K=8, V=8)
    yield case("short-keys-without-l2norm", f.with_norms(0.6))
    yield case("long-keys-without-l2norm", f.with_norms(1.3))
    yield case("l2norm-decode", f.with_norms(3), T=1, B=2, l2norm=True, scale=0.73)


def carry() -> Iterator[Case]:
    case = _case.hunting("state-carry")
    for cuts in ((1,), (16, 32), (63, 64, 65), (128,), (5, 70, 129)):
        name = f"split-at-{'-'.join(map(str, cuts))}"
        yield case(name, f.decaying(0.01), procedure=invariants.split_at(*cuts), T=cuts[-1] + 20, Hk=1, Hv=1)
    yield case("decode-equals-prefill", procedure=invariants.decode_equals_prefill, B=2, T=9, initial_state=f.state())
    separate = invariants.packed_equals_separate
    yield case("packed-equals-separate", procedure=separate, T=131, cu_seqlens=f.offsets(43, 44, 44), **_NARROW)
    yield case(
        "packed-equals-separate-state",
        procedure=separate,
        T=200,
        cu_seqlens=f.offsets(64, 1, 135),
        initial_state=f.state(3),
        **_NARROW,
    )
    yield case("packed-one-sequence", cu_seqlens=f.offsets(1))
    yield case("packed-equal-lengths", T=64, cu_seqlens=f.offsets(32, 32))
    yield case("packed-decode", T=5, cu_seqlens=f.offsets(1, 1, 1, 1, 1), initial_state=f.state(5))
    yield case("packed-empty-sequences", cu_seqlens=f.offsets(0, 20, 0, 17, 0), initial_state=f.state(5))
    yield case("state-across-chunks", f.creeping(0.01, 0.1), B=2, T=140, initial_state=f.state(), **_NARROW)
    yield case("memory-across-chunks", f.creeping(0.002, 0.05), T=520, **_NARROW)


def shapes() -> Iterator[Case]:
    case = _case.hunting("mapping")
    for key_heads, value_heads in ((1, 4), (2, 4), (3, 6), (8, 16)):
        yield case(f"heads-{value_heads}-over-{key_heads}", B=2, T=9, Hk=key_heads, Hv=value_heads)
    yield case("square-state", V=16, initial_state=f.state())
    yield case("batch-17", B=17, T=3)

    case = _case.hunting("tail")
    for sizes in edges.staggered("T", "K", "V"):
        yield case(f"edge-{edges.label(sizes)}", Hk=1, Hv=1, **sizes)
    for tier, lengths in (("quick", (192, 255, 256, 257, 513, 1025)), ("full", edges.FURTHER)):
        for length in lengths:
            yield case(f"edge-T{length}", T=length, tier=tier, **_NARROW)
    for key_dim, value_dim in ((256, 8), (257, 3), (8, 256), (96, 192), (5, 513)):
        yield case(f"edge-K{key_dim}-V{value_dim}", T=9, Hk=1, Hv=1, K=key_dim, V=value_dim)

    case = _case.hunting("index-overflow")
    yield case("over-65536-elements", B=3, T=33, Hk=1, Hv=48, K=2, V=16)
    # Each step costs far more than its few multiply-adds, which `repeats` tells the emulators.
    late = invariants.idle_start_changes_nothing
    yield case("edge-T32840", f.starting_late, procedure=late, T=32_840, Hk=1, Hv=1, K=2, V=2, repeats=1000)
    yield case("edge-T70001", T=70_001, Hk=1, Hv=1, K=2, V=2, tier="full")


def memory() -> Iterator[Case]:
    yield from view_cases(_case, B=2, T=19, Hv=4)
    yield from overread_cases(_case, T=19, K=13, V=11)
    case = _case.hunting("strides")
    yield case("views-broadcast", f.shared_along_batch_and_heads, procedure=viewed("broadcast"), B=2)
    yield case("views-of-state", procedure=viewed("transposed"), V=16, initial_state=f.state())
    yield case("views-packed", procedure=viewed("strided"), cu_seqlens=f.offsets(11, 26), initial_state=f.state(2))
    yield _case.hunting("stale-memory")("after-poison", procedure=after_poison("qkv", T=64))
    case = _case.hunting("race")
    yield case("another-packing", procedure=then_with(cu_seqlens=f.offsets(30, 7)), cu_seqlens=f.offsets(11, 26))
    yield case("repeated-calls", procedure=repeatable, T=20)
    yield case("row-alone-and-in-batch", procedure=alone_and_together("q", "k", "v", "g", "beta"), B=3, T=20)


_OWN = (ordinary, precision, ranges, options, carry, shapes, memory, model_shapes)
_PATHS: dict[str, dict[str, Any]] = {
    "decode": {"B": 4, "T": 1, "initial_state": f.state()},
    "whole-chunks": {"B": 1, "T": 64, **_NARROW},
    "wide-heads": {"B": 1, "T": 9, "Hk": 1, "Hv": 1, "K": 128, "V": 16},
}
_ON_EVERY_PATH = (
    "moderate-decay",
    "strong-decay-8",
    "strong-decay-200",
    "creeping-decay",
    "values-largest",
    "l2norm-norm-0.001",
    "l2norm-squares-above-65504",
    "one-repeated-key",
    "views-one-at-a-time",
)
GROUPS = (
    *_OWN,
    on_paths(_OWN, _ON_EVERY_PATH, _PATHS),
    on_paths(_OWN, ("moderate-decay", "strong-decay-8"), {"long": {"T": 520, **_NARROW}}),
    on_one_token(_OWN, "T", but=_ON_EVERY_PATH, **_PATHS["decode"]),
)
