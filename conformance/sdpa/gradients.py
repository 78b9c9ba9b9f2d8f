"""The gradients of sdpa, and their cases. Few shapes serve many cases, since JAX compiles each shape afresh."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from goldref.conformance import edges
from goldref.conformance.invariants import repeatable, viewed
from goldref.conformance.sdpa import families as f
from goldref.conformance.sdpa import masks
from goldref.conformance.sdpa.op import Sdpa
from goldref.judge.trial import Trial
from goldref.judge.verdict import UnsupportedError
from goldref.ops.call import Call
from goldref.ops.case import Case, CaseMaker
from goldref.ops.draw import Draw
from goldref.ops.gradients import Gradients
from goldref.reference.formats import Array

_case = CaseMaker("sdpa", f.normal, f.Sizes())
_ONE_HEAD: dict[str, Any] = {"Hq": 1, "Hkv": 1}


def _normal(draw: Draw, s: f.Sizes) -> Array:
    return draw.cast(draw.normal(*s.q[:-1], s.v[-1]))


def _positive(draw: Draw, s: f.Sizes) -> Array:
    """Makes d_v a long sum of one sign."""
    return draw.cast(draw.uniform(*s.q[:-1], s.v[-1], low=0.5))


def _hunting(kind: str) -> partial[Case]:
    return partial(_case.hunting(kind), d_out=_normal)


def _empty_rows_add_nothing(trial: Trial, call: Call) -> None:
    if trial.subject.conventions.get("empty_rows") == "unspecified":
        raise UnsupportedError("it leaves empty rows unspecified, and with them the gradients of k and v")
    trial.conforms(call)


def cases() -> Iterator[Case]:
    case = _hunting("ordinary")
    yield case("gradients-normal")
    yield case("gradients-peaked", f.peaked)
    yield case("gradients-causal", Lq=140, Lk=140, D=16, causal=True, **_ONE_HEAD)
    yield case("gradients-model-width", Lq=512, Lk=512, D=128, Hkv=1, causal=True, tier="full")

    # With values that nearly agree, dP and rowsum(dO * O) nearly cancel.
    yield _hunting("unstable")("gradients-nearly-flat", f.nearly_flat)
    yield _hunting("hidden-precision")("gradients-common-shift", f.shifted(64))
    yield _hunting("state-carry")("gradients-rising-scores", f.drifting(12), Lq=8, Lk=600, D=16, **_ONE_HEAD)
    long: dict[str, Any] = {"Lq": 4099, "Lk": 9, "D": 8, "d_out": _positive}
    yield _hunting("narrow-accumulator")("gradients-many-queries", **long, **_ONE_HEAD)
    yield _hunting("range")("gradients-large-values", f.scaled_values(0.2))
    yield _hunting("range")("gradients-large-q-small-k", f.lopsided(0.3))

    case = _hunting("mask-sentinel")
    yield case("gradients-scores-below-minus-100", f.shifted(-128), mask=masks.scattered())
    yield case("gradients-first-blocks-masked", Lq=8, Lk=600, D=16, mask=masks.keys_between(0.9, 1), **_ONE_HEAD)
    yield case("gradients-empty-rows", mask=masks.with_empty_rows, procedure=_empty_rows_add_nothing)

    case = _hunting("option")
    yield case("gradients-scale", scale=0.41)
    yield case("gradients-boolean-mask", mask=masks.scattered())
    yield case("gradients-additive-mask", mask=masks.additive(masks.scattered()))
    yield case("gradients-window", window=(11, 4))
    yield case("gradients-softcap", softcap=1.75)
    yield case("gradients-sinks", sinks=masks.sinks())
    every: dict[str, Any] = {"causal": True, "window": (30, 4), "softcap": 1.75, "sinks": masks.sinks()}
    yield case("gradients-every-option", B=2, Hq=6, D=16, mask=masks.bias(), **every)

    yield _hunting("mapping")("gradients-grouped-causal", B=2, Hq=6, Lq=9, Lk=20, D=16, causal=True)
    yield _hunting("strides")("gradients-views", procedure=viewed("transposed", "padded", "permuted", "strided"))
    yield _hunting("race")("gradients-repeated-calls", procedure=repeatable)

    case = _hunting("tail")
    yield case("gradients-D24-Dv65", D=24, Dv=65)
    yield case("gradients-decode", Lq=1, Lk=257, tier="full")
    for sizes in edges.staggered("Lq", "Lk"):
        if sizes["Lk"] > 1:  # With one key the gradients of q and k are zero, and rounding is all that is left.
            yield case(f"gradients-edge-{edges.label(sizes)}", D=16, tier="full", **sizes)


class SdpaGradients(Gradients, Sdpa):
    differentiated = (*Sdpa.arrays, "sinks")
    case_groups = (cases,)  # type: ignore[assignment]  # mypy holds it to the length of the op's own.


GRADIENTS = SdpaGradients()
