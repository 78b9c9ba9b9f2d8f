"""The cases of gdn_layer, by the kind of fault that they hunt."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import Any

from goldref.conformance import edges
from goldref.conformance.delta_rule.families import offsets
from goldref.conformance.gdn_layer import families as f
from goldref.conformance.gdn_layer import invariants
from goldref.conformance.gdn_layer.model_shapes import model_shapes
from goldref.conformance.gdn_layer.padding import padding
from goldref.conformance.invariants import (
    WIDE,
    after_poison,
    alone_and_together,
    overread_cases,
    repeatable,
    scales,
    view_cases,
    viewed,
)
from goldref.conformance.paths import on_one_token
from goldref.ops.case import Case, CaseMaker, Family

_case = CaseMaker("gdn_layer", f.normal, f.Sizes())
_ONE_HEAD: dict[str, Any] = {"Hk": 1, "Hv": 1}
_DECODE: dict[str, Any] = {"B": 4, "T": 1, **f.states()}
_RAGGED: dict[str, Any] = {"T": 131, "cu_seqlens": offsets(43, 44, 44)}


def _arrangements() -> Iterator[tuple[str, Family]]:
    for flat, transposed in product((False, True), repeat=2):
        yield "-flat" * flat + "-transposed" * transposed, f.stored(flat=flat, transposed=transposed)


def ordinary() -> Iterator[Case]:
    case = _case
    small: dict[str, Any] = {"golden": True, "H": 7, "K": 4, "V": 3}
    yield case("golden-normal", f.trained_decay, T=7, **small)
    yield case("golden-flat-transposed-decode", f.stored(flat=True, transposed=True), **_DECODE, **small)
    yield case("golden-packed-states", T=7, cu_seqlens=offsets(4, 1, 2), **f.states(3), **small)
    yield case("golden-nearly-shut-gate", f.nearly_shut_gate, T=3, **small)
    yield case("normal", B=2)
    yield case("normal-trained-decay", f.trained_decay, T=70)
    yield case("normal-model-width", T=20, H=64, Hk=1, Hv=2, K=128, V=128)


def serving() -> Iterator[Case]:
    """What an inference server does with the layer, in every arrangement of its weights."""
    carried: dict[str, Any] = {"procedure": invariants.then_decodes, "repeats": 1 + invariants.DECODE_STEPS}
    sharded: dict[str, Any] = {"procedure": invariants.shards_sum_to_whole, "repeats": 2, "Hk": 4, "Hv": 8}
    for suffix, family in _arrangements():
        # The quick tier has the two arrangements that differ in both ways; the options' cases pair the rest.
        tier = "quick" if suffix in ("", "-flat-transposed") else "full"
        yield _case.hunting("state-carry")(f"decode{suffix}", family, **_DECODE, **carried)
        yield _case.hunting("state-carry")(f"ragged-prefill{suffix}", family, tier=tier, **_RAGGED, **carried)
        yield _case.hunting("mapping")(f"tensor-parallel-decode{suffix}", family, **_DECODE, **sharded)
        yield _case.hunting("mapping")(f"tensor-parallel-ragged{suffix}", family, tier=tier, **_RAGGED, **sharded)


def precision() -> Iterator[Case]:
    case = _case.hunting("hidden-precision")
    exact = invariants.conv_state_is_exact
    yield case("conv-state-copies-weights", f.copied_weights, procedure=exact)
    yield case("conv-state-copies-tokens", f.copied_tokens, procedure=exact)
    yield case("conv-state-shifts-in-decode", f.copied_tokens, procedure=exact, **_DECODE)
    yield case("decay-alone", f.decay_alone(-2), T=8, **f.states())

    case = _case.hunting("narrow-accumulator")
    yield case("creeping-decay", f.decay_alone(-10), T=70, **f.states(), **_ONE_HEAD)
    yield case("creeping-decode", f.decay_alone(-10), **_DECODE)
    yield case("long-input-projection", f.one_sign, T=2, H=4096, K=2, V=2, **_ONE_HEAD)
    yield case("long-output-projection", f.one_sign, T=2, H=4, Hk=1, Hv=32, K=2, V=128)

    case = _case.hunting("unstable")
    yield case("repeated-token", f.repeated_token, T=70, **_ONE_HEAD)


def ranges() -> Iterator[Case]:
    case = _case.hunting("range")
    yield case("nearly-shut-gate", f.nearly_shut_gate)
    yield case("nearly-shut-gate-decode", f.nearly_shut_gate, **_DECODE)
    yield case("output-gate-far-open-and-shut", f.aimed({"z": 100}))
    yield case("softplus-of-100", f.aimed(means={"a": 100}, a_log=-8))
    yield case("decay-rate-above-65504", f.aimed({"a": 0.25}, a_log=11.5, dt_bias=-11))
    yield case("strong-decay", f.aimed(a_log=3), T=40)
    yield case("squares-above-65504", f.aimed(dict.fromkeys("qkv", 2048)))
    yield case("activations-largest", f.aimed(dict.fromkeys("qkv", 2.0**50)), dtypes=WIDE)
    yield case("large-x-small-weights", f.lopsided(0.5))
    yield case("small-x-large-weights", f.lopsided(-0.7))
    yield case("output-largest", f.scaled_output(0.7))
    yield case("output-subnormal", f.scaled_output(-1), dtypes=("float16",))
    yield case("powers-of-two", procedure=scales({"x": 4, "w_qkvz": 0.25, "w_ba": 0.25}, 1))

    case = _case.hunting("mask-sentinel")
    yield case("no-decay", f.aimed(dt_bias=-200))
    yield case("beta-exactly-0-or-1", f.aimed({"b": 200}), **f.states())
    yield case("zeroed-padding", f.padded_with_zeros, T=20)

    case = _case.hunting("epsilon")
    for power in (5, 9):
        yield case(f"values-of-2-to-the-minus-{power}", f.aimed({"v": 2.0**-power}))
    yield case("keys-of-2-to-the-minus-10", f.aimed(dict.fromkeys("qk", 2.0**-10)), **f.states())


def options() -> Iterator[Case]:
    case = _case.hunting("option")
    names = ("eps", "conv_state", "recurrent_state", "packed", "flat", "transposed")
    for count, tier in ((1, "quick"), (2, "quick"), (3, "full"), (len(names), "quick")):
        for chosen in combinations(names, count):
            available = {"eps": 0.01, "packed": offsets(4, 1, 6), **f.states(3 if "packed" in chosen else 0)}
            given = {name.replace("packed", "cu_seqlens"): x for name, x in available.items() if name in chosen}
            family = f.stored(flat="flat" in chosen, transposed="transposed" in chosen)
            yield case("-".join(chosen).replace("_", "-"), family, tier=tier, **given)


def carry() -> Iterator[Case]:
    case = _case.hunting("state-carry")
    for cuts in ((1, 3, 6), (64, 66)):
        name = f"split-at-{'-'.join(map(str, cuts))}"
        yield case(name, procedure=invariants.split_at(*cuts), repeats=2, T=cuts[-1] + 5, **_ONE_HEAD)
    separate = invariants.packed_equals_separate
    yield case("packed-equals-separate", procedure=separate, repeats=2, cu_seqlens=offsets(5, 2, 4), **f.states(3))
    yield case("packed-shorter-than-the-conv", T=7, cu_seqlens=offsets(2, 1, 3, 1))
    yield case("packed-decode", T=4, cu_seqlens=offsets(1, 1, 1, 1), **f.states(4))
    yield case("packed-empty-sequences", cu_seqlens=offsets(0, 6, 0, 5, 0), **f.states(5))


def shapes() -> Iterator[Case]:
    case = _case.hunting("mapping")
    for key_heads, value_heads in ((1, 3), (3, 3), (3, 6)):
        yield case(f"heads-{value_heads}-over-{key_heads}", B=2, T=5, Hk=key_heads, Hv=value_heads)
    yield case("square-state", T=5, V=8, **f.states())
    yield case("square-weights-transposed", f.stored(transposed=True), T=5, H=24)

    case = _case.hunting("tail")
    for index, sizes in enumerate(edges.staggered("T", "H", "K", "V", shift=5)):
        yield case(f"edge-{edges.label(sizes)}", tier="full" if index % 2 else "quick", **sizes, **_ONE_HEAD)
    for width in (2, 3, 5):
        yield case(f"edge-W{width}", B=2, T=3, W=width, **f.states())
        yield case(f"edge-W{width}-decode", W=width, **_DECODE)
    for length in edges.LARGE:
        yield case(f"edge-T{length}", T=length, tier="quick" if length == 257 else "full", **_ONE_HEAD)

    case = _case.hunting("index-overflow")
    yield case("over-65536-projections", B=9, T=1, H=2, Hk=1, Hv=29, K=2, V=128)
    yield case("edge-T70001", T=70_001, H=2, K=2, V=2, tier="full", **_ONE_HEAD)


def memory() -> Iterator[Case]:
    yield from view_cases(_case, B=2, T=5)
    yield from overread_cases(_case, H=21, Hk=1, Hv=3, K=7, V=5)
    case = _case.hunting("strides")
    yield case("views-broadcast", f.shared_along_batch_and_heads, procedure=viewed("broadcast"), B=2, T=5)
    yield case("views-of-states", procedure=viewed("transposed"), **_DECODE)
    yield case("views-packed", procedure=viewed("strided"), cu_seqlens=offsets(4, 7), **f.states(2))
    # qkv, z, b and a are then slices of the fused outputs, with longer rows than their own and at odd offsets.
    yield case("views-of-fused-output", f.stored(flat=True), B=2, T=3, Hk=1, Hv=3, K=5, V=7)
    yield case("views-of-fused-output-decode", f.stored(flat=True), Hk=1, Hv=3, K=5, V=7, **_DECODE)
    yield _case.hunting("stale-memory")("after-poison", procedure=after_poison("x", T=32), repeats=4)
    case = _case.hunting("race")
    yield case("repeated-calls", procedure=repeatable, repeats=13, T=5)
    yield case("row-alone-and-in-batch", procedure=alone_and_together("x"), B=3, T=5)


_OWN = (ordinary, serving, precision, ranges, options, carry, shapes, memory, padding, model_shapes)
GROUPS = (*_OWN, on_one_token([ranges], "T", but=("nearly-shut-gate", "zeroed-padding"), **_DECODE))
