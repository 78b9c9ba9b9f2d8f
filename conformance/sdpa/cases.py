"""The cases of sdpa, by the kind of fault that they hunt."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from goldref.conformance import edges
from goldref.conformance.invariants import (
    HALF,
    after_poison,
    alone_and_together,
    exact,
    overread_cases,
    repeatable,
    scales,
    then_with,
    tiled,
    view_cases,
    viewed,
)
from goldref.conformance.paths import on_one_token, on_paths
from goldref.conformance.sdpa import families as f
from goldref.conformance.sdpa import invariants, masks
from goldref.conformance.sdpa.lse_cases import with_lse
from goldref.conformance.sdpa.model_shapes import model_shapes
from goldref.conformance.sdpa.option_cases import options, options_by_path
from goldref.ops.case import Case, CaseMaker

_case = CaseMaker("sdpa", f.normal, f.Sizes())
_ONE_HEAD: dict[str, Any] = {"Hq": 1, "Hkv": 1}


def ordinary() -> Iterator[Case]:
    case = _case
    small: dict[str, Any] = {"golden": True, "Lq": 6, "Lk": 19, "D": 16}
    yield case("golden-normal", **small)
    yield case("golden-peaked-grouped-causal", f.peaked, Hq=4, causal=True, **small)
    yield case("golden-shifted", f.shifted(512), **small)
    yield case("golden-window-softcap", window=(7, 2), softcap=1.75, **small)
    yield case("golden-mask-sinks", mask=masks.additive(masks.with_empty_rows), sinks=masks.sinks(), **small)
    yield case("normal")
    yield case("normal-prefill", Lq=128, Lk=128, D=64)
    yield case("normal-decode", B=2, Hq=4, Lq=1, Lk=256, D=64)
    yield case("normal-causal", Lq=96, Lk=96, D=64, causal=True)
    yield case("peaked", f.peaked)
    yield case("normal-long-prefill", Lq=1024, Lk=1024, D=128, Hkv=1, causal=True, tier="full")
    yield case("normal-long-decode", Hq=8, Lq=1, Lk=32768, D=64, Hkv=1, tier="full")


def precision() -> Iterator[Case]:
    case = _case.hunting("hidden-precision")
    heads = {"batch1": {"B": 1, "Lq": 1}, "batch2": {"B": 2, "Lq": 8}, "grouped": {"B": 2, "Hq": 8, "Lq": 2}}
    for dim in (64, 80, 128, 256, 512):
        for name, sizes in heads.items():
            yield case(f"one-key-D{dim}-{name}", f.exacting_values, procedure=exact, Lk=1, D=dim, **sizes)
    yield case("one-key-by-window", f.exacting_values, procedure=exact, Lq=70, window=(0, 0))
    yield case("narrow-heads", f.peaked, Lq=64, Lk=8, D=4)
    yield case("flat-few-keys", f.flat, Lq=4, Lk=7, D=128, Hq=8, Hkv=8)
    yield case("two-close-large-scores", f.shifted(512), Lk=2)
    for shift in (64, 2048):
        yield case(f"common-shift-{shift}", f.shifted(shift), procedure=invariants.common_shift_does_not_matter)
    yield case("common-shift-decode", f.shifted(512), Lq=1, Lk=300, Hq=4, D=64)
    yield case("common-shift-prefill", f.shifted(512), Lq=128, Lk=128, D=128, **_ONE_HEAD)

    case = _case.hunting("narrow-accumulator")
    yield case("all-ones-long", f.all_ones, Lq=2, Lk=8192, D=8, **_ONE_HEAD)
    yield case("all-ones-long-prefill", f.all_ones, Lq=64, Lk=4096, D=4, **_ONE_HEAD)
    yield case("constant-values-long", f.constant_values, Lq=4, Lk=4096, D=16, **_ONE_HEAD)
    yield case("flat-long", f.flat, Lq=2, Lk=4099, D=16, **_ONE_HEAD)
    yield case("nearly-flat", f.nearly_flat, Lq=16, Lk=512)
    yield case("nearly-flat-very-long", f.nearly_flat, Lq=1, Lk=33_000, D=4, **_ONE_HEAD)
    yield case("all-but-flat-very-long", f.all_but_flat, Lq=1, Lk=70_001, D=2, dtypes=("float32",), **_ONE_HEAD)
    yield case("normal-long", Lq=8, Lk=8192, D=8, **_ONE_HEAD)
    yield case("attention-sink-long", f.spiked(0, 9), Lq=4, Lk=8192, D=8, **_ONE_HEAD)

    case = _case.hunting("state-carry")
    yield case("needles", f.needles, Lq=33, Lk=2100, D=16, **_ONE_HEAD)
    yield case("rising-scores", f.drifting(40), Lq=8, Lk=600, D=16)
    yield case("slowly-rising-scores", f.drifting(3), Lq=8, Lk=600, D=16)
    yield case("falling-scores", f.drifting(-200), Lq=8, Lk=600, D=16)
    yield case("key-order", f.peaked, procedure=invariants.key_order_does_not_matter, Lk=200)

    case = _case.hunting("unstable")
    yield case("late-spike", f.spiked(0.9, 120), Lq=8, Lk=600, D=16)
    yield case("early-spike", f.spiked(0, 120), Lq=8, Lk=600, D=16)
    yield case("tiny-scores-large-bias", f.tiny_scores, mask=masks.bias(mean=200))
    yield case("large-bias", mask=masks.bias(mean=1000))
    yield case("tiny-scores-wide-softcap", f.tiny_scores, softcap=50.0)
    yield case("saturated-softcap", f.shifted(4096), softcap=20.0)
    yield case("saturated-softcap-negative", f.shifted(-4096), softcap=20.0, causal=True)
    yield case("sinks-far-above", sinks=masks.sinks(8), causal=True)
    yield case("sinks-far-beyond-exp", sinks=masks.sinks(200))
    yield case("sinks-far-below", sinks=masks.sinks(-200))
    yield case("sinks-with-shifted-scores", f.shifted(200), sinks=masks.sinks(203))
    yield _case.hunting("epsilon")("one-key-low-score", f.shifted(-30), procedure=exact, Lk=1)


def ranges() -> Iterator[Case]:
    case = _case.hunting("range")
    for name, reach in {"largest": 0.87, "large": 0.2, "small": -0.2, "smallest": -0.75}.items():
        yield case(f"values-{name}", f.scaled_values(reach))
    yield case("values-subnormal", f.scaled_values(-1), dtypes=("float16",), Lk=9)
    yield case("large-flat-values", f.large_flat_values, Lq=4, Lk=512)
    yield case("large-q-small-k", f.lopsided(0.7))
    yield case("small-q-large-k", f.lopsided(-0.7))
    yield case("large-products", f.large_products)
    yield case("scores-above-65504", f.shifted(2**17), D=4)
    yield case("scores-largest", f.far_apart(1))
    yield case("outliers", f.outliers)
    yield case("powers-of-two", procedure=scales({"q": 4, "k": 0.25, "v": 16}, 16))


def masking() -> Iterator[Case]:
    case = _case.hunting("mask-sentinel")
    yield case("scores-below-minus-5e4", f.shifted(-(2**16)), D=4)
    yield case("scores-below-minus-5e4-causal", f.shifted(-(2**16)), D=4, Lq=70, causal=True)
    yield case("scores-below-minus-5e4-masked", f.shifted(-(2**16)), D=4, mask=masks.scattered())
    yield case("scores-below-minus-100", f.shifted(-128))
    yield case("scores-lowest", f.far_apart(-1))
    yield case("scores-lowest-masked", f.far_apart(-1), mask=masks.keys_between(0.5, 0.5))
    late = masks.keys_between(0.9, 1)
    for name, mask in (("", late), ("-inf", masks.additive(late)), ("-lowest", masks.additive(late, lowest=True))):
        yield case(f"first-blocks-masked{name}", Lq=8, Lk=600, D=16, mask=mask)
    yield case("last-blocks-masked", Lq=8, Lk=600, D=16, mask=masks.keys_between(0, 0.1))
    yield case("first-blocks-outside-window", Lq=8, Lk=600, D=16, window=(40, 0))
    yield case("block-sparse-mask", Lq=70, Lk=300, D=16, mask=masks.blocks)
    yield case("empty-rows", mask=masks.with_empty_rows)
    yield case("empty-rows-inf", mask=masks.additive(masks.with_empty_rows))
    yield case("empty-rows-sinks", mask=masks.with_empty_rows, sinks=masks.sinks())
    yield case("empty-rows-window", Lq=100, Lk=20, window=(3, 2))
    for keys in (3, 70):
        yield case(f"nan-query-Lk{keys}", f.one_nan_query, Lk=keys)
    hidden = invariants.hidden_keys_do_not_matter
    yield case("junk-in-future-keys", procedure=hidden, Lq=70, causal=True)
    yield case("junk-in-masked-keys", procedure=hidden, Lk=200, mask=masks.keys_between(0.4, 0.8))
    yield case("junk-in-inf-masked-keys", procedure=hidden, mask=masks.additive(masks.keys_between(0.4, 0.8)))
    yield case("junk-outside-window", procedure=hidden, Lk=200, window=(9, 3))
    unseen = partial(case, procedure=invariants.unseen_keys_do_not_matter, repeats=2)
    yield unseen("junk-unseen-one-key", Lq=1, Lk=2, window=(0, 0))
    yield unseen("junk-unseen-beyond-the-queries", Lq=8, Lk=70, causal=True)  # If it aligns at the top left.
    for name, queries in (("decode", 1), ("chunk", 8)):
        long: dict[str, Any] = {"Lq": queries, "Lk": 600, "D": 16}
        yield unseen(f"junk-unseen-{name}-window", window=(40, 0), **long)
        yield unseen(f"junk-unseen-{name}-mask", B=2, mask=masks.ragged, **long)
        yield unseen(f"junk-unseen-{name}-inf-mask", mask=masks.additive(masks.scattered("K")), **long)


def shapes() -> Iterator[Case]:
    case = _case.hunting("mapping")
    for query_heads, key_heads in ((4, 1), (4, 2), (6, 3), (14, 2), (32, 8)):
        yield case(f"heads-{query_heads}-over-{key_heads}", B=2, Hq=query_heads, Hkv=key_heads, Lq=3, Lk=20, D=16)
    yield case("heads-8-over-2-decode", B=3, Hq=8, Lq=1, causal=True)
    yield case("batch-17", B=17, Lq=3, Lk=9, D=8)
    for queries, keys in ((1, 1), (2, 130), (70, 21), (200, 65), (64, 128), (129, 300), (257, 257)):
        yield case(f"causal-Lq{queries}-Lk{keys}", Lq=queries, Lk=keys, D=16, causal=True, **_ONE_HEAD)

    case = _case.hunting("tail")
    for sizes in edges.staggered("Lq", "Lk"):
        yield case(f"edge-{edges.label(sizes)}", f.heavy_edges, D=16, **sizes)
    for tier, lengths in (("quick", edges.LARGE), ("full", edges.FURTHER)):
        for length in lengths:
            yield case(f"edge-Lk{length}", f.heavy_edges, Lq=2, Lk=length, D=8, tier=tier, **_ONE_HEAD)
    for tier, lengths in (("quick", (255, 256, 513, 1025, 4097)), ("full", edges.FURTHER)):
        for length in lengths:
            yield case(f"edge-Lq{length}", Lq=length, Lk=5, D=8, tier=tier, **_ONE_HEAD)
    for dim in (1, 2, 7, 24, 33, 65, 80, 96, 127, 128, 129, 192, 256, 257, 512):
        yield case(f"edge-D{dim}", Lq=5, Lk=20, D=dim)
    for dim, value_dim in ((32, 1), (16, 65), (192, 128), (64, 256)):
        yield case(f"edge-D{dim}-Dv{value_dim}", Lq=9, Lk=20, D=dim, Dv=value_dim)
    for sizes in edges.staggered("Lq", "Lk", "D", "Dv", shift=3):
        yield case(f"edge-causal-{edges.label(sizes)}", causal=True, tier="full", **sizes)

    case = _case.hunting("index-overflow")
    yield case("edge-Lk70001", f.heavy_edges, Lq=1, Lk=70_001, D=2, **_ONE_HEAD)
    yield case("edge-Lk70001-window", Lq=1, Lk=70_001, D=2, window=(9, 0), **_ONE_HEAD)
    yield case("edge-Lq70001", Lq=70_001, Lk=2, D=2, tier="full", **_ONE_HEAD)
    huge: dict[str, Any] = {"B": 7, "Lq": 1, "Lk": 1024, "D": 512, "Dv": 2, "dtypes": HALF, "tier": "huge"}
    yield case("over-2-to-the-31-elements", procedure=tiled("q", "k", "v"), repeats=295, **huge)


def memory() -> Iterator[Case]:
    yield from view_cases(_case, B=2, Hq=4, Lq=9, Lk=33, D=16)
    yield from overread_cases(_case, Lq=7, Lk=19, D=13)
    case = _case.hunting("strides")
    yield case("views-broadcast", f.shared_along_batch_and_heads, procedure=viewed("broadcast"), B=2)
    yield case("views-of-mask", procedure=viewed("transposed"), mask=masks.additive(masks.scattered()))
    yield case("views-of-boolean-mask", procedure=viewed("padded"), mask=masks.scattered())
    yield case("views-of-sinks", procedure=viewed("strided"), sinks=masks.sinks())
    yield case("views-decode-from-cache", procedure=viewed("guarded", "padded", "permuted"), B=2, Lq=1)
    yield _case.hunting("stale-memory")("after-poison", procedure=after_poison("qkv", Lq=64, Lk=128))
    case = _case.hunting("race")
    yield case("another-window", procedure=then_with(window=(3, 0)), window=(9, 2), Lq=48, Lk=48)
    yield case("another-mask-and-scale", procedure=then_with(mask=masks.scattered(), scale=0.3), mask=masks.scattered())
    yield case("repeated-calls", procedure=repeatable, Lk=140, D=16)
    yield case("row-alone-and-in-batch", procedure=alone_and_together("q", "k", "v"), B=3, Lq=4)


_OWN = (ordinary, precision, ranges, masking, options, options_by_path, shapes, memory, model_shapes)
_PATHS: dict[str, dict[str, Any]] = {
    "grouped-decode": {"B": 1, "Hq": 32, "Hkv": 2, "Lq": 1, "Lk": 40, "D": 16},
    "long-decode": {"B": 1, "Hq": 2, "Lq": 1, "Lk": 2100, "D": 8},
    "wide-heads": {"B": 1, "Hq": 2, "Lq": 5, "Lk": 20, "D": 256},
    "whole-tiles": {"B": 1, "Lq": 128, "Lk": 128, "D": 64, **_ONE_HEAD},
}
_ON_EVERY_PATH = (
    "peaked",
    "common-shift-64",
    "large-products",
    "scores-above-65504",
    "scores-below-minus-100",
    "values-largest",
    "values-smallest",
    "large-flat-values",
    "sinks-far-above",
    "saturated-softcap",
    "empty-rows",
    "first-blocks-masked",
    "views-one-at-a-time",
)
GROUPS = (*_OWN, on_paths(_OWN, _ON_EVERY_PATH, _PATHS), with_lse(_OWN), on_one_token(_OWN, "Lq", but=_ON_EVERY_PATH))
