"""Each op as torch alone would compute it, for `goldref bench` to time beside the kernels."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch.nn import functional

from goldref.kernels.shapes import delta_rule_shape


def sdpa(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    scale: float,
    causal: bool = False,
    mask: torch.Tensor | None = None,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """torch's fused attention where it has the options, and the plain formula where it does not."""
    queries, keys, group = q.shape[2], k.shape[2], q.shape[1] // k.shape[1]
    fusable = softcap is None and sinks is None
    if fusable and mask is None and window is None and (not causal or queries == keys):
        return functional.scaled_dot_product_attention(q, k, v, scale=scale, is_causal=causal, enable_gqa=group > 1)

    left, right = window or (keys, queries)
    seen = q.new_ones((queries, keys), dtype=torch.bool)
    seen = seen.tril(keys - queries + (0 if causal else right)).triu(keys - queries - left)
    if mask is None or mask.dtype == torch.bool:
        seen, mask = seen if mask is None else seen & mask, q.new_zeros(())
    bias = torch.where(seen, mask, -torch.inf)
    if fusable:
        return functional.scaled_dot_product_attention(q, k, v, bias, scale=scale, enable_gqa=group > 1)

    scores = scale * (q @ k.repeat_interleave(group, 1).mT).float()
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    scores = scores + bias
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:3], 1)], dim=-1)
    return scores.softmax(-1)[..., :keys].nan_to_num().to(v.dtype) @ v.repeat_interleave(group, 1)


def paged_attention(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    seq_lens: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    *,
    scale: float,
) -> torch.Tensor:
    """Each sequence's pages are gathered for torch's fused attention."""
    outputs = []
    for pages, length, span in zip(block_table, seq_lens.tolist(), pairwise(cu_seqlens_q.tolist()), strict=True):
        k, v = (x[pages].flatten(0, 1)[:length] for x in (k_cache, v_cache))
        outputs.append(
            sdpa(*(x.transpose(0, 1)[None] for x in (q[slice(*span)], k, v)), scale=scale)[0].transpose(0, 1)
        )
    return torch.cat(outputs)


def delta_rule(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    *,
    scale: float,
    initial_state: torch.Tensor | None = None,
    l2norm: bool = False,
    cu_seqlens: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The recurrence, one token at a time, with a gate for each head or for each channel."""
    shape = delta_rule_shape(q, k, v, g, beta, initial_state, cu_seqlens, kda=g.ndim == 4)
    q, k = (x.float().repeat_interleave(shape.value_heads // shape.key_heads, 2)[..., None] for x in (q, k))
    if l2norm:
        q, k = (x * torch.rsqrt(x.square().sum(-2, keepdim=True) + 1e-6) for x in (q, k))
    states = g.new_zeros(shape.state) if initial_state is None else initial_state.clone()
    out, decay = torch.empty_like(v), g.exp().reshape(*beta.shape, -1, 1)
    runs = [(states, range(shape.tokens))]
    if cu_seqlens is not None:
        runs = [(states[n : n + 1], range(*span)) for n, span in enumerate(pairwise(shape.offsets))]
    for state, tokens in runs:
        for t in tokens:
            state *= decay[:, t]
            state += k[:, t] * (beta[:, t, :, None] * (v[:, t] - (state * k[:, t]).sum(-2)))[..., None, :]
            out[:, t] = scale * (state * q[:, t]).sum(-2)
    return out, states


def moe(
    x: torch.Tensor,
    router_logits: torch.Tensor,
    w_gate: torch.Tensor,
    w_up: torch.Tensor,
    w_down: torch.Tensor,
    *,
    top_k: int,
    renormalize: bool = True,
) -> torch.Tensor:
    """A loop over the experts that have tokens."""
    weights, chosen = router_logits.softmax(-1).topk(top_k)
    if renormalize:
        weights = weights / weights.sum(-1, keepdim=True)
    out = torch.zeros_like(x, dtype=torch.float32)
    for expert in chosen.unique().tolist():
        tokens, ranks = torch.where(chosen == expert)
        inputs = x[tokens]
        activations = functional.silu(inputs @ w_gate[expert].T) * (inputs @ w_up[expert].T)
        out.index_add_(0, tokens, weights[tokens, ranks, None] * (activations @ w_down[expert].T))
    return out.to(x.dtype)


def scaled_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    *,
    block: tuple[int, int, int],
    out_dtype: str,
) -> torch.Tensor:
    """Both operands dequantised, and then an ordinary product. `torch._scaled_mm` takes such blocks on few GPUs."""
    left, right = (
        x.float() * scale.repeat_interleave(down, 0).repeat_interleave(across, 1)[: len(x), : x.shape[1]]
        for x, scale, (down, across) in ((a, a_scale, block[:2]), (b, b_scale, block[1:]))
    )
    return left.to(getattr(torch, out_dtype)) @ right.to(getattr(torch, out_dtype))


def polar_express(
    x: torch.Tensor, *, coefficients: Sequence[Sequence[float]], norm_scale: float, eps: float
) -> torch.Tensor:
    """The iteration as Muon optimisers write it."""
    tall = x.shape[-2] > x.shape[-1]
    x = x.mT if tall else x
    x = (x / (norm_scale * torch.linalg.matrix_norm(x.float(), keepdim=True) + eps)).to(x.dtype)
    for a, b, c in coefficients:
        gram = x @ x.mT
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return x.mT if tall else x
