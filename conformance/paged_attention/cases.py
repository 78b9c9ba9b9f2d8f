"""The cases of paged_attention, by the kind of fault that they hunt."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from goldref.conformance.invariants import HALF, after_poison, exact, then_with, viewed
from goldref.conformance.paged_attention import invariants, lengths
from goldref.conformance.paged_attention.families import (
    E5M2,
    FP8,
    NORMAL,
    Batch,
    in_order,
    in_wide_table,
    shared,
)
from goldref.conformance.paged_attention.invariants import with_views
from goldref.conformance.paged_attention.lengths import Sizes
from goldref.conformance.paths import on_one_token
from goldref.conformance.sdpa import families as dense
from goldref.conformance.sdpa.masks import sinks
from goldref.ops.case import Case, CaseMaker

_case = CaseMaker("paged_attention", NORMAL, Sizes())
_ONE_HEAD: dict[str, Any] = {"Hq": 1, "Hkv": 1}
_MLA: dict[str, Any] = {"Hkv": 1, "D": 576, "Dv": 512}
_EDGES = Batch(dense.heavy_edges)
#: Kernels have one path for each.
_STEPS: dict[str, dict[str, Any]] = {"decode": {"Lq": 1}, "mixed": {}, "causal": {"causal": True}}


def ordinary() -> Iterator[Case]:
    case = _case
    small: dict[str, Any] = {"golden": True, "Lq": 4, "Lk": 19, "D": 16, "P": 4}
    yield case("golden-normal", **small)
    yield case("golden-shared-grouped-causal", Batch(dense.peaked, placement=shared), Hq=4, causal=True, **small)
    yield case("golden-window-softcap-sinks", window=(7, 2), softcap=1.75, sinks=sinks(), **small)
    yield case("golden-idle-lse", Batch(lengths=lengths.with_idle), B=6, return_lse=True, **small)
    yield case("golden-empty-rows-lse", Batch(lengths=lengths.with_empty_rows), causal=True, return_lse=True, **small)
    yield case("golden-fp8", **FP8, **small)
    yield case("golden-mla", golden=True, B=2, Lq=1, Lk=6, P=4, **_MLA)
    yield case("normal")
    yield case("normal-decode", B=6, Hq=4, Lq=1, Lk=256, D=64)
    yield case("normal-causal", Hq=4, Lq=40, Lk=150, D=64, causal=True)
    yield case("normal-prefill", Batch(lengths=lengths.prefills), B=3, Lq=96, Lk=96, causal=True)
    yield case("normal-uniform", Batch(lengths=lengths.uniform, placement=in_order), B=2, Lk=64)
    yield case("peaked", Batch(dense.peaked))
    qwen: dict[str, Any] = {"Hq": 32, "Hkv": 4, "D": 128, "tier": "full"}
    yield case("qwen3-30b-decode", B=16, Lq=1, Lk=8192, **qwen)
    yield case("qwen3-30b-chunked-prefill", Lq=512, Lk=4096, causal=True, **qwen)
    yield case("deepseek-v3-decode", Hq=128, Lq=1, Lk=4096, P=64, tier="full", **_MLA)


def ragged() -> Iterator[Case]:
    case = _case.hunting("mapping")
    for step, keywords in _STEPS.items():
        yield case(f"shared-pages-{step}", Batch(placement=shared), B=5, Lk=130, D=16, **keywords)
        yield case(f"lopsided-{step}", Batch(lengths=lengths.lopsided), Lk=2100, D=8, **keywords)
    for name, queries in (("decode", 2), ("mixed", 7)):
        yield case(f"idle-sequences-{name}", Batch(lengths=lengths.with_idle), B=9, Lq=queries, D=16)
    yield case("idle-sequences-causal", Batch(lengths=lengths.with_idle), B=9, Lq=40, D=16, causal=True)
    yield case("as-many-queries-as-sequences", Batch(lengths=lengths.as_many_queries_as_sequences), B=6, Lq=3)
    yield case("padded-batch", Batch(lengths=lengths.padded), B=8, D=16)
    yield case("speculative-decode", Batch(lengths=lengths.equal_queries), Lq=3, Hq=8, causal=True)
    yield case("wide-table", Batch(placement=in_wide_table), Lq=1)
    yield case("pages-in-order", Batch(placement=in_order))
    yield case("batch-37", B=37, Lk=21, D=8, P=4, **_ONE_HEAD)
    yield case("batch-261-decode", B=261, Lq=1, Lk=9, D=4, P=4, **_ONE_HEAD)
    for query_heads, key_heads in ((4, 1), (6, 3), (14, 2), (32, 8)):
        yield case(f"heads-{query_heads}-over-{key_heads}", B=2, Hq=query_heads, Hkv=key_heads, Lq=3, Lk=40, D=16)
    yield case("as-many-heads-as-slots", Hq=4, Hkv=4, P=4, D=16)
    yield case("each-sequence-is-sdpa", procedure=invariants.each_sequence_is_sdpa, repeats=3)
    yield case("each-sequence-is-sdpa-causal", procedure=invariants.each_sequence_is_sdpa, causal=True, repeats=3)
    for step, keywords in _STEPS.items():
        yield case(f"moved-pages-{step}", procedure=invariants.moving_pages_changes_no_bit, Lk=150, **keywords)
    yield case("moved-from-order", Batch(placement=in_order), procedure=invariants.moving_pages_changes_no_bit)


def edges() -> Iterator[Case]:
    case = _case.hunting("tail")
    full, single = (replace(_EDGES, lengths=lengths.last_pages(filled)) for filled in (0, 1))
    yield case("edge-mixed", _EDGES)
    for size in (1, 2, 3, 8, 16, 32, 48, 64, 96, 128, 192, 256):
        sizes: dict[str, Any] = {"B": 3, "D": 16, "P": size}
        yield case(f"P{size}-full-last-pages", full, Lq=1, Lk=4 * size, **sizes)
        yield case(f"P{size}-one-token-last-pages", single, Lq=3, Lk=3 * size + 1, **sizes)
    yield case("P256-in-one-page", _EDGES, Lk=200, P=256, D=16)
    for keys in (1, 2, 15, 511, 513, 1025, 4097):
        yield case(f"edge-Lk{keys}", _EDGES, B=2, Lq=1, Lk=keys, D=8, **_ONE_HEAD)
    for queries, keys in ((16, 16), (17, 33), (64, 128), (65, 66), (129, 300), (257, 257)):
        yield case(f"causal-Lq{queries}-Lk{keys}", B=3, Lq=queries, Lk=keys, D=8, causal=True, **_ONE_HEAD)
    # The last split, whatever its size, holds only keys that the first queries may not see.
    yield case("causal-Lq4-Lk4098", _EDGES, B=2, Lq=4, Lk=4098, D=8, causal=True, **_ONE_HEAD)
    for dim, value_dim in ((1, 0), (7, 0), (65, 0), (96, 0), (256, 0), (192, 128)):
        yield case(f"edge-D{dim}" + f"-Dv{value_dim}" * bool(value_dim), B=2, Lq=3, Lk=20, D=dim, Dv=value_dim)
    yield case("mla-decode", B=2, Hq=16, Lq=1, Lk=100, P=64, **_MLA)
    yield case("mla-causal", B=2, Hq=4, Lq=3, Lk=40, causal=True, **_MLA)

    case = _case.hunting("index-overflow")
    for pages in (2**15 + 43, 2**16 + 43):
        yield case(f"pages-{pages}", pages=pages, D=2, **_ONE_HEAD)
        yield case(f"pages-{pages}-decode", pages=pages, Lq=1, D=4, P=1, **_ONE_HEAD)
    yield case("edge-Lk70001", _EDGES, B=2, Lq=1, Lk=70_001, D=2, **_ONE_HEAD)
    yield case("edge-Lk70001-P1", _EDGES, B=1, Lq=1, Lk=70_001, D=2, P=1, **_ONE_HEAD)
    yield case("batch-1031-decode", B=1031, Lq=1, Lk=9, D=4, P=4, tier="full", **_ONE_HEAD)
    yield case("tokens-65792", Batch(lengths=lengths.uniform), B=257, Lq=256, Lk=256, D=2, tier="full", **_ONE_HEAD)
    huge: dict[str, Any] = {"Hq": 8, "Hkv": 8, "D": 128, "Dv": 8, "dtypes": HALF, "tier": "huge"}
    yield case("over-2-to-the-31-elements", pages=2**17 + 43, **huge)


def numbers() -> Iterator[Case]:
    """Those of sdpa's inputs that tell most, on each path."""
    long: dict[str, Any] = {"B": 2, "Lk": 4099, "D": 8, **_ONE_HEAD}
    middling: dict[str, Any] = {"B": 2, "Lk": 600, "D": 16}
    aims: list[tuple[str, str, Any, dict[str, Any]]] = [
        ("hidden-precision", "one-key", dense.exacting_values, {"procedure": exact, "Lk": 1, "Lq": 1, "D": 64}),
        ("hidden-precision", "common-shift", dense.shifted(512), {}),
        ("narrow-accumulator", "all-ones-long", dense.all_ones, long | {"Lk": 8192}),
        ("narrow-accumulator", "flat-long", dense.flat, long),
        ("narrow-accumulator", "constant-values-long", dense.constant_values, long),
        ("state-carry", "rising-scores", dense.drifting(40), middling),
        ("state-carry", "falling-scores", dense.drifting(-200), middling),
        ("unstable", "late-spike", dense.spiked(0.9, 120), middling),
        ("range", "values-largest", dense.scaled_values(0.87), {}),
        ("range", "values-smallest", dense.scaled_values(-0.75), {}),
        ("range", "large-flat-values", dense.large_flat_values, middling),
        ("range", "large-products", dense.large_products, {}),
        ("range", "scores-above-65504", dense.shifted(2**17), {"D": 4}),
        ("mask-sentinel", "scores-below-minus-100", dense.shifted(-128), {}),
        ("mask-sentinel", "scores-below-minus-5e4", dense.shifted(-(2**16)), {"D": 4}),
    ]
    for kind, name, values, keywords in aims:
        yield _case.hunting(kind)(f"{name}-decode", Batch(values), **keywords | {"Lq": 1})
        if "Lq" not in keywords:
            yield _case.hunting(kind)(name, Batch(values), **keywords | {"Lq": 4})
    case = _case.hunting("mask-sentinel")
    yield case("scores-below-minus-5e4-causal", Batch(dense.shifted(-(2**16))), D=4, causal=True)
    yield case("nan-query", Batch(dense.one_nan_query))
    for step, keywords in _STEPS.items():
        yield case(f"empty-rows-{step}", Batch(lengths=lengths.with_empty_rows), **keywords)
        yield case(f"empty-rows-lse-{step}", Batch(lengths=lengths.with_empty_rows), return_lse=True, **keywords)
        behind = invariants.pages_behind_the_window_do_not_matter
        yield case(f"pages-behind-window-{step}", procedure=behind, window=(40, 0), **middling, **keywords)
    yield case("empty-rows-sinks", Batch(lengths=lengths.with_empty_rows), sinks=sinks())
    yield _case.hunting("unstable")("sinks-with-shifted-scores", Batch(dense.shifted(200)), sinks=sinks(203))
    yield _case.hunting("unstable")("sinks-beyond-exp-lse", sinks=sinks(200), return_lse=True)
    yield _case.hunting("unstable")("saturated-softcap", Batch(dense.shifted(4096)), softcap=20.0)


def options() -> Iterator[Case]:
    case = _case.hunting("option")
    each: dict[str, dict[str, Any]] = {
        "scale": {"scale": 0.41},
        "window": {"window": (11, 4)},
        "softcap": {"softcap": 1.75},
        "sinks": {"sinks": sinks()},
        "lse": {"return_lse": True},
    }
    for name, option in each.items():
        yield case(name, **option)
        yield case(f"{name}-decode", Lq=1, Lk=300, D=16, **option)
    # Long keys are split among workers. A sink must outweigh many keys to show, and a window must span the splits.
    split: dict[str, dict[str, Any]] = each | {
        "sinks": {"sinks": sinks(7)},
        "window": {"window": (1500, 0)},
        "fp8": FP8,
    }
    for name, option in (split | {"sinks-lse": {"sinks": sinks(7), "return_lse": True}}).items():
        yield case(f"{name}-long-decode", B=3, Hq=4, Lq=1, Lk=2100, D=8, **option)
    yield case("window-of-fewer-keys-than-splits", B=2, Lq=1, Lk=4099, D=8, window=(4, 0), **_ONE_HEAD)
    for left in (0, 15, 16, 17, 128):
        yield case(f"window-{left}-causal", B=3, Lq=20, Lk=200, D=8, window=(left, 0), causal=True, **_ONE_HEAD)
    # It fills whole splits of the longest sequence. In the others it starts within a page, and so needs one more.
    whole: dict[str, Any] = {"B": 5, "Lq": 1, "Lk": 2048, "D": 8, "window": (511, 0), "causal": True}
    yield case("window-of-whole-splits-decode", _EDGES, **whole, **_ONE_HEAD)
    yield case("window-both-ways-many-tiles", B=2, Lq=400, Lk=500, D=4, window=(100, 350), **_ONE_HEAD)
    # The first key that a query sees is 254 to 257, so a tile of any size up to 256 is empty for only some of them.
    straddling: dict[str, Any] = {"B": 2, "Lq": 4, "Lk": 385, "D": 8, "window": (127, 0), "causal": True}
    for name in ("scale", "sinks", "lse"):
        yield case(f"window-across-a-tile-edge-{name}", Batch(lengths=lengths.uniform), **straddling, **each[name])
    yield case("scale-negative", scale=-0.2)
    everything = {name: x for option in each.values() for name, x in option.items()} | FP8
    yield case("every-option", Hq=4, causal=True, **everything)
    yield case("every-option-decode", Hq=4, Lq=1, Lk=600, D=16, **everything)

    yield case("fp8", **FP8)
    yield case("fp8-decode", Lq=1, Lk=300, **FP8)
    yield case("fp8-e5m2", Batch(fp8=E5M2), **FP8)
    yield case("fp8-scales-of-one", Batch(gain=1, v_scale=1.0), k_scale=1.0)
    yield case("fp8-mla", B=2, Hq=4, Lq=1, Lk=40, **FP8, **_MLA)
    case = _case.hunting("range")
    yield case("fp8-largest", Batch(gain=300, v_scale=97.0), k_scale=0.003)
    yield case("fp8-subnormal", Batch(gain=2**-7, v_scale=150.0), k_scale=111.0)
    yield case("fp8-flat-long", Batch(dense.flat, gain=256), B=2, Lq=1, Lk=4099, D=8, **FP8, **_ONE_HEAD)

    case = _case.hunting("state-carry")
    merged: dict[str, Any] = {"procedure": invariants.halves_merge_to_the_whole, "return_lse": True, "repeats": 2}
    yield case("merged-halves", Batch(lengths=lengths.equal_queries), B=2, Lq=3, Lk=600, D=16, **merged)
    yield case("merged-halves-decode", B=2, Hq=4, Lq=1, Lk=600, D=16, **merged)
    yield case("lse-common-shift", Batch(dense.shifted(512)), return_lse=True)
    yield case("lse-falling-scores", Batch(dense.drifting(-200)), B=2, Lq=1, Lk=600, D=16, return_lse=True)
    yield _case.hunting("mapping")("lse-as-many-heads-as-queries", Lq=1, Hq=4, return_lse=True)


def memory() -> Iterator[Case]:
    case = _case.hunting("strides")
    yield case("views-of-fused-qkv", procedure=with_views(q="sliced"))
    yield case("views-of-wider-table", procedure=with_views(block_table="padded"))
    for view in ("permuted", "sliced", "padded", "transposed", "offset"):
        yield case(f"views-{view}", procedure=with_views(q=view, k_cache=view, v_cache=view), Hq=4, D=16)
    yield case("views-of-values-alone", procedure=with_views(v_cache="sliced"))
    case = _case.hunting("stale-memory")
    yield case("poison-around-inputs", procedure=viewed("guarded"), D=13)
    yield case("after-poison", procedure=after_poison(("q", "k_cache", "v_cache"), Lq=32, Lk=600))
    yield case("after-poison-decode", procedure=after_poison(("q", "k_cache", "v_cache"), B=6, Lk=2100), Lq=1, D=8)
    case = _case.hunting("race")
    yield case("another-window", procedure=then_with(window=(3, 0)), window=(9, 2))
    yield case("another-scale", procedure=then_with(scale=0.3, k_scale=0.02, v_scale=0.5), **FP8)
    yield case("repeated-calls", procedure=invariants.follows_its_index, D=16, repeats=6)
    yield case("repeated-calls-decode", procedure=invariants.follows_its_index, Lq=1, Lk=300, D=8, repeats=6)


GROUPS = (ordinary, ragged, edges, numbers, options, memory, on_one_token([numbers, options], "Lq"))
