"""Mixtures of experts for torch to differentiate, and faults planted in their backward passes."""

import torch
from torch.nn.functional import silu

from .tampering import differentiated_as, tampered


class Mixture:
    """With `narrow`, every activation and its gradient has the input dtype, as in transformers."""

    def __init__(self, *, narrow=False):
        self.is_narrow = narrow

    def __call__(self, x, router_logits, w_gate, w_up, w_down, *, top_k, renormalize=True):
        dtype, working = x.dtype, x.dtype if self.is_narrow else torch.float32
        weights, experts = router_logits.softmax(-1).topk(top_k)
        weights = (self.renormalised(weights) if renormalize else weights).to(working)
        x, w_gate, w_up, w_down = (y.to(working) for y in (x, w_gate, w_up, w_down))
        out = torch.zeros(x.shape)
        for expert in experts.unique():
            tokens, ranks = torch.where(experts == expert)
            rows = self.gathered(x, tokens, ranks)
            hidden = self.activation(self.linear(rows, w_gate[expert])) * self.linear(rows, w_up[expert])
            out = out.index_add(0, tokens, self.share(hidden, weights[tokens, ranks, None], w_down[expert]).float())
        return out.to(dtype)

    def renormalised(self, weights):
        return weights / weights.sum(-1, keepdim=True)

    def gathered(self, x, tokens, ranks):
        return x[tokens]

    def linear(self, x, w):
        return (x.float() @ w.float().T).to(x.dtype)

    def activation(self, gate):
        return silu(gate)

    def share(self, hidden, weight, w_down):
        return weight * self.linear(hidden, w_down)


class WeightsHidden(Mixture):
    def share(self, hidden, weight, w_down):
        return self.linear(weight * hidden, w_down)


class FrozenRouter(Mixture):
    def share(self, hidden, weight, w_down):
        return super().share(hidden, weight.detach(), w_down)


class ConstantDenominator(Mixture):
    def renormalised(self, weights):
        return weights / weights.sum(-1, keepdim=True).detach()


class SiluSlopeIsSigmoid(Mixture):
    def activation(self, gate):
        return gate * gate.sigmoid().detach()


class OverflowingSilu(Mixture):
    def activation(self, gate):
        return differentiated_as(silu(gate), gate / (1 + (-gate).exp()))


class ScatterOverwrites(Mixture):
    def gathered(self, x, tokens, ranks):
        return tampered(x[tokens], lambda gradient: gradient * (ranks == 0)[:, None])


class NarrowWeightGradient(Mixture):
    def linear(self, x, w):
        return torch.cat([super(NarrowWeightGradient, self).linear(rows, w) for rows in x.split(16)])
