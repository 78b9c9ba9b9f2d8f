"""The ways of pushing sdpa towards the ends of a format."""

import math

from goldref.conformance.sdpa import families as f
from goldref.ops.call import Call
from goldref.ops.case import CaseMaker
from goldref.ops.scale_axis import ScaleAxis, scaling

_case = CaseMaker("sdpa", f.normal, f.Sizes(Hq=1, Hkv=1, Lq=8, Lk=32))


def _shifting_scores(name: str, sign: int) -> ScaleAxis:
    def shifted(call: Call, scale: float) -> Call:
        q, k = call.wide("q"), call.wide("k")
        carrier = math.sqrt(scale / call["scale"])
        q[..., 0], k[..., 0] = carrier, sign * carrier
        return call.with_(q=q, k=k)

    return ScaleAxis(_case(name), f"scores {'+' if sign > 0 else '-'} s", shifted)


SCALE_AXES = (
    scaling(_case("qk"), "q", "k"),
    scaling(_case("v"), "v"),
    scaling(_case("flat-v", f.nearly_flat), "v"),
    scaling(_case("q-against-k"), "q", against=("k",)),
    scaling(_case("capped-q", softcap=8.0), "q"),
    _shifting_scores("scores-up", 1),
    _shifting_scores("scores-down", -1),
)
