import math
from itertools import pairwise

import numpy as np

from ..plain.paged_attention import PagedAttention
from .subject import subjects_of


class NarrowSplits(PagedAttention):
    """As vLLM's second paged kernel: each split's output is stored in the input type, and weighed by its sum."""

    def part(self, scores, v):
        out, lse = super().part(scores, v)
        return self.activation(out), lse


def online_in_torch(
    q,
    k_cache,
    v_cache,
    block_table,
    seq_lens,
    cu_seqlens_q,
    *,
    scale,
    causal=False,
    window=None,
    softcap=None,
    sinks=None,
    k_scale=None,
    v_scale=None,
    return_lse=False,
):
    """An online softmax in base 2 over runs of whole pages. FP8 is cast as it is, and its scales are folded in."""
    import torch

    (_, heads, _), (_, page_size, key_heads, _), log2_e = q.shape, k_cache.shape, math.log2(math.e)
    out, lse = q.new_empty((*q.shape[:2], v_cache.shape[-1])), torch.empty(q.shape[:2])
    left, right = window or (np.inf, np.inf)
    step, factor = max(512 // page_size, 1), scale * (k_scale or 1)
    for pages, length, (start, stop) in zip(
        block_table, seq_lens.tolist(), pairwise(cu_seqlens_q.tolist()), strict=True
    ):
        queries, total = q[start:stop].float().transpose(0, 1), torch.zeros(heads, stop - start, v_cache.shape[-1])
        mass = torch.full((heads, stop - start, 1), float(sinks is not None))
        peak = mass - torch.inf if sinks is None else mass * sinks[:, None, None] * log2_e
        for first in range(0, length, step * page_size):
            run = pages[first // page_size :][:step].long()
            k, v = (x[run].float().flatten(0, 1)[: length - first] for x in (k_cache, v_cache))
            k, v = (x.transpose(0, 1).repeat_interleave(heads // key_heads, 0) for x in (k, v))
            scores = queries @ k.mT * factor
            scores = (scores if softcap is None else softcap * torch.tanh(scores / softcap)) * log2_e
            distance = first + torch.arange(k.shape[1]) - torch.arange(length - stop + start, length)[:, None]
            scores = scores.masked_fill((distance < -left) | (distance > (0 if causal else right)), -torch.inf)
            before, peak = peak, torch.maximum(peak, scores.amax(-1, keepdim=True))
            origin = torch.where(peak == -torch.inf, 0, peak)
            weights, shrink = torch.exp2(scores - origin), torch.exp2(before - origin)
            mass = mass * shrink + weights.sum(-1, keepdim=True)
            total = total * shrink + weights.to(q.dtype).float() @ v
        out[start:stop] = (total * ((v_scale or 1) / torch.where(mass == 0, 1, mass))).transpose(0, 1)
        lse[start:stop] = ((peak + torch.log2(mass)) / log2_e)[..., 0].T
    return (out, lse) if return_lse else out


subject = subjects_of("paged_attention")
SUBJECTS = [
    subject("gathered", PagedAttention()),
    subject("splits-of-128-narrow", NarrowSplits(split=128, narrow=True)),
    subject("online-exp2-torch", online_in_torch, framework="torch"),
]
