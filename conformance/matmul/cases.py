"""The cases of matmul, by the kind of fault that they hunt."""

from collections.abc import Iterator
from typing import Any

from goldref.conformance import edges
from goldref.conformance.invariants import (
    HALF,
    WIDE,
    after_poison,
    alone_and_together,
    exact,
    overread_cases,
    repeatable,
    scales,
    tiled,
    view_cases,
    viewed,
)
from goldref.conformance.matmul import families as f
from goldref.conformance.paths import on_one_token, on_paths
from goldref.ops.case import Case, CaseMaker

_case = CaseMaker("matmul", f.normal, f.Sizes())


def ordinary() -> Iterator[Case]:
    case = _case
    yield case("golden-normal", golden=True, M=9, N=17, K=70)
    yield case("golden-positive-long", f.positive, golden=True, M=2, N=4, K=1100)
    yield case("golden-cancelling", f.cancelling, golden=True, M=8, N=12, K=64)
    yield case("golden-graded-broadcast", f.graded_rows, golden=True, M=5, N=9, K=20, a_batch=(2, 1), b_batch=(3,))
    yield case("normal")
    yield case("normal-decode", M=1, N=256, K=256)
    for size in (16, 64, 128, 256):
        yield case(f"normal-square-{size}", M=size, N=size, K=size)
    yield case("normal-many-tiles", M=520, N=392, K=264)
    yield case("normal-square-1024", M=1024, N=1024, K=1024, tier="full")
    yield case("normal-projection", M=131, N=768, K=2048, tier="full")


def precision() -> Iterator[Case]:
    case = _case.hunting("hidden-precision")
    batches: dict[str, dict[str, Any]] = {
        "plain": {},
        "batched": {"a_batch": (2, 3), "b_batch": (2, 3)},
        "broadcast": {"a_batch": (2, 3), "b_batch": (2, 1)},
    }
    for name, batch in batches.items():
        for m in (1, 2, 4, 8, 64):
            yield case(f"ones-times-v-M{m}-{name}", f.ones_times_v, procedure=exact, M=m, N=64, K=1, **batch)
    for n in (1, 8):
        yield case(f"v-times-ones-N{n}", f.v_times_ones, procedure=exact, M=64, N=n, K=1)
    for side in "ab":
        yield case(f"identity-{side}", f.selecting(side, shuffled=False), procedure=exact, M=64, N=64, K=64)
        yield case(f"permutation-{side}", f.selecting(side, shuffled=True), procedure=exact, M=131, N=131, K=131)
        yield case(f"selection-{side}-long", f.selecting(side, shuffled=True), procedure=exact, M=32, N=32, K=2048)
        for bits in (8, 11, 16):
            family = f.selecting(side, shuffled=True, bits=bits)
            yield case(f"selection-{side}-{bits}-bits", family, procedure=exact, dtypes=("float32",))
    yield case("single-product", f.single_products, procedure=exact, K=1)
    yield case("single-product-in-tiles", f.single_products, procedure=exact, M=128, N=128, K=128)
    yield case("single-product-decode", f.single_products, procedure=exact, M=1, N=512, K=64)

    case = _case.hunting("narrow-accumulator")
    yield case("integers-long", f.integers(3, 0), procedure=exact, M=8, N=16, K=8192)
    yield case("integers-long-signed", f.integers(15), procedure=exact, M=17, N=33, K=3000)
    yield case("integers-long-decode", f.integers(2, 1), procedure=exact, M=1, N=16, K=16384)
    yield case("positive-short", f.positive, M=64, N=64, K=64)
    yield case("positive", f.positive, M=32, N=32, K=1024)
    yield case("positive-long", f.positive, M=8, N=16, K=16384)
    yield case("equal-terms", f.equal_terms, M=8, N=16, K=4096)
    yield case("one-large-term", f.one_large_term, M=8, N=16, K=4096)
    yield _case.hunting("unstable")("cancelling", f.cancelling, K=256)
    yield _case.hunting("unstable")("graded-terms", f.graded_terms, M=64, N=64, K=64)


def ranges() -> Iterator[Case]:
    case = _case.hunting("range")
    reaches = {
        "largest-a": (1, -0.6),
        "largest-b": (-0.6, 1),
        "smallest-a": (-1, 0.6),
        "smallest-b": (0.6, -1),
        "large-outputs": (0.35, 0.35),
        "small-outputs": (-0.42, -0.42),
        "moderately-large": (0.14, 0.14),
        "moderately-small": (-0.14, -0.14),
    }
    for name, reach in reaches.items():
        yield case(f"scale-{name}", f.scaled(*reach), K=16)
    yield case("scale-largest-outputs", f.scaled(0.48, 0.48), K=4, dtypes=WIDE)
    yield case("largest-single-product", f.scaled(0.5, 0.5), K=1, procedure=exact)
    # bfloat16 dot instructions flush subnormals whatever the kernel does, so only the other two dtypes are asked.
    for side in "ab":
        yield case(f"subnormal-{side}", f.subnormal_operands(side), dtypes=("float32", "float16"))
    yield case("subnormal-outputs", f.subnormal_outputs, dtypes=("float16",))
    yield case("overflowing-partial-sums", f.overflowing_partial_sums, K=16)
    yield case("outliers", f.outliers)
    yield case("graded-rows", f.graded_rows)
    yield case("powers-of-two", procedure=scales({"a": 32, "b": 0.25}, 8))
    yield _case.hunting("mask-sentinel")("nan-reaches-its-row-only", f.one_nan)


def _edge(sizes: dict[str, int], kind: str = "tail", **keywords: Any) -> Iterator[Case]:
    """In half types the output's rounding would hide a small slip, so there the sums are exact."""
    case, name = _case.hunting(kind), f"edge-{edges.label(sizes)}"
    largest = 15 if sizes.get("K", 0) < 10_000 else 3
    yield case(name, dtypes=("float32",), **keywords | sizes)
    yield case(f"{name}-integers", f.integers(largest), procedure=exact, dtypes=HALF, **keywords | sizes)


def shapes() -> Iterator[Case]:
    yield from _edge({"M": 1, "N": 1, "K": 1})
    yield from _edge({"M": 1, "N": 1, "K": 300})
    yield from _edge({"M": 256, "N": 256, "K": 512})
    for sizes in edges.staggered("M", "N", "K"):
        yield from _edge(sizes)
    for dimension in "MNK":
        for size in edges.LARGE:
            yield from _edge({dimension: size})
        for size in edges.FURTHER:
            yield from _edge({dimension: size}, tier="full")
        yield from _edge({dimension: 70_001}, "index-overflow", M=2, N=3, K=3)
    for shift in (3, 11):
        for sizes in edges.staggered("K", "M", "N", shift=shift):
            yield from _edge(sizes, tier="full")

    case = _case.hunting("mapping")
    batches = {
        "batched": ((3,), (3,)),
        "batched-twice": ((2, 3), (2, 3)),
        "batched-a-only": ((3,), ()),
        "batched-b-only": ((), (3,)),
        "broadcast-crossed": ((2, 1), (1, 3)),
        "broadcast-middle": ((2, 1, 3), (2, 2, 1)),
        "broadcast-ranks-differ": ((2, 3), (3,)),
        "batch-of-one": ((1,), (1, 1)),
    }
    for name, (a_batch, b_batch) in batches.items():
        yield case(name, a_batch=a_batch, b_batch=b_batch, M=9, N=20, K=33)
    yield case("batched-decode", a_batch=(4, 2), b_batch=(4, 1), M=1)
    yield case("batched-many", a_batch=(300,), b_batch=(300,), M=2, N=4, K=3)
    # Small as given, but gigabytes for an honest kernel that pads each matrix to a whole tile.
    many: dict[str, Any] = {"a_batch": (70_001,), "b_batch": (70_001,), "M": 1, "N": 2, "K": 2}
    yield _case.hunting("index-overflow")("batched-70001", tier="huge", **many)
    yield _case.hunting("index-overflow")(
        "over-2-to-the-31-elements", procedure=tiled("a"), repeats=514, M=4099, N=2, K=1024, dtypes=HALF, tier="huge"
    )


def memory() -> Iterator[Case]:
    yield from view_cases(_case)
    yield from overread_cases(_case, M=7, N=21, K=35)
    yield from view_cases(_case, "-square-batched", M=32, N=32, K=32, a_batch=(2,), b_batch=(2,))
    case = _case.hunting("strides")
    yield case("views-transposed-a", procedure=viewed("transposed", "guarded"))
    yield case("views-decode", procedure=viewed("strided", "transposed"), M=1)
    yield case(
        "views-broadcast", f.repeated_along_batch_and_rows, procedure=viewed("broadcast"), a_batch=(3,), b_batch=(3,)
    )
    case = _case.hunting("stale-memory")
    yield case("after-poison", procedure=after_poison("ab", M=64, N=64, K=64))
    yield case("zero-rows", f.sparse, M=140)
    case = _case.hunting("race")
    yield case("repeated-calls", procedure=repeatable, K=300)
    yield case("row-alone-and-in-batch", procedure=alone_and_together("a"), K=300)


_OWN = (ordinary, precision, ranges, shapes, memory)
_PATHS: dict[str, dict[str, Any]] = {
    "decode": {"M": 1, "N": 64, "K": 96},
    "few-rows": {"M": 4, "N": 72, "K": 64},
    "whole-tiles": {"M": 128, "N": 128, "K": 64},
    "shared-b": {"M": 9, "N": 20, "K": 33, "a_batch": (3,)},
    "batches": {"M": 8, "N": 16, "K": 16, "a_batch": (2, 3), "b_batch": (2, 3)},
}
_ON_EVERY_PATH = (
    "scale-largest-a",
    "scale-smallest-b",
    "scale-moderately-large",
    "subnormal-a",
    "subnormal-b",
    "positive",
    "graded-rows",
    "single-product",
    "views-one-at-a-time",
    "after-poison",
    "repeated-calls",
)
GROUPS = (*_OWN, on_paths(_OWN, _ON_EVERY_PATH, _PATHS), on_one_token(_OWN, "M", but=(*_ON_EVERY_PATH, "*-on-prefill")))
