"""A routed mixture of SwiGLU experts.

T tokens, E experts, H hidden size, I intermediate size.
"""

import numpy as np

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array
from goldref.reference.precision import OUTPUT, Role, Site

LOGITS = Site("logits", Role.WORKING)
ROUTING = Site("routing", Role.SCALAR)
X = Site("x", Role.INPUT)
GATE = Site("gate", Role.ACTIVATION)
UP = Site("up", Role.ACTIVATION)
SILU = Site("silu", Role.ACTIVATION)
HIDDEN = Site("hidden", Role.ACTIVATION)
DOWN = Site("down", Role.ACTIVATION)
WEIGHTED = Site("weighted", Role.ACTIVATION)
MIXTURE = Site("mixture", Role.WORKING)
SITES = (LOGITS, ROUTING, X, GATE, UP, SILU, HIDDEN, DOWN, WEIGHTED, MIXTURE, OUTPUT)

#: Whether the routing weight multiplies an expert's output, or its hidden activations.
FORMS = ("weight-output", "weight-hidden")


def top_experts(router_logits: Array, top_k: int) -> Array:
    """[T, top_k]: the experts with the largest logits. Among equals any choice is right; this one takes the first."""
    return np.argsort(-router_logits, axis=-1, kind="stable")[:, :top_k]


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
    form: str = FORMS[0],
    experts: Array | None = None,
) -> Array:
    """The sum over each token's top_k experts of weight * w_down (silu(w_gate x) * (w_up x)).

    Args:
        x: [T, H].
        router_logits: [T, E]; the weights are their softmax.
        w_gate, w_up: [E, I, H].
        w_down: [E, H, I].
        renormalize: Divide the chosen weights by their sum.
        experts: [T, top_k]; how to break ties, if not as `top_experts` does.
    """
    experts = top_experts(router_logits, top_k) if experts is None else experts
    logits = ar.store(LOGITS, ar.lift(router_logits))
    odds = ar.exp(logits - logits.max(axis=-1, keepdims=True))
    chosen = np.take_along_axis(odds, experts, axis=-1)
    weights = ar.store(ROUTING, chosen / ar.sum(chosen if renormalize else odds))

    out = ar.lift(np.zeros(x.shape))
    x = ar.store(X, ar.lift(x))
    for expert in np.unique(experts):
        tokens, ranks = np.nonzero(experts == expert)
        weight = weights[tokens, ranks, None]
        gate = ar.store(GATE, ar.matmul(x[tokens], ar.lift(w_gate[expert]).T))
        up = ar.store(UP, ar.matmul(x[tokens], ar.lift(w_up[expert]).T))
        hidden = ar.store(HIDDEN, ar.store(SILU, gate / (1 + ar.exp(-gate))) * up)
        if form == "weight-hidden":
            share = ar.store(DOWN, ar.matmul(ar.store(WEIGHTED, weight * hidden), ar.lift(w_down[expert]).T))
        else:
            share = ar.store(WEIGHTED, weight * ar.store(DOWN, ar.matmul(hidden, ar.lift(w_down[expert]).T)))
        out[tokens] = ar.store(MIXTURE, out[tokens] + share)
    return ar.store(OUTPUT, out)
