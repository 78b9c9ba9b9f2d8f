"""The gradients of delta_rule, and their cases. Few shapes serve many cases, since JAX compiles each shape afresh."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from goldref.conformance import edges
from goldref.conformance.delta_rule import families as f
from goldref.conformance.delta_rule.op import DeltaRule
from goldref.conformance.invariants import repeatable, viewed
from goldref.ops.case import Case, CaseMaker
from goldref.ops.gradients import Gradients

_case = CaseMaker("delta_rule", f.normal, f.Sizes(T=70))
_NARROW: dict[str, Any] = {"Hk": 1, "Hv": 1, "K": 8, "V": 12}


def _hunting(kind: str) -> partial[Case]:
    return partial(_case.hunting(kind), d_out=lambda draw, s: draw.cast(draw.normal(*s.v)))


def cases() -> Iterator[Case]:
    carried: dict[str, Any] = {"initial_state": f.state(), "d_final_state": f.state()}
    case = _hunting("ordinary")
    yield case("gradients-normal")
    yield case("gradients-moderate-decay", f.decaying(1))
    yield case("gradients-model-width", T=300, Hk=1, K=128, V=128, l2norm=True, tier="full", **carried)

    case = _hunting("state-carry")
    yield case("gradients-initial-state", initial_state=f.state())
    yield case("gradients-both-states", **carried)
    yield _case.hunting("state-carry")("gradients-final-state-alone", f.decaying(0.01), **carried)
    yield case("gradients-across-chunks", f.creeping(0.002, 0.05), T=270, **_NARROW, **carried)
    packed: dict[str, Any] = {"initial_state": f.state(3), "d_final_state": f.state(3)}
    yield case("gradients-packed", cu_seqlens=f.offsets(11, 1, 58), **packed)
    yield case("gradients-packed-long", T=200, cu_seqlens=f.offsets(64, 0, 136), tier="full", **packed)
    # Only the final state has a cotangent, and each token changes that by less than a half type could register.
    creeping = f.creeping(3e-4, 3e-4)
    yield _case.hunting("narrow-accumulator")("gradients-creeping", creeping, T=270, **_NARROW, **carried)

    case = _hunting("unstable")
    yield case("gradients-repeated-keys", f.repeated_keys(3))
    yield case("gradients-correlated-keys", f.repeated_keys(1, noise=0.5))
    # The exponentials above a chunk's diagonal overflow, and masking them afterwards leaves NaN in the gradients.
    yield _hunting("range")("gradients-strong-decay", f.decaying(8))
    yield _hunting("range")("gradients-large-values", f.scaled("v", 0.2))
    yield _hunting("mask-sentinel")("gradients-gates-exactly-on-or-off", f.switched_gates)

    yield _hunting("option")("gradients-scale", scale=0.73)
    yield _hunting("option")("gradients-l2norm", f.with_norms(3), l2norm=True)
    yield _hunting("epsilon")("gradients-l2norm-norm-0.002", f.with_norms(2e-3), l2norm=True)
    yield _hunting("mapping")("gradients-grouped-square", B=2, T=19, Hv=4, V=16, **carried)
    yield _hunting("strides")("gradients-views", procedure=viewed("transposed", "padded", "permuted", "strided"))
    yield _hunting("race")("gradients-repeated-calls", procedure=repeatable, B=2, T=19, Hv=4, V=16, **carried)

    case = _hunting("tail")
    yield case("gradients-decode", T=1, tier="full", **carried)
    for sizes in edges.staggered("T", "K", "V"):
        yield case(f"gradients-edge-{edges.label(sizes)}", Hk=1, tier="full", **sizes, **carried)


class DeltaRuleGradients(Gradients, DeltaRule):
    differentiated = (*DeltaRule.arrays, "initial_state")
    lookalikes = ()
    cotangents = ("d_out", "d_final_state")
    case_groups = (cases,)  # type: ignore[assignment]  # mypy holds it to the length of the op's own.


GRADIENTS = DeltaRuleGradients()
