"""A routed mixture of gated experts.

T tokens, E experts, H hidden size, I intermediate size, S the shared expert's intermediate size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goldref.reference.activations import Quantiser, quantisers
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.block_scaling import SCHEMES, spread
from goldref.reference.formats import Array
from goldref.reference.precision import OUTPUT, Role, Site
from goldref.reference.quantised import DEQUANTISED, weight_rows
from goldref.reference.routing import choose_experts
from goldref.reference.routing import top_experts as top_experts
from goldref.reference.visits import visits

LOGITS = Site("logits", Role.WORKING)
ROUTING = Site("routing", Role.SCALAR)
X = Site("x", Role.INPUT)
GATE = Site("gate", Role.ACTIVATION)
UP = Site("up", Role.ACTIVATION)
SILU = Site("silu", Role.ACTIVATION)
#: A GELU's erf or tanh. Most kernels go on to add 1, which leaves little but its rounding where a gate is negative.
ERF = Site("erf", Role.WORKING)
HIDDEN = Site("hidden", Role.ACTIVATION)
DOWN = Site("down", Role.ACTIVATION)
WEIGHTED = Site("weighted", Role.ACTIVATION)
MIXTURE = Site("mixture", Role.WORKING)
SHARED_LOGIT = Site("shared_logit", Role.ACTIVATION)
SITES = (LOGITS, ROUTING, X, DEQUANTISED, GATE, UP, SILU, ERF, HIDDEN, DOWN, WEIGHTED, MIXTURE, SHARED_LOGIT, OUTPUT)
#: What meets scaled weights. It may be quantised, and has no more bits than bfloat16 even so: a kernel may dequantise
#: into that, and FP8 tensor cores lose less in a sum that is promoted after each block.
QUANTISED = Site("quantised", Role.ACTIVATION, dtype="bfloat16")

#: Whether the routing weight multiplies an expert's output, or its hidden activations.
FORMS = ("weight-output", "weight-hidden")

GATE_FUNCTIONS = ("silu", "gelu", "gelu-tanh")
GELU_CUBIC = 0.044715
GPT_OSS_LIMIT = 7
GPT_OSS_SLOPE = 1.702


class _Linear(NamedTuple):
    rows: Array
    bias: Array | None = None
    #: The ways in which its input may be quantised.
    ways: Sequence[Quantiser] = ()

    def __call__(self, ar: Arithmetic, site: Site, x: Array, bias_weight: Array | int = 1) -> Array:
        x = ar.quantise(QUANTISED, x, self.ways) if self.ways else x
        product = ar.store(site, ar.matmul(x, self.rows.mT))
        return product if self.bias is None else ar.store(site, product + bias_weight * ar.lift(self.bias))


class _Stack(NamedTuple):
    """One of the three matrices, for every expert."""

    weights: Array
    biases: Array | None
    scales: Array | None
    global_scales: Array | None

    def layer(self, ar: Arithmetic, expert: int | Array, quantization: str | None, scheme: str | None) -> _Linear:
        w, bias = self.weights[expert], None if self.biases is None else self.biases[expert, None]
        if scheme is None or self.scales is None:
            return _Linear(weight_rows(ar, w, quantization), bias)
        scales, factor = ar.lift(self.scales[expert]), _of_expert(self.global_scales, expert)
        scales = scales if factor is None else scales * ar.constant(factor)
        return _Linear(ar.store(DEQUANTISED, ar.lift(w) * spread(scales, weight_block(scheme, w.shape), w.shape)), bias)


def weight_block(scheme: str, shape: tuple[int, ...]) -> tuple[int, int]:
    """The outputs and the inputs that share a scale, in weights of this shape."""
    _, inputs, outputs = SCHEMES[scheme].block
    return outputs or shape[-2], inputs or shape[-1]


def _of_expert(x: Array | None, expert: int | Array) -> float | None:
    """One number may serve them all."""
    return None if x is None else float(x.flat[expert % x.size])


def moe(
    ar: Arithmetic,
    x: Array,
    router_logits: Array,
    w_gate: Array,
    w_up: Array,
    w_down: Array,
    *,
    top_k: int,
    renormalize: bool = True,
    quantization: tuple[str, str, str] | None = None,
    shared_gate: Array | None = None,
    shared_up: Array | None = None,
    shared_down: Array | None = None,
    shared_router: Array | None = None,
    scoring: str = "softmax",
    selection_bias: Array | None = None,
    groups: tuple[int, int] | None = None,
    routed_scale: float = 1.0,
    activation: str = "swiglu",
    b_gate: Array | None = None,
    b_up: Array | None = None,
    b_down: Array | None = None,
    gate_function: str = "silu",
    topk_ids: Array | None = None,
    topk_weights: Array | None = None,
    scheme: str | None = None,
    w_gate_scale: Array | None = None,
    w_up_scale: Array | None = None,
    w_down_scale: Array | None = None,
    w_gate_global_scale: Array | None = None,
    w_up_global_scale: Array | None = None,
    w_down_global_scale: Array | None = None,
    x_global_scale: Array | None = None,
    hidden_global_scale: Array | None = None,
    form: str = FORMS[0],
    experts: Array | None = None,
    routed_x: Array | None = None,
) -> Array:
    """The sum over each token's top_k experts of weight * w_down (silu(w_gate x) * (w_up x)).

    Args:
        x: [T, H].
        router_logits: [T, E]; the weights are their scores.
        w_gate, w_up: [E, I, H].
        w_down: [E, H, I].
        renormalize: Divide the chosen weights by their sum.
        quantization: The GGUF types of w_gate, w_up and w_down, whose rows are then uint8 blocks.
        shared_gate, shared_up, shared_down: [S, H], [S, H] and [H, S]; one more expert, for every token.
        shared_router: [H]; the shared expert's weight is sigmoid(shared_router . x), or else 1.
        scoring: "softmax" over the experts, or "sigmoid" of each.
        selection_bias: [E]; added to the scores to choose the experts, but not to weigh them.
        groups: (count, kept); choose only within the `kept` groups whose two best experts sum highest.
        routed_scale: Multiplies the routed experts' weights, last of all.
        activation: "swiglu", or "gpt-oss": g sigmoid(1.702 g) (clip(up, -7, 7) + 1), with g = min(gate, 7).
        b_gate, b_up, b_down: [E, I], [E, I] and [E, H]; the routed experts' biases.
        gate_function: "silu", or in its place "gelu", g (1 + erf(g / sqrt(2))) / 2, or "gelu-tanh", which has
            tanh(sqrt(2 / pi) (g + 0.044715 g^3)) for that erf. The shared expert's too.
        topk_ids, topk_weights: [T, top_k]; the experts and their weights, in place of the router's. -1 is no expert.
        scheme: The name in SCHEMES of the weights' narrow format. Activations are then exact here, but not in a kernel.
        w_gate_scale, w_up_scale, w_down_scale: [E, ...]; each multiplies a block of its weights.
        w_gate_global_scale, w_up_global_scale, w_down_global_scale: [E]; each multiplies an expert's whole matrix.
        x_global_scale, hidden_global_scale: [1] and [E]; those under which a kernel may quantise to NVFP4.
        experts: [T, top_k]; how to break ties, if not as `choose_experts` does.
        routed_x: [T, H]; x as a kernel has quantised it for the routed experts.
    """
    if scoring not in ("softmax", "sigmoid") or activation not in ("swiglu", "gpt-oss"):
        raise ValueError(f"unknown scoring {scoring!r} or activation {activation!r}")
    if gate_function not in (GATE_FUNCTIONS if activation == "swiglu" else GATE_FUNCTIONS[:1]):
        raise ValueError(f"activation {activation!r} has no gate_function {gate_function!r}")
    function = gate_function if activation == "swiglu" else activation
    if topk_ids is not None:
        experts, weights = topk_ids, ar.store(ROUTING, ar.lift(topk_weights))
    else:
        experts = choose_experts(router_logits, top_k, scoring, selection_bias, groups) if experts is None else experts
        weights = routing_weights(ar, router_logits, experts, scoring, renormalize)
    if routed_scale != 1:
        weights = ar.store(ROUTING, weights * ar.constant(routed_scale))

    out = ar.lift(np.zeros(x.shape))
    x = ar.store(X, ar.lift(x))
    routed = ar.store(QUANTISED, x if routed_x is None else ar.lift(routed_x)) if scheme else x
    stacks = (
        _Stack(w_gate, b_gate, w_gate_scale, w_gate_global_scale),
        _Stack(w_up, b_up, w_up_scale, w_up_global_scale),
        _Stack(w_down, b_down, w_down_scale, w_down_global_scale),
    )
    # A quantiser's scales belong to one expert's tokens, and a traced weight's gradient is a sum over just those.
    width, is_plain = w_up.shape[1], not scheme and isinstance(x, np.ndarray)
    sizes = (3 * x.shape[1] * width, x.shape[1] + 2 * width) if is_plain else None
    for expert, tokens, ranks, turns in visits(experts, sizes):
        layers = [
            w.layer(ar, expert, kind, scheme) for w, kind in zip(stacks, quantization or (None,) * 3, strict=True)
        ]
        if scheme:
            layers[-1] = layers[-1]._replace(ways=quantisers(SCHEMES[scheme], _of_expert(hidden_global_scale, expert)))
        shares = _expert(ar, routed[tokens], weights[tokens, ranks, None], layers, function, form)
        for owners, theirs in turns:
            out[owners] = ar.store(MIXTURE, out[owners] + shares[theirs])

    if shared_gate is not None and shared_up is not None and shared_down is not None:
        weight = ar.lift(1)
        if shared_router is not None:
            weight = ar.store(ROUTING, _sigmoid(ar, _Linear(ar.lift(shared_router[None]))(ar, SHARED_LOGIT, x)))
        layers = [_Linear(ar.lift(w)) for w in (shared_gate, shared_up, shared_down)]
        out = ar.store(MIXTURE, out + _expert(ar, x, weight, layers, function, form))
    return ar.store(OUTPUT, out)


def _sigmoid(ar: Arithmetic, x: Array) -> Array:
    return 1 / (1 + ar.exp(-x))


def _gelu_erf(ar: Arithmetic, gate: Array, function: str) -> Array:
    if function == "gelu":
        return ar.erf(gate / ar.sqrt(ar.lift(2)))
    return ar.tanh(ar.constant(math.sqrt(2 / math.pi)) * gate * (1 + ar.constant(GELU_CUBIC) * gate * gate))


def routing_weights(ar: Arithmetic, router_logits: Array, experts: Array, scoring: str, renormalize: bool) -> Array:
    logits = ar.store(LOGITS, ar.lift(router_logits))
    odds = _sigmoid(ar, logits) if scoring == "sigmoid" else ar.exp(logits - ar.peak(logits))
    chosen = np.take_along_axis(odds, experts, axis=-1)
    if renormalize or scoring == "softmax":
        chosen = chosen / ar.sum(chosen if renormalize else odds)
    return ar.store(ROUTING, chosen)


def _expert(ar: Arithmetic, x: Array, weight: Array, layers: list[_Linear], function: str, form: str) -> Array:
    to_gate, to_up, down = layers
    gate, up = to_gate(ar, GATE, x), to_up(ar, UP, x)
    if function == "gpt-oss":
        limit = ar.lift(GPT_OSS_LIMIT)
        gate, up = np.minimum(gate, limit), ar.store(UP, np.maximum(np.minimum(up, limit), -limit) + 1)
        silu = gate / (1 + ar.exp(-ar.store(GATE, ar.constant(GPT_OSS_SLOPE) * gate)))
    elif function == "silu":
        silu = gate / (1 + ar.exp(-gate))
    else:
        silu = gate / 2 * (1 + ar.store(ERF, _gelu_erf(ar, gate, function)))
    hidden = ar.store(HIDDEN, ar.store(SILU, silu) * up)
    if form == "weight-hidden":
        return down(ar, DOWN, ar.store(WEIGHTED, weight * hidden), weight)
    return ar.store(WEIGHTED, weight * down(ar, DOWN, hidden))
