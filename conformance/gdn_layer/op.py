"""gdn_layer, as the judge sees it."""

from types import MappingProxyType

import numpy as np

from goldref.conformance.gdn_layer import hypotheses
from goldref.conformance.gdn_layer.blocks import Tokens
from goldref.conformance.gdn_layer.cases import GROUPS
from goldref.conformance.gdn_layer.checkpoints import flattened, shape_of, swapped
from goldref.conformance.gdn_layer.factors import FACTORS
from goldref.conformance.gdn_layer.families import Sizes
from goldref.conformance.gdn_layer.scale_axes import SCALE_AXES
from goldref.ops.call import Call, Outputs
from goldref.ops.calling import State
from goldref.ops.op import Conventions, Op, OutputSpec, Plain
from goldref.ops.split import Split
from goldref.reference import delta_rule, gdn_layer


class GdnLayer(Op):
    name = "gdn_layer"
    arrays = ("x", "w_qkvz", "w_ba", "w_conv", "a_log", "dt_bias", "w_norm", "w_out")
    required = ("key_heads", "eps")
    features = MappingProxyType(
        {"conv_state": None, "recurrent_state": None, "cu_seqlens": None, "flat": False, "transposed": False}
        | {"padding_mask": None}
    )
    extensions = ("padding_mask",)
    plain_options = MappingProxyType(
        {"key_heads": Plain(int), "eps": Plain(float), "flat": Plain(bool), "transposed": Plain(bool)}
    )
    index_arrays = ("cu_seqlens",)
    float32_arrays = ("a_log", "dt_bias")
    formula = gdn_layer.gdn_layer
    sites = gdn_layer.SITES
    forms = gdn_layer.FORMS
    exact_form = "recurrent"
    # The first two are for a kernel that reads one arrangement only, and so lacks the keyword that chooses it.
    conventions = MappingProxyType(
        {
            "checkpoint": ("interleaved", "flat"),
            "weights": ("out-in", "in-out"),
            "conv_state": ("WC", "CW"),
            "state": ("KV", "VK"),
            "epsilon": delta_rule.EPSILONS,
        }
    )
    formula_conventions = ("epsilon",)
    states = (
        State("conv_state", "conv_state", "conv_state_dtype"),
        State("recurrent_state", "recurrent_state", "state_dtype"),
    )
    case_groups = GROUPS
    factors = FACTORS
    scale_axes = SCALE_AXES
    misreadings = (hypotheses.misreadings,)
    remedies = (hypotheses.remedies,)

    def sizes_of(self, call: Call) -> Sizes:
        hidden, width, rule = shape_of(call)
        heads = (rule.key_heads, rule.value_heads, rule.key_dim, rule.value_dim)
        return Sizes(rule.batch, rule.tokens, hidden, *heads, width)

    def dtypes_of(self, name: str, call: Call) -> tuple[str, ...]:
        return ("bool",) if name == "padding_mask" else super().dtypes_of(name, call)

    def split(self, call: Call, conventions: Conventions) -> Split:
        return Tokens(self, call, conventions)

    def outputs(self, call: Call) -> tuple[OutputSpec, ...]:
        shape = shape_of(call)
        return (
            OutputSpec("out", call["x"].shape, call.dtype),
            OutputSpec("conv_state", shape.conv_state, "float32"),
            OutputSpec("recurrent_state", shape.rule.state, "float32"),
        )

    def from_kernel_call(self, call: Call, conventions: Conventions) -> Call:
        # Flattening does not undo itself, but the formula can read flat weights.
        return self.to_kernel(call.with_(flat=True) if conventions.get("checkpoint") == "flat" else call, conventions)

    def to_kernel(self, call: Call, conventions: Conventions) -> Call:
        if conventions.get("checkpoint") == "flat" and "flat" not in call.options:
            call = flattened(call)
        if conventions.get("weights") == "in-out" and "transposed" not in call.options:
            call = swapped(call)
        if conventions.get("conv_state") == "CW" and "conv_state" in call.options:
            call = call.with_(conv_state=call["conv_state"].mT)
        if conventions.get("state") == "VK" and "recurrent_state" in call.options:
            call = call.with_(recurrent_state=call["recurrent_state"].mT)
        return call

    def from_kernel(self, outputs: Outputs, conventions: Conventions) -> Outputs:
        out, conv_state, state = outputs
        conv_state = conv_state.mT if conventions.get("conv_state") == "CW" else conv_state
        return out, conv_state, state.mT if conventions.get("state") == "VK" else state

    def interpret(self, call: Call, outputs: Outputs, conventions: Conventions) -> tuple[Call, Outputs]:
        """Nothing reads the output at a pad."""
        if "padding_mask" not in call.options:
            return call, outputs
        return call, (np.where(call["padding_mask"][..., None], outputs[0], 0.0), *outputs[1:])


OP = GdnLayer()
