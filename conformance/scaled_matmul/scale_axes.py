"""The ways of pushing scaled_matmul towards the ends of a format. Its elements have no room, so the scales move."""

from functools import partial

from goldref.conformance.scaled_matmul import families as f
from goldref.ops.case import CaseMaker
from goldref.ops.scale_axis import scaling

_case = partial(CaseMaker("scaled_matmul", f.normal, f.Sizes(M=8, N=16, K=256)), scheme=f.PLAIN_SCHEME)

SCALE_AXES = (
    scaling(_case("a_scale"), "a_scale"),
    scaling(_case("both"), "a_scale", "b_scale"),
    scaling(_case("a_scale-against-b_scale"), "a_scale", against=("b_scale",)),
)
