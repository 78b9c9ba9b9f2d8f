"""The ways of pushing scaled_matmul towards the ends of a format. Its elements have no room, so the scales move."""

from goldref.conformance.scaled_matmul import families as f
from goldref.ops.case import CaseMaker
from goldref.ops.scale_axis import scaling

_case = CaseMaker("scaled_matmul", f.normal, f.Sizes(M=8, N=16, K=256))

#: One scale alone would overflow an honest kernel that multiplies a sum by it before the other.
SCALE_AXES = (scaling(_case("scales", scheme=f.PLAIN_SCHEME), "a_scale", "b_scale"),)
