"""The factors of scaled_matmul."""

from goldref.conformance.scaled_matmul import families as f
from goldref.ops.case import Case
from goldref.ops.factors import Factor, Factors, Role, layout_factor, level, size_factor
from goldref.reference.block_scaling import SCHEMES

_INPUTS = [
    level("positive", f.positive, kind="narrow-accumulator"),
    level("opposed-scales", f.opposed_scales),
    level("graded-scales", f.graded("a")),
    level("largest-elements", f.largest_elements),
    level("zero-blocks", f.zero_blocks, kind="stale-memory"),
]


def _cost(s: f.Sizes) -> float:
    """In elements, of which a multiply-add is a small part."""
    return s.K * (s.M + s.N) + s.M * s.N + s.work / 32


FACTORS = Factors(
    Case("scaled_matmul", "plain", "ordinary", f.normal, f.Sizes(M=11, N=19, K=150), {"scheme": f.PLAIN_SCHEME}),
    [
        Factor("inputs", Role.INPUT, _INPUTS),
        Factor("scheme", Role.OPTION, [level(x, scheme=x) for x in SCHEMES if x != f.PLAIN_SCHEME]),
        Factor("alpha", Role.OPTION, [level("alpha", alpha=0.37)]),
        Factor("bias", Role.OPTION, [level("bias", bias=f.bias)]),
        size_factor("M"),
        size_factor("N"),
        size_factor("K", hiding=1),
        layout_factor("a", rank=2),
        layout_factor("b", rank=2),
        layout_factor("a_scale", "b_scale", "bias", rank=2),
    ],
    tiny={"N": 3, "M": 2, "K": 35},
    cost=_cost,
    cheap=2e4,
    most=4.5e5,
    least={"K": 3},
)
