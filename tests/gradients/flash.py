"""Attention with a hand-written backward pass that recomputes the probabilities, and faults planted in it."""

import math

import torch

from .tampering import through


class Flash:
    """Saves only the output and the log-sum-exp. Product operands are rounded to the input dtype."""

    block = 32

    def __call__(self, q, k, v, *, scale, causal=False, mask=None, window=None, softcap=None, sinks=None):
        distance = torch.arange(k.shape[2]) - torch.arange(q.shape[2])[:, None] - (k.shape[2] - q.shape[2])
        left, right = window or (math.inf, math.inf)
        self.in_window = (distance >= -left) & (distance <= right)
        self.in_past = (distance <= 0) | (not causal)
        self.dtype, self.scale, self.softcap, self.mask = q.dtype, scale, softcap, mask
        return _Function.apply(self, q, k, v, torch.full(q.shape[1:2], -math.inf) if sinks is None else sinks)

    def narrow(self, x):
        return through(self.dtype, x)

    def products(self, q, k):
        return q @ k.mT * self.scale

    def scores(self, products):
        scores = products if self.softcap is None else self.softcap * torch.tanh(products / self.softcap)
        if self.mask is not None:
            scores = scores.where(self.mask, -math.inf) if self.mask.dtype == torch.bool else scores + self.mask
        return scores.where(self.in_window & self.in_past, -math.inf)

    def forward(self, q, k, v, sinks):
        scores = self.scores(self.products(q, k))
        peak = scores.amax(-1, keepdim=True).maximum(sinks).clamp(min=-1e30)
        weights = (scores - peak).exp()
        total = weights.sum(-1, keepdim=True) + (sinks - peak).exp()
        total = total.where(total > 0, 1)
        return self.narrow(weights) @ v / total, peak + total.log()

    def backward(self, q, k, v, sinks, out, log_sum_exp, d_out):
        products = self.recomputed(q, k)
        p = (self.scores(products) - log_sum_exp).exp()
        delta = self.delta(out, d_out)
        d_scores = self.narrow(self.through_cap(p * (d_out @ v.mT - delta), products))
        d_sinks = -((sinks - log_sum_exp).exp() * delta).sum((0, 2, 3))
        d_k, d_v = self.over_queries(d_scores, q) * self.scale, self.over_queries(self.narrow(p), d_out)
        return d_scores @ k * self.scale, d_k, d_v, d_sinks

    def recomputed(self, q, k):
        return self.products(q, k)

    def delta(self, out, d_out):
        return (d_out * out).sum(-1, keepdim=True)

    def through_cap(self, d_scores, products):
        return d_scores if self.softcap is None else d_scores * (1 - torch.tanh(products / self.softcap) ** 2)

    def blocks(self, a, b):
        return [x.mT @ y for x, y in zip(a.split(self.block, 2), b.split(self.block, 2), strict=True)]

    def over_queries(self, a, b):
        return sum(self.blocks(a, b))

    def over_group(self, gradient):
        """Each query head's share is stored before the group's are added, as in flash-attn."""
        return self.narrow(gradient).sum(2)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context, kernel, q, k, v, sinks):
        context.kernel, context.groups = kernel, k.shape[1]
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        context.inputs = (q.float(), k.float(), v.float(), sinks[:, None, None])
        out, context.log_sum_exp = kernel.forward(*context.inputs)
        context.out = kernel.narrow(out).clone()
        return out.to(q.dtype)

    @staticmethod
    def backward(context, d_out):
        kernel = context.kernel
        d_q, d_k, d_v, d_sinks = kernel.backward(*context.inputs, context.out, context.log_sum_exp, d_out.float())
        d_k, d_v = (kernel.over_group(x.unflatten(1, (context.groups, -1))) for x in (d_k, d_v))
        return None, d_q.to(kernel.dtype), d_k.to(kernel.dtype), d_v.to(kernel.dtype), d_sinks


class RecomputedInAnotherOrder(Flash):
    """Honest: the backward pass's scores differ from the forward pass's in their last bits."""

    def recomputed(self, q, k):
        return (k.flip(-1) * self.scale @ q.flip(-1).mT).mT


class NoRowSum(Flash):
    def delta(self, out, d_out):
        return 0 * super().delta(out, d_out)


class RowSumInBfloat16(Flash):
    def delta(self, out, d_out):
        return through(torch.bfloat16, super().delta(out, d_out))


class UnscaledKeyGradient(Flash):
    def backward(self, *saved):
        d_q, d_k, *rest = super().backward(*saved)
        return d_q, d_k / self.scale, *rest


class BackwardIgnoresWindow(Flash):
    def backward(self, *saved):
        self.in_window = torch.ones_like(self.in_window)
        return super().backward(*saved)


class CapHasNoSlope(Flash):
    def through_cap(self, d_scores, products):
        return d_scores


class LastHeadOfGroupWins(Flash):
    def over_group(self, gradient):
        return gradient[:, :, -1]


class NarrowAccumulator(Flash):
    block = 8

    def over_queries(self, a, b):
        total = 0
        for part in self.blocks(a, b):
            total = self.narrow(total + part)
        return total


class DropsLastQueryBlock(Flash):
    def over_queries(self, a, b):
        return sum(self.blocks(a, b)[: max(1, a.shape[2] // self.block)])


class NarrowLogSumExp(Flash):
    def backward(self, q, k, v, sinks, out, log_sum_exp, d_out):
        return super().backward(q, k, v, sinks, out, self.narrow(log_sum_exp), d_out)


class FrozenSinks(Flash):
    def backward(self, *saved):
        *rest, d_sinks = super().backward(*saved)
        return *rest, 0 * d_sinks
