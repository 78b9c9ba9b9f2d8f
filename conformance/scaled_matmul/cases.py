"""The cases of scaled_matmul. Every scheme has them all, since most kernels take only one or two."""

from collections.abc import Iterator
from typing import Any

from goldref.conformance import edges
from goldref.conformance.invariants import after_poison, exact, repeatable, then_with, viewed
from goldref.conformance.scaled_matmul import families as f
from goldref.ops.case import Case, CaseMaker, Family
from goldref.reference.block_scaling import SCHEMES
from goldref.reference.formats import E2M1

_case = CaseMaker("scaled_matmul", f.normal, f.Sizes())
#: Whole and ragged blocks of 16, 32 and 128, and more rows, columns and blocks than one swizzled tile of scales has.
_EDGES = (
    {"M": 1, "N": 1, "K": 1},
    {"M": 1, "N": 257, "K": 128},
    {"M": 2, "N": 129, "K": 129},
    {"M": 17, "N": 31, "K": 15},
    {"M": 33, "N": 16, "K": 192},
    {"M": 129, "N": 5, "K": 255},
    {"M": 259, "N": 3, "K": 80},
    {"M": 1, "N": 7, "K": 2209},
    {"M": 130, "N": 131, "K": 137},
)


def _of_scheme(scheme: str) -> Iterator[Case]:
    elements, _, (m, _, _) = SCHEMES[scheme]

    def case(kind: str, name: str, family: Family | None = None, /, **keywords: Any) -> Case:
        named = name if scheme == f.PLAIN_SCHEME else f"{scheme}-{name}"
        return _case.hunting(kind)(named, family, scheme=scheme, **keywords)

    yield case("ordinary", "normal")
    yield case("ordinary", "golden-normal", golden=True, M=3, N=5, K=150)
    yield case("ordinary", "whole-tiles", M=128, N=128, K=256)
    # As many blocks each way, so that a transposed scale fits.
    yield case("mapping", "square-scales", M=3, N=384, K=384)
    yield case("ordinary", "projection", M=131, N=768, K=2048, tier="full")

    yield case("option", "alpha", alpha=0.3, procedure=then_with(alpha=-1.7))
    yield case("option", "bias", bias=f.bias)
    yield case("option", "alpha-bias-long", alpha=2.7, bias=f.bias, M=3, N=130, K=1056)
    yield case("option", "alpha-bias-decode", alpha=0.6, bias=f.bias, M=1, N=48, K=256)
    yield case("option", "bias-many-rows", bias=f.bias, M=133, N=8, K=64)
    yield case("range", "global-alpha", f.globally_scaled, alpha=f.global_alpha)

    for side in "ab":
        yield case(
            "hidden-precision", f"every-element-{side}", f.every_element(side), procedure=exact, M=16, N=16, K=16
        )
        yield case("mapping", f"graded-scales-{side}", f.graded(side), M=12, N=136, K=160)
    yield case("narrow-accumulator", "small-beside-large", f.small_beside_large, procedure=exact, K=256)
    yield case("narrow-accumulator", "positive-long", f.positive, M=4, N=16, K=4096)
    yield case("unstable", "cancelling", f.cancelling, K=256)

    yield case("range", "opposed-scales", f.opposed_scales, K=400)
    yield case("range", "small-outputs", f.small_outputs)
    yield case("range", "largest-elements", f.largest_elements, M=6, N=8, K=1024)
    yield case("range", "subnormal-elements", f.subnormal_elements)
    for side in "ab":
        yield case("range", f"least-scales-{side}", f.extreme_scales(side, least=True))
        yield case("range", f"largest-scales-{side}", f.extreme_scales(side, least=False))
    if elements not in ("int8", E2M1):
        yield case("mask-sentinel", "nan-element", f.one_nan("a"))
    if m:
        yield case("mask-sentinel", "nan-scale", f.one_nan("a_scale"))
        yield case("stale-memory", "zero-blocks", f.zero_blocks)

    for sizes in _EDGES:
        yield case("tail", f"edge-{edges.label(sizes)}", **sizes)
    for sizes in edges.staggered("M", "N", "K", shift=5):
        yield case("tail", f"small-{edges.label(sizes)}", tier="full", **sizes)

    yield case("strides", "views-transposed", procedure=viewed("transposed"), N=130, M=5)
    yield case("strides", "views-mixed", procedure=viewed("padded", "transposed", "strided", "offset"))
    yield case("stale-memory", "poison-around-inputs", procedure=viewed("guarded"), M=7, N=21, K=163)
    yield case("stale-memory", "after-poison", procedure=after_poison(("a_scale", "b_scale"), M=16, N=32, K=384))
    yield case("race", "repeated-calls", procedure=repeatable, M=5, N=8)


def in_every_scheme() -> Iterator[Case]:
    for scheme in sorted(SCHEMES, key=lambda x: x != f.PLAIN_SCHEME):
        yield from _of_scheme(scheme)
    options: dict[str, Any] = {"scheme": "nvfp4", "alpha": f.global_alpha, "bias": f.bias}
    yield _case("nvfp4-golden-alpha-bias", f.globally_scaled, golden=True, M=3, N=5, K=40, **options)
