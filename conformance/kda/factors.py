"""The factors of kda: the delta rule's, with inputs of its own and a gate that has one more axis."""

from dataclasses import replace

from goldref.conformance.delta_rule import factors as by_head
from goldref.conformance.delta_rule import families as f
from goldref.conformance.kda import families as c
from goldref.ops.factors import Factor, Role, layout_factor, level

_INPUTS = [
    level("graded-channels", c.graded_channels, kind="mapping"),
    level("gate-spikes", c.spikes),
    level("creeping", c.by_channel(f.creeping(1e-4, 1e-3)), kind="narrow-accumulator"),
    level("repeated-keys", c.by_channel(f.repeated_keys(3)), kind="unstable"),
]
_OWN = {x.name: x for x in (Factor("inputs", Role.INPUT, _INPUTS), layout_factor("g", "beta", rank=4))}

FACTORS = replace(
    by_head.FACTORS,
    plain=c.as_kda(by_head.FACTORS.plain),
    factors=[_OWN.get(x.name, x) for x in by_head.FACTORS.factors],
    # The keys are decayed anew for each halving of a chunk.
    cost=lambda s: by_head.FACTORS.cost(s) + 16 * s.B * s.T * s.Hv * s.K,
    most=2.5e6,
)
