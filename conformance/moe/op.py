"""moe, as the judge sees it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from goldref.conformance.blocks import GGUF_TYPES
from goldref.conformance.moe import hypotheses, scaling, storage
from goldref.conformance.moe.benchmark import BENCHMARK
from goldref.conformance.moe.bit_probes import BIT_PROBES
from goldref.conformance.moe.blocks import Tokens
from goldref.conformance.moe.cases import GROUPS
from goldref.conformance.moe.factors import FACTORS
from goldref.conformance.moe.families import Sizes
from goldref.conformance.moe.following import nearest_routed_x
from goldref.conformance.moe.gate_cases import gelu_gates
from goldref.conformance.moe.given import given_routing
from goldref.conformance.moe.model_shapes import real_shapes
from goldref.conformance.moe.quantised import quantised
from goldref.conformance.moe.scale_axes import SCALE_AXES
from goldref.conformance.moe.scaled_cases import scaled_experts
from goldref.conformance.moe.stand_ins import STAND_INS, from_stand_ins, with_stand_ins
from goldref.conformance.moe.ties import nearest_valid_experts
from goldref.conformance.moe.variant_cases import VARIANT_GROUPS
from goldref.kernels.shapes import moe_shape
from goldref.ops.call import Call, Outputs
from goldref.ops.op import Conventions, Op, OutputSpec, Plain
from goldref.ops.split import Split
from goldref.reference import moe
from goldref.reference.formats import NARROW_FLOATS
from goldref.reference.precision import Precision, Site

_EXTENSIONS = {
    "quantization": None,
    **dict.fromkeys(("shared_gate", "shared_up", "shared_down", "shared_router")),
    **{"scoring": "softmax", "selection_bias": None, "groups": None, "routed_scale": 1.0},
    **{"activation": "swiglu", "b_gate": None, "b_up": None, "b_down": None},
    "gate_function": "silu",
    **dict.fromkeys(("topk_ids", "topk_weights", "scheme", *scaling.keywords_of("nvfp4"))),
}


class Moe(Op):
    name = "moe"
    arrays = ("x", "router_logits", "w_gate", "w_up", "w_down")
    required = ("top_k",)
    features = MappingProxyType({"renormalize": True, **_EXTENSIONS})
    extensions = tuple(_EXTENSIONS)
    stand_ins = STAND_INS
    informative = ("scheme", *scaling.CALIBRATED)
    selective = (*scaling.SCALES, *scaling.GLOBAL_SCALES)
    plain_options = MappingProxyType(
        {
            "top_k": Plain(int),
            "renormalize": Plain(bool),
            "quantization": Plain(str, 1),
            "scoring": Plain(str, choices=("softmax", "sigmoid")),
            "groups": Plain(int, 1),
            "routed_scale": Plain(float),
            "activation": Plain(str, choices=("swiglu", "gpt-oss")),
            "scheme": Plain(str, choices=scaling.MOE_SCHEMES.every),
            "gate_function": Plain(str, choices=moe.GATE_FUNCTIONS),
        }
    )
    open_options = MappingProxyType({"quantization": GGUF_TYPES, "scheme": scaling.MOE_SCHEMES})
    index_arrays = ("topk_ids",)
    float32_arrays = ("router_logits",)
    formula = moe.moe
    sites = (*moe.SITES, moe.QUANTISED)
    forms = moe.FORMS
    exact_form = "weight-output"
    conventions = storage.CONVENTIONS
    joint_conventions = ("packing", "as_bytes", "scale_layout", "global_scales")
    bit_probes = BIT_PROBES
    case_groups = (*GROUPS, *VARIANT_GROUPS, gelu_gates, quantised, real_shapes, given_routing, scaled_experts)
    factors = FACTORS
    scale_axes = SCALE_AXES
    misreadings = (hypotheses.misreadings, hypotheses.misread_routing, hypotheses.misread_scaling)
    remedies = (hypotheses.remedies,)
    benchmark = BENCHMARK

    def sizes_of(self, call: Call) -> Sizes:
        (tokens, hidden), (experts, intermediate, _) = call["x"].shape, call["w_up"].shape
        return Sizes(tokens, experts, hidden, intermediate, call["top_k"])

    def elements(self, sizes: Sizes) -> int:
        return 3 * math.prod(sizes.up) + sizes.T * sizes.H

    def validate(self, call: Call) -> None:
        x, logits, w_gate, w_up, w_down = call.arrays.values()
        experts = moe_shape(x, logits, w_gate, w_up, w_down, call["top_k"], call.options.get("quantization")).experts
        count, kept = groups = call.options.get("groups", (1, 1))
        if experts % count or kept > count or kept * experts // count < call["top_k"]:
            raise ValueError(f"groups = {groups} must split the {experts} experts evenly, and keep top_k or more")
        if call.options.get("activation") == "gpt-oss" and call.options.get("gate_function", "silu") != "silu":
            raise ValueError('activation = "gpt-oss" has a gate of its own; leave out gate_function')
        if "topk_ids" in call.options and not -1 <= call["topk_ids"].min() <= call["topk_ids"].max() < experts:
            raise ValueError(f"topk_ids must be from 0 to {experts - 1}, or -1 for no expert")
        self.outputs(call)

    def dtypes_of(self, name: str, call: Call) -> tuple[str, ...]:
        if name in (*scaling.WEIGHTS, *scaling.SCALES) and "quantization" not in call.options:
            return (*super().dtypes_of(name, call), *NARROW_FLOATS, "uint8")
        return super().dtypes_of(name, call) + ("uint8",) * ("quantization" in call.options)

    def split(self, call: Call, conventions: Conventions) -> Split:
        return Tokens(self, call, conventions)

    def outputs(self, call: Call) -> tuple[OutputSpec, ...]:
        scaling.require_scales(call)
        shapes = [call[name].shape for name in ("topk_ids", "topk_weights") if name in call.options]
        if shapes not in ([], 2 * [wanted := (len(call["x"]), call["top_k"])]):
            raise ValueError(f"topk_ids and topk_weights must both be given, of shape [T, top_k] = {wanted}")
        return (OutputSpec("out", call["x"].shape, call.dtype),)

    def from_kernel_call(self, call: Call, conventions: Conventions) -> Call:
        return storage.from_kernel_call(call, conventions)

    def to_kernel(self, call: Call, conventions: Conventions) -> Call:
        return storage.to_kernel(call, conventions)

    def with_stand_ins(self, call: Call, names: Collection[str], conventions: Conventions) -> Call:
        return with_stand_ins(call, names, conventions)

    def from_stand_ins(self, arguments: dict[str, Any], conventions: Conventions) -> dict[str, Any]:
        return from_stand_ins(arguments, conventions)

    def features_for(self, options: Mapping[str, Any]) -> Collection[str]:
        return [*options, *scaling.keywords_of(options["scheme"])] if "scheme" in options else options

    def sites_of(self, call: Call) -> tuple[Site, ...]:
        return self.sites if "scheme" in call.options else moe.SITES

    def interpret(self, call: Call, outputs: Outputs, conventions: Conventions) -> tuple[Call, Outputs]:
        experts = None if "topk_ids" in call.options else nearest_valid_experts(call, outputs[0])
        return call if experts is None else replace(call, hints={"experts": experts}), outputs

    def settled(self, call: Call, outputs: Outputs, precision: Precision) -> Call:
        if "scheme" not in call.options or moe.QUANTISED.name in precision.sites:
            return call
        routed = nearest_routed_x(call, outputs[0])
        return call if routed is None else replace(call, hints={**call.hints, "routed_x": routed})


OP = Moe()
