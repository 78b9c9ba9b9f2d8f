"""moe, as the judge sees it."""

from dataclasses import replace
from types import MappingProxyType

from goldref.conformance.moe import suspicions
from goldref.conformance.moe.benchmark import BENCHMARK
from goldref.conformance.moe.cases import GROUPS
from goldref.conformance.moe.channels import CHANNELS
from goldref.conformance.moe.dials import DIALS
from goldref.conformance.moe.ties import nearest_valid_experts
from goldref.judge.call import Call, Outputs
from goldref.judge.op import Conventions, Op, OutputSpec
from goldref.reference import moe


class Moe(Op):
    name = "moe"
    arrays = ("x", "router_logits", "w_gate", "w_up", "w_down")
    required = ("top_k",)
    features = MappingProxyType({"renormalize": True})
    formula = moe.moe
    sites = moe.SITES
    forms = moe.FORMS
    exact_form = "weight-output"
    conventions = MappingProxyType({"activated": ("gate", "up"), "weights": ("out-in", "in-out")})
    channels = CHANNELS
    case_groups = GROUPS
    dials = DIALS
    misreadings = (suspicions.misreadings,)
    remedies = (suspicions.remedies,)
    benchmark = BENCHMARK

    def outputs(self, call: Call) -> tuple[OutputSpec, ...]:
        return (OutputSpec("out", call["x"].shape, call.dtype),)

    def to_kernel(self, call: Call, conventions: Conventions) -> Call:
        if conventions.get("activated") == "up":
            call = call.with_(w_gate=call["w_up"], w_up=call["w_gate"])
        if conventions.get("weights") == "in-out":
            call = call.with_(**{name: call[name].mT for name in ("w_gate", "w_up", "w_down")})
        return call

    def interpret(self, call: Call, outputs: Outputs, conventions: Conventions) -> tuple[Call, Outputs]:
        experts = nearest_valid_experts(call, outputs[0])
        return call if experts is None else replace(call, hints={"experts": experts}), outputs


OP = Moe()
