"""The way of pushing polar_express towards the ends of a format."""

from goldref.conformance.polar_express import families as f
from goldref.ops.case import CaseMaker
from goldref.ops.scale_axis import scaling

_case = CaseMaker("polar_express", f.normal, f.Sizes())

# The same entries have a far smaller sum of squares in a small matrix, which tells that sum from the entries.
SCALE_AXES = (scaling(_case("x"), "x"), scaling(_case("small-x", M=2, N=4), "x"))
