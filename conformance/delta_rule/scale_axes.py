"""The ways of pushing delta_rule towards the ends of a format. Long keys diverge, so k is scaled only under l2norm."""

from goldref.conformance.delta_rule import families as f
from goldref.ops.case import CaseMaker
from goldref.ops.scale_axis import scaling

_case = CaseMaker("delta_rule", f.normal, f.Sizes(T=12, Hk=1, Hv=1, K=16, V=16))

SCALE_AXES = (
    scaling(_case("v"), "v"),
    scaling(_case("q"), "q"),
    scaling(_case("v-against-q"), "v", against=("q",)),
    scaling(_case("normalised-qk", l2norm=True), "q", "k"),
    scaling(_case("g"), "g"),
)
