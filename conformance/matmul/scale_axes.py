"""The ways of pushing matmul towards the ends of a format."""

from functools import partial

from goldref.conformance.blocks import multiplier
from goldref.conformance.matmul import families as f
from goldref.ops.case import CaseMaker
from goldref.ops.scale_axis import scaling

_case = CaseMaker("matmul", f.normal, f.Sizes(M=16, N=16, K=32))
_scaling = partial(scaling, multiply=multiplier("b"))

SCALE_AXES = (
    _scaling(_case("a"), "a"),
    _scaling(_case("b"), "b"),
    _scaling(_case("both"), "a", "b"),
    _scaling(_case("a-against-b"), "a", against=("b",)),
)
