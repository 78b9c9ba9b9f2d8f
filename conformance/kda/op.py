"""kda, as the judge sees it: the delta rule, whose cases all have a gate for each channel."""

from dataclasses import replace
from functools import partial

from goldref.conformance.delta_rule.families import Sizes
from goldref.conformance.delta_rule.op import DeltaRule
from goldref.conformance.kda.cases import GROUPS
from goldref.conformance.kda.factors import FACTORS
from goldref.conformance.kda.families import as_kda
from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.ops.experiments import BitProbe
from goldref.reference.formats import Array


def _probing(probe: BitProbe, draw: Draw, s: Sizes, terms: Array) -> Call:
    call = probe.build(draw, s, terms)
    return call.with_(g=call["g"][..., None].repeat(s.K, axis=-1))


class Kda(DeltaRule):
    name = "kda"
    bit_probes = tuple(x._replace(build=partial(_probing, x)) for x in DeltaRule.bit_probes)
    case_groups = GROUPS  # type: ignore[assignment]  # mypy holds it to the length of the delta rule's.
    factors = FACTORS
    scale_axes = tuple(x._replace(case=as_kda(x.case)) for x in DeltaRule.scale_axes)
    benchmark = replace(
        DeltaRule.benchmark, small=as_kda(DeltaRule.benchmark.small), large=as_kda(DeltaRule.benchmark.large)
    )
    lookalikes = ("delta_rule",)

    def is_kda(self, call: Call) -> bool:
        return True


OP = Kda()
