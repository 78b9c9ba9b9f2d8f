"""The ways of pushing matmul towards the ends of a format."""

from goldref.conformance.matmul import families as f
from goldref.judge.case import CaseMaker
from goldref.judge.dial import scaling

_case = CaseMaker("matmul", f.normal, f.Sizes(M=16, N=16, K=32))

DIALS = (
    scaling(_case("a"), "a"),
    scaling(_case("b"), "b"),
    scaling(_case("both"), "a", "b"),
    scaling(_case("a-against-b"), "a", against=("b",)),
)
