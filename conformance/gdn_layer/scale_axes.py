"""The ways of pushing gdn_layer towards the ends of a format. The norms undo a scale, so each half has its own."""

from goldref.conformance.gdn_layer import families as f
from goldref.ops.case import CaseMaker
from goldref.ops.scale_axis import scaling

_case = CaseMaker("gdn_layer", f.normal, f.Sizes(T=6, Hk=1, Hv=2, V=16))

SCALE_AXES = (
    scaling(_case("conv"), "w_conv"),
    scaling(_case("projection"), "w_qkvz"),
    scaling(_case("x-against-weights"), "x", against=("w_qkvz", "w_ba")),
    scaling(_case("norm-against-out"), "w_norm", against=("w_out",)),
    scaling(_case("out"), "w_out"),
)
