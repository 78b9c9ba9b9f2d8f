"""Routed gated experts, as grouped products: the tokens are sorted by expert, and small experts share a batch."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from goldref.kernels.cpu.blocks import decode
from goldref.kernels.cpu.matmul import TILE, Array, accumulate, load, tiles
from goldref.kernels.cpu.routing import route, sigmoid
from goldref.kernels.cpu.scaled_experts import ScaledRows
from goldref.kernels.shapes import moe_shape

#: Matrices with a row for each output, and their biases if they have any.
Layer = tuple[Array | ScaledRows, Array | None]

#: Experts share a batch of about so many weights and activations.
_BATCH = 1 << 17

_erfc = np.vectorize(math.erfc, otypes=[np.float32])


def moe(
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
    w_gate_scale: Array | None = None,
    w_up_scale: Array | None = None,
    w_down_scale: Array | None = None,
    w_gate_global_scale: Array | None = None,
    w_up_global_scale: Array | None = None,
    w_down_global_scale: Array | None = None,
    x_global_scale: Array | None = None,
    hidden_global_scale: Array | None = None,
) -> Array:
    """The sum over each token's top_k experts of weight * w_down (silu(w_gate x) * (w_up x)).

    The activations stay in float32, since silu(gate) * up grows with the square of x and soon leaves float16.
    x is [T, H], router_logits [T, E], w_gate and w_up [E, I, H], and w_down [E, H, I]. docs/quantised.md has the rest.
    """
    moe_shape(x, router_logits, w_gate, w_up, w_down, top_k, quantization)
    if not (activate := ACTIVATIONS.get((activation, gate_function))):
        raise ValueError(
            f"activation is {activation!r} and gate_function {gate_function!r}; use one of {[*ACTIVATIONS]}"
        )
    shared: list[Layer] = [(w, None) for w in (shared_gate, shared_up, shared_down) if w is not None]
    if len(shared) < 3 and (shared or shared_router is not None):
        raise ValueError("a shared expert needs all of shared_gate, shared_up and shared_down")

    if topk_ids is None or topk_weights is None:
        topk_ids, topk_weights = route(router_logits, top_k, renormalize, scoring, selection_bias, groups)
    weights = load(topk_weights) * np.float32(routed_scale)
    stacks = list(zip((w_gate, w_up, w_down), quantization or (None,) * 3, (b_gate, b_up, b_down), strict=True))
    scalings = (
        (w_gate_scale, w_gate_global_scale, x_global_scale),
        (w_up_scale, w_up_global_scale, x_global_scale),
        (w_down_scale, w_down_global_scale, hidden_global_scale),
    )
    hidden, width, is_scaled = x.shape[1], w_up.shape[1], any(scales is not None for scales, *_ in scalings)
    shares = np.zeros((topk_ids.size, hidden), np.float32)
    # Tokens come in tiles that the CPU's cache holds. Under scales they cannot, since they may share one.
    step = topk_ids.size if is_scaled else max(_BATCH // (hidden + 2 * width or 1), TILE)
    for experts, slots in _batches(topk_ids.reshape(-1), hidden, width, 0 if is_scaled else _BATCH):
        layers = [
            (_rows(w, experts, kind, *scaling), b if b is None else b[experts])
            for (w, kind, b), scaling in zip(stacks, scalings, strict=True)
        ]
        for some in (slots[:, tile] for tile in tiles(slots.shape[1], step)):
            routed = _expert(x.take(some // topk_ids.shape[1], axis=0).mT, layers, activate)
            shares[some] = (weights.take(some)[:, None] * routed).mT
    out = np.einsum("tkh->th", shares.reshape(*topk_ids.shape, hidden))
    if shared:
        weight = 1 if shared_router is None else sigmoid(accumulate(shared_router[None], x.T))
        out += (weight * _expert(x.T, shared, activate)).T
    return out.astype(x.dtype)


def _batches(ids: Array, hidden: int, width: int, room: int) -> Iterator[tuple[Array, Array]]:
    """[G] experts, and [G, n] places in `ids` that name them. One with fewer than n repeats its last."""
    counts = np.bincount(keys := np.maximum(ids.astype(np.intp) + 1, 0))  # 0 is no expert.
    # NumPy sorts narrow keys by radix, in one pass.
    slots, ends = np.argsort(keys.astype(np.min_scalar_type(len(counts))), kind="stable"), np.cumsum(counts)
    busiest = np.argsort(-counts[1:], kind="stable")[: np.count_nonzero(counts[1:])]
    while len(busiest):
        most = counts[busiest[0] + 1]
        together = max(room // (3 * hidden * width + most * (hidden + 2 * width) or 1), 1)
        experts, busiest = busiest[:together], busiest[together:]
        yield experts, slots[np.minimum(ends[experts, None] + np.arange(most), ends[experts + 1, None] - 1)]


def _rows(
    w: Array, experts: Array, quantization: str | None, scales: Array | None, *global_scales: Array | None
) -> Array | ScaledRows:
    """Scaled experts come one at a time."""
    first = experts[0]
    if scales is None:
        return decode(w[experts] if len(experts) > 1 else w[first, None], quantization)
    of_weights, of_inputs = (None if x is None else float(x.flat[first % x.size]) for x in global_scales)
    return ScaledRows(w[first], scales[first], 1.0 if of_weights is None else of_weights, of_inputs)


def _expert(x: Array, layers: Sequence[Layer], activate: Callable[[Array, Array], Array]) -> Array:
    """Each token is a column, so that the weights are read as they lie."""
    gate, up, down = layers
    x = load(x)
    return _project(activate(_project(x, *gate), _project(x, *up)), *down)


def _project(x: Array, rows: Array | ScaledRows, bias: Array | None) -> Array:
    product = rows.project(x[0].T).T[None] if isinstance(rows, ScaledRows) else accumulate(rows, x)
    return product if bias is None else product + load(bias)[..., None]


def _swiglu(gate: Array, up: Array) -> Array:
    return gate * sigmoid(gate) * up


def _geglu(gate: Array, up: Array) -> Array:
    return gate / 2 * _erfc(-gate / math.sqrt(2)) * up


def _geglu_tanh(gate: Array, up: Array) -> Array:
    """(1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel."""
    return gate * sigmoid(math.sqrt(8 / math.pi) * gate * (1 + 0.044715 * gate * gate)) * up


def _gpt_oss(gate: Array, up: Array) -> Array:
    gate = np.minimum(gate, 7)
    return gate * sigmoid(1.702 * gate) * (np.clip(up, -7, 7) + 1)


ACTIVATIONS = {
    ("swiglu", "silu"): _swiglu,
    ("swiglu", "gelu"): _geglu,
    ("swiglu", "gelu-tanh"): _geglu_tanh,
    ("gpt-oss", "silu"): _gpt_oss,
}
