"""delta_rule, as the judge sees it."""

from types import MappingProxyType

import numpy as np

from goldref.conformance.delta_rule import hypotheses
from goldref.conformance.delta_rule.benchmark import BENCHMARK
from goldref.conformance.delta_rule.bit_probes import BIT_PROBES
from goldref.conformance.delta_rule.blocks import HeadsAndTokens
from goldref.conformance.delta_rule.cases import GROUPS
from goldref.conformance.delta_rule.factors import FACTORS
from goldref.conformance.delta_rule.families import Sizes
from goldref.conformance.delta_rule.scale_axes import SCALE_AXES
from goldref.kernels.shapes import delta_rule_shape
from goldref.ops.call import Call, Outputs
from goldref.ops.calling import Scale, State
from goldref.ops.op import Conventions, Op, OutputSpec, Plain
from goldref.ops.scale_axis import ScaleAxis
from goldref.ops.split import Split
from goldref.reference import delta_rule


class DeltaRule(Op):
    name = "delta_rule"
    arrays = ("q", "k", "v", "g", "beta")
    required = ("scale",)
    features = MappingProxyType({"initial_state": None, "l2norm": False, "cu_seqlens": None})
    plain_options = MappingProxyType({"scale": Plain(float), "l2norm": Plain(bool)})
    index_arrays = ("cu_seqlens",)
    float32_arrays = ("g", "beta")
    formula = delta_rule.delta_rule
    sites = delta_rule.SITES
    forms = delta_rule.FORMS
    exact_form = "recurrent"
    conventions = MappingProxyType(
        {
            "heads": ("grouped", "tiled"),
            "epsilon": delta_rule.EPSILONS,
            "state": ("KV", "VK"),
            "gate": ("log", "decay"),
        }
    )
    formula_conventions = ("heads", "epsilon")
    states = (State("initial_state", "final_state", "state_dtype"),)
    scale = Scale("scale", lambda call: call["q"].shape[-1] ** -0.5, multiplies="q")
    bit_probes = BIT_PROBES
    case_groups = GROUPS
    factors = FACTORS
    scale_axes: tuple[ScaleAxis, ...] = SCALE_AXES
    misreadings = (hypotheses.misreadings, hypotheses.misread_channels)
    remedies = (hypotheses.remedies,)
    benchmark = BENCHMARK
    lookalikes: tuple[str, ...] = ("kda",)

    def sizes_of(self, call: Call) -> Sizes:
        (batch, tokens, key_heads, key_dim), (*_, value_heads, value_dim) = call["k"].shape, call["v"].shape
        return Sizes(batch, tokens, key_heads, value_heads, key_dim, value_dim)

    def split(self, call: Call, conventions: Conventions) -> Split:
        return HeadsAndTokens(self, call, conventions)

    def outputs(self, call: Call) -> tuple[OutputSpec, ...]:
        q, k, v, g, beta = call.arrays.values()
        shape = delta_rule_shape(q, k, v, g, beta, None, call.options.get("cu_seqlens"), kda=self.is_kda(call))
        return OutputSpec("out", call["v"].shape, call.dtype), OutputSpec("final_state", shape.state, "float32")

    def validate(self, call: Call) -> None:
        q, k, v, g, beta = call.arrays.values()
        state, offsets = call.options.get("initial_state"), call.options.get("cu_seqlens")
        delta_rule_shape(q, k, v, g, beta, state, offsets, kda=self.is_kda(call))

    def is_kda(self, call: Call) -> bool:
        """A user's own call may have a gate for each channel, though no case here does."""
        return call["g"].ndim > call["beta"].ndim

    def from_kernel_call(self, call: Call, conventions: Conventions) -> Call:
        if conventions.get("gate") == "decay":
            if (call["g"] < 0).any():
                raise ValueError("g is declared to be the decay itself, yet some of it is negative")
            decay = np.maximum(call.wide("g"), np.finfo(np.float32).smallest_subnormal)
            call = call.with_(g=np.log(decay).astype(np.float32))
        return self.to_kernel(call, {**conventions, "gate": "log"})

    def to_kernel(self, call: Call, conventions: Conventions) -> Call:
        if conventions.get("state") == "VK" and "initial_state" in call.options:
            call = call.with_(initial_state=call["initial_state"].mT)
        return call.with_(g=np.exp(call.wide("g"))) if conventions.get("gate") == "decay" else call

    def from_kernel(self, outputs: Outputs, conventions: Conventions) -> Outputs:
        return (outputs[0], outputs[1].mT) if conventions.get("state") == "VK" else outputs


OP = DeltaRule()
