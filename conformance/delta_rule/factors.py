"""The factors of delta_rule."""

import math
from dataclasses import replace

from goldref.conformance.delta_rule import families as f
from goldref.conformance.delta_rule import invariants
from goldref.ops.call import Call
from goldref.ops.case import Case
from goldref.ops.draw import Draw
from goldref.ops.factors import Factor, Factors, Role, layout_factor, level, size_factor


def _unnormalised(case: Case) -> Case:
    """Unit keys would not show whether they were normalised."""

    def longer_keys(draw: Draw, s: f.Sizes) -> Call:
        call = case.family(draw, s)
        return call.with_(k=call.wide("k") * draw.uniform(*s.k[:-1], 1, low=1.5, high=3))

    return replace(case, family=longer_keys)


def _in_two_calls(case: Case) -> Case:
    return replace(case, procedure=invariants.split_at(2 * case.sizes.T // 3), repeats=2)


#: Packed sequences share one row, and are not empty.
PACKED = {"cu_seqlens": f.offsets(2, 1, 4), "needs": lambda s: s.B == 1 and s.T >= 4}
HEADS = [level("one-head", Hk=1, Hv=1), level("grouped", Hk=2, Hv=6), level("many-heads", Hk=16, Hv=32)]
#: The reference takes a step for each token, so the quick tier stops near a thousand.
TOKENS = size_factor("T", classes=(1, 4, 64, 128, 333, 1091, 2309, 2**15 + 3, 2**16 + 3), hiding=1, costly=2309)

_INPUTS = [
    level("strong-decay", f.decaying(8)),
    level("no-decay", f.decaying(0), kind="mask-sentinel"),
    level("creeping", f.creeping(1e-4, 1e-3), kind="narrow-accumulator"),
    level("repeated-keys", f.repeated_keys(3), kind="unstable"),
    level("large-values", f.scaled("v", 0.7)),
]
_STATES = [
    level("initial-state", initial_state=f.state()),
    level("packed", **PACKED),
    level("packed-states", initial_state=f.state(3), **PACKED),
    level("split", change=_in_two_calls, needs=lambda s: s.T > 1),
]


def cost(tokens: int, elements: int, state: int) -> float:
    """In elements: a step of the loop, the inputs, and the state and a chunk's matrices at every token."""
    return 250 * tokens + 4 * elements + state * (3 + tokens / 4)


def _cost(s: f.Sizes) -> float:
    return cost(s.T, math.prod(s.g) * (s.K + s.V + min(s.T, 64) // 2), s.B * s.Hv * s.K * s.V)


FACTORS = Factors(
    Case("delta_rule", "plain", "ordinary", f.normal, f.Sizes(T=21, K=10, V=14)),
    [
        Factor("inputs", Role.INPUT, _INPUTS),
        Factor("l2norm", Role.OPTION, [level("l2norm", l2norm=True, change=_unnormalised)]),
        Factor("scale", Role.OPTION, [level("scale", scale=0.7, appended=True)]),
        Factor("state", Role.STATE, _STATES),
        size_factor("B", classes=(3, 67)),
        Factor("heads", Role.SIZE, HEADS),
        TOKENS,
        size_factor("K", classes=(64, 128, 256)),
        size_factor("V", level("square-state", V=lambda s: s.K), classes=(1, 128, 333)),
        layout_factor("q", "k", rank=4),
        layout_factor("v", rank=4),
        layout_factor("g", "beta", rank=3),
    ],
    tiny={"Hk": 1, "Hv": 1, "V": 3, "K": 4, "T": 5},
    cost=_cost,
    cheap=6e4,
    most=3.5e6,
)
