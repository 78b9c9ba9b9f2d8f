"""MLX's own way to compute each op, to time the kernels against. An option that MLX lacks is not in the signature."""

from collections.abc import Sequence

import mlx.core as mx


def matmul(a: mx.array, b: mx.array) -> mx.array:
    return a @ b


def sdpa(q: mx.array, k: mx.array, v: mx.array, *, scale: float, causal: bool = False) -> mx.array:
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask="causal" if causal else None)


def delta_rule(
    q: mx.array,
    k: mx.array,
    v: mx.array,
    g: mx.array,
    beta: mx.array,
    *,
    scale: float,
    initial_state: mx.array | None = None,
    l2norm: bool = False,
) -> tuple[mx.array, mx.array]:
    batch, tokens, heads, value_dim = v.shape
    queries, keys = (mx.repeat(x.astype(mx.float32), heads // x.shape[2], axis=2)[..., None] for x in (q, k))
    if l2norm:
        queries, keys = (x * mx.rsqrt(x.square().sum(-2, keepdims=True) + 1e-6) for x in (queries, keys))
    state = mx.zeros((batch, heads, k.shape[-1], value_dim)) if initial_state is None else initial_state
    outputs = []
    for t in range(tokens):
        state = state * mx.exp(g[:, t, :, None, None])
        correction = beta[:, t, :, None] * (v[:, t] - (state * keys[:, t]).sum(-2))
        state = state + keys[:, t] * correction[..., None, :]
        outputs.append(scale * (state * queries[:, t]).sum(-2))
    return mx.stack(outputs, axis=1).astype(q.dtype), state


def moe(
    x: mx.array,
    router_logits: mx.array,
    w_gate: mx.array,
    w_up: mx.array,
    w_down: mx.array,
    *,
    top_k: int,
    renormalize: bool = True,
) -> mx.array:
    chosen = mx.argpartition(-router_logits, top_k - 1, axis=-1)[:, :top_k]
    weights = mx.take_along_axis(mx.softmax(router_logits, axis=-1), chosen, axis=-1)
    if renormalize:
        weights = weights / weights.sum(-1, keepdims=True)
    routes = mx.argsort(chosen.flatten())
    experts = chosen.flatten()[routes]

    def project(rows: mx.array, w: mx.array) -> mx.array:
        return mx.gather_mm(rows, w.swapaxes(-1, -2), rhs_indices=experts, sorted_indices=True)

    routed = x[routes // top_k][:, None]
    gate = project(routed, w_gate)
    results = project(gate * mx.sigmoid(gate) * project(routed, w_up), w_down)[mx.argsort(routes)]
    return (results.reshape(*chosen.shape, -1) * weights[..., None]).sum(1).astype(x.dtype)


def polar_express(
    x: mx.array, *, coefficients: Sequence[tuple[float, float, float]], norm_scale: float, eps: float
) -> mx.array:
    tall = x.shape[-2] > x.shape[-1]
    wide = (x.swapaxes(-1, -2) if tall else x).astype(mx.float32)
    iterate = (wide / (norm_scale * mx.linalg.norm(wide, axis=[-2, -1], keepdims=True) + eps)).astype(x.dtype)
    for a, b, c in coefficients:
        gram = iterate @ iterate.swapaxes(-1, -2)
        iterate = mx.addmm(iterate, mx.addmm(gram, gram, gram, alpha=c, beta=b), iterate, beta=a)
    return iterate.swapaxes(-1, -2) if tall else iterate
