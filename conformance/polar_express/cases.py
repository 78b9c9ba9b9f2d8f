"""The cases of polar_express, by the kind of fault that they hunt."""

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
    then_with,
    view_cases,
    viewed,
)
from goldref.conformance.paths import on_paths
from goldref.conformance.polar_express import families as f
from goldref.conformance.polar_express import invariants
from goldref.ops.case import Case, CaseMaker, Family
from goldref.reference.schedules import CLASSIC_MUON, NEWTON_SCHULZ, nanogpt_schedule

_case = CaseMaker("polar_express", f.normal, f.Sizes())

#: The steep schedules multiply rounding errors a hundredfold, and small faults drown in them. This one hardly does,
#: and its coefficients are exact in every dtype.
_GENTLE: dict[str, Any] = {"coefficients": f.repeating(NEWTON_SCHULZ), "steps": 3, "norm_scale": 1.0}


def ordinary() -> Iterator[Case]:
    case = _case
    yield case("golden-normal", golden=True, M=10, N=16)
    yield case("golden-tall-batched", golden=True, M=9, N=6, batch=(2,), **_GENTLE)
    yield case("golden-graded-spectrum", f.with_spectrum(4), golden=True, M=10, N=12, **_GENTLE)
    yield case("golden-norm-near-eps", f.with_norm(1e-3), golden=True, M=8, N=16, eps=1e-3)
    yield case("normal")
    yield case("normal-tall", M=96, N=32)
    yield case("normal-square", M=64, N=64)
    yield case("normal-large", M=128, N=256)
    yield case("normal-batched", batch=(2, 3), M=16, N=32)
    yield case("normal-layer", M=512, N=1024, tier="full")


def precision() -> Iterator[Case]:
    case = _case.hunting("hidden-precision")
    yield case("gentle", **_GENTLE)
    yield case("gentle-few-rows", M=3, N=256, batch=(4,), **_GENTLE | {"steps": 1})
    yield case("gentle-tiny", M=2, N=3, batch=(64,), **_GENTLE | {"steps": 1})
    yield case("gentle-converged", M=32, N=64, **_GENTLE | {"steps": 7})
    yield case("normalise-only", M=8, N=16, batch=(8,), coefficients=[(1.0, 0.0, 0.0)], norm_scale=1.0)
    cube: dict[str, Any] = {"coefficients": [(0.0, 1.0, 0.0)], "norm_scale": 1.0, "eps": 0.0}
    yield case("exact-gram", f.exact_gram, procedure=exact, M=2, N=32, batch=(8,), dtypes=HALF, **cube, steps=1)

    case = _case.hunting("narrow-accumulator")
    yield case("long-rows", f.unit_magnitudes, M=4, N=4096, **_GENTLE)
    yield case("long-norm", f.unit_magnitudes, M=64, N=512, **_GENTLE | {"steps": 1})

    case = _case.hunting("unstable")
    follows, stays = invariants.spectrum_follows_the_polynomial, invariants.spectrum_stays_in_the_interval
    yield case("rank-1", f.rank_one(), M=48, N=64)
    yield case("rank-1-gentle", f.rank_one(), **_GENTLE)
    yield case("rank-1-interval", f.rank_one(), procedure=stays, M=48, N=64)
    yield case("near-rank-1-interval", f.rank_one(0.05), procedure=stays, M=48, N=96, steps=6)
    yield case("rank-4-spectrum", f.with_spectrum(1, rank=4), procedure=follows, M=32, N=48)
    yield case("graded-spectrum", f.with_spectrum(7), M=32, N=48)
    yield case("flat-spectrum", f.with_spectrum(0), M=32, N=32, **_GENTLE)


def ranges() -> Iterator[Case]:
    case = _case.hunting("range")
    for factor in (1e-5, 1e-3, 20, 300, 8000):
        yield case(f"scale-{factor:g}", f.scaled(factor))
    for factor in (1e-15, 1e-9, 1e9, 1e16):
        yield case(f"scale-{factor:g}", f.scaled(factor), eps=1e-30, dtypes=WIDE)
    yield case("outliers", f.outliers)
    yield case("scale-invariance", procedure=scales({"x": 256}, 1), eps=0.0)
    yield case("powers-of-two-with-eps", procedure=scales({"x": 16, "eps": 16}, 1), eps=0.5)

    case = _case.hunting("epsilon")
    yield case("zero-gives-zero", f.scaled(0), procedure=exact)
    for norm in (1e-2, 1e-4):
        yield case(f"norm-{norm:g}", f.with_norm(norm), **_GENTLE)
    for norm in (1e-6, 1e-7, 1e-9):
        yield case(f"norm-{norm:g}", f.with_norm(norm), dtypes=WIDE, **_GENTLE)
    yield case("norm-equals-eps", f.with_norm(1e-2), eps=1e-2, **_GENTLE)

    case = _case.hunting("mask-sentinel")
    yield case("zero-rows-and-columns", f.some_zero_lines)
    yield case("nan-reaches-its-matrix-only", f.one_nan_matrix, batch=(3,))


def schedules() -> Iterator[Case]:
    case = _case.hunting("schedule")
    follows, stays = invariants.spectrum_follows_the_polynomial, invariants.spectrum_stays_in_the_interval
    for steps in range(1, 11):
        yield case(f"paper-{steps}-steps", steps=steps)
        yield case(f"paper-{steps}-steps-spectrum", f.with_spectrum(7), procedure=follows, steps=steps)
    for steps in (5, 6, 8):
        yield case(f"paper-{steps}-steps-interval", f.with_spectrum(7), procedure=stays, steps=steps)
    yield case("slow-10-steps", coefficients=f.repeating((1.25, -0.25, 0.0625)), steps=10, norm_scale=2.0)
    yield case("nanogpt", coefficients=lambda draw, s: list(nanogpt_schedule(s.steps)), norm_scale=1.02, eps=1e-6)
    yield case("classic-muon", coefficients=f.repeating(CLASSIC_MUON), norm_scale=1.0)
    yield case("cubic", coefficients=f.repeating((1.5, -0.5, 0.0)), M=4)

    case = _case.hunting("option")
    yield case("norm-scale", **_GENTLE | {"norm_scale": 1.5})
    yield case("eps", eps=8.0, **_GENTLE)
    yield case("norm-scale-eps", eps=32.0, **_GENTLE | {"norm_scale": 2.0})
    yield case("norm-scale-paper", norm_scale=1.5, steps=2)
    yield case("eps-paper", eps=8.0, steps=2)


def classic_muon() -> Iterator[Case]:
    """Most Muon kernels have these coefficients built in and can run no other case, so each kind of fault recurs."""

    def case(kind: str, name: str, family: Family | None = None, **keywords: Any) -> Case:
        # Two steps magnify rounding little enough for small faults to show.
        classic = {"coefficients": f.repeating(CLASSIC_MUON), "norm_scale": 1.0, "steps": 2}
        return _case.hunting(kind)(f"classic-muon-{name}", family, **classic | keywords)

    yield case("ordinary", "normal")
    yield case("hidden-precision", "1-step", steps=1)
    yield case("narrow-accumulator", "long-rows", f.unit_magnitudes, M=4, N=4096)
    for factor in (1e-5, 1e-3, 20, 8000):
        yield case("range", f"scale-{factor:g}", f.scaled(factor), steps=5)
    yield case("epsilon", "zero-gives-zero", f.scaled(0), procedure=exact)
    yield case("epsilon", "norm-1e-07", f.with_norm(1e-7), dtypes=WIDE)
    yield case("mapping", "tall", M=96, N=32)
    yield case("state-carry", "batch-of-mixed-scales", f.graded_batch, batch=(2, 3), M=8, N=16)
    yield case("tail", "edge-M33-N129", f.heavy_edges, M=33, N=129)
    yield case("strides", "views-transposed", procedure=viewed("transposed"))
    yield case("race", "repeated-calls", procedure=repeatable)


def shapes() -> Iterator[Case]:
    case = _case.hunting("mapping")
    yield case("transposed", procedure=invariants.commutes_with_transposition)
    yield case("transposed-square", procedure=invariants.commutes_with_transposition, N=24, **_GENTLE)
    yield case("batched-tall", batch=(3,), M=40, N=12, **_GENTLE)
    yield case("batch-larger-than-matrix", batch=(33,), M=5, N=4, **_GENTLE)
    yield _case.hunting("state-carry")("batch-of-mixed-scales", f.graded_batch, batch=(2, 3), M=8, N=16, **_GENTLE)

    case = _case.hunting("tail")
    yield case("edge-M1-N1", M=1, N=1, **_GENTLE)
    for sizes in (*edges.staggered("M", "N"), {"M": 129, "N": 130}, {"M": 257, "N": 65}):
        yield case(f"edge-{edges.label(sizes)}", f.heavy_edges, **_GENTLE | {"steps": 4} | sizes)
    for tier, lengths in (("quick", (255, 256, 513, 1025, 2049)), ("full", edges.FURTHER)):
        for length in lengths:
            yield case(f"edge-N{length}", f.heavy_edges, M=6, N=length, tier=tier, **_GENTLE)
    # A kernel may honestly build the M x M Gram matrix of a tall input, so tall inputs stay moderate.
    for length in (256, 513):
        yield case(f"edge-M{length}", f.heavy_edges, M=length, N=6, **_GENTLE)
    case, one_step = _case.hunting("index-overflow"), _GENTLE | {"steps": 1}
    yield case("over-65536-elements", batch=(3,), M=8, N=2900, **one_step)
    yield case("over-65536-elements-in-one-matrix", M=6, N=23_003, **one_step)
    yield case("over-65536-elements-square", M=260, N=300, **one_step)


def memory() -> Iterator[Case]:
    yield from view_cases(_case, batch=(2,), M=12, N=20, **_GENTLE)
    yield from overread_cases(_case, M=11, N=21)
    case = _case.hunting("strides")
    yield case("views-transposed-square", procedure=viewed("transposed"), N=24, **_GENTLE)
    yield case("views-tall", procedure=viewed("padded"), N=12, **_GENTLE)
    yield case("views-broadcast", f.repeated_along_batch, procedure=viewed("broadcast"), batch=(3,), **_GENTLE)
    yield _case.hunting("stale-memory")("after-poison", procedure=after_poison("x", M=64, N=64), **_GENTLE)
    case = _case.hunting("race")
    yield case("another-schedule", procedure=then_with(coefficients=f.repeating(CLASSIC_MUON)), **_GENTLE)
    yield case("repeated-calls", procedure=repeatable, **_GENTLE)
    yield case("matrix-alone-and-in-batch", procedure=alone_and_together("x"), batch=(3,))


_OWN = (ordinary, precision, ranges, schedules, classic_muon, shapes, memory)
_PATHS: dict[str, dict[str, Any]] = {
    "tall": {"M": 40, "N": 12, "batch": ()},
    "skinny": {"M": 4, "N": 128, "batch": ()},
    "batches": {"M": 8, "N": 16, "batch": (2, 3)},
    "whole-tiles": {"M": 64, "N": 64, "batch": ()},
}
_ON_EVERY_PATH = (
    "gentle",
    "norm-scale",
    "norm-equals-eps",
    "eps",
    "scale-8000",
    "scale-1e-05",
    "zero-gives-zero",
    "views-one-at-a-time",
    "another-schedule",
)
GROUPS = (*_OWN, on_paths(_OWN, _ON_EVERY_PATH, _PATHS))
