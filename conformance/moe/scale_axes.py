"""The ways of pushing moe towards the ends of a format."""

from functools import partial

from goldref.conformance.blocks import multiplier
from goldref.conformance.moe import families as f
from goldref.ops.case import CaseMaker
from goldref.ops.scale_axis import ScaleAxis, scaling

_case = CaseMaker("moe", f.normal, f.Sizes(T=8, E=2, H=32, I=32))
_scaling = partial(scaling, multiply=multiplier("w_gate", "w_up", "w_down"))


def _shifting_logits(name: str, sign: int) -> ScaleAxis:
    meaning = f"router_logits {'+' if sign > 0 else '-'} s"
    return ScaleAxis(
        _case(name), meaning, lambda call, s: call.with_(router_logits=call.wide("router_logits") + sign * s)
    )


SCALE_AXES = (
    _scaling(_case("x"), "x"),
    _scaling(_case("x-against-weights"), "x", against=("w_gate", "w_up")),
    _scaling(_case("gate"), "w_gate", against=("w_down",)),
    _scaling(_case("up"), "w_up", against=("w_down",)),
    _scaling(_case("gate-against-up"), "w_gate", against=("w_up",)),
    # One expert with a weight of 1 makes the output as large as the down sums, and an average of many far less.
    _scaling(_case("down", top_k=1), "w_down"),
    _scaling(_case("down-averaged", f.routed(0.1), T=2, E=6, top_k=6), "w_down"),
    _shifting_logits("logits-up", 1),
    _shifting_logits("logits-down", -1),
)
