"""Delta rules for torch to differentiate, and faults planted in their backward passes."""

from itertools import pairwise

import torch

from .tampering import differentiated_as, tampered, through


class Recurrent:
    """With `narrow`, product operands and their gradients are rounded to the input dtype."""

    size = 1

    def __init__(self, *, narrow=False, size=None):
        self.is_narrow, self.size = narrow, size or self.size

    def __call__(self, q, k, v, g, beta, *, scale, initial_state=None, l2norm=False, cu_seqlens=None):
        self.dtype = q.dtype
        q, k, v, g, beta = (x.float().transpose(1, 2) for x in (q, k, v, g[..., None], beta[..., None]))
        if l2norm:
            q, k = self.narrow(self.normalise(q)), self.narrow(self.normalise(k))
        q, k = (x.repeat_interleave(v.shape[1] // x.shape[1], 1) for x in (q, k))
        offsets = [0, q.shape[2]] if cu_seqlens is None else cu_seqlens.tolist()
        if initial_state is None:
            initial_state = torch.zeros(len(q) * (len(offsets) - 1), v.shape[1], k.shape[-1], v.shape[-1])
        outs, states = [], []
        for (start, stop), state in zip(pairwise(offsets), self.initial(initial_state).split(len(q)), strict=True):
            pieces = (x[:, :, start:stop].split(self.size, 2) for x in (q, k, v, g, beta))
            for piece in zip(*pieces, strict=True) if stop > start else ():
                out, state = self.step(self.carried(state) if outs else state, *piece)
                outs.append(out)
            states.append(state)
        return (torch.cat(outs, 2) * scale).transpose(1, 2).to(self.dtype), self.final(torch.cat(states))

    def narrow(self, x):
        return through(self.dtype, x) if self.is_narrow else x

    def dot(self, a, b):
        return tampered(self.narrow(a) @ self.narrow(b), self.narrow)

    def normalise(self, x):
        return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()

    def initial(self, state):
        return state

    carried = final = initial

    def step(self, state, q, k, v, g, beta):
        state = state * g.exp()
        state = state + self.dot(k.mT, beta * (v - self.dot(k, state)))
        return self.dot(q, state), state


class Chunked(Recurrent):
    size = 64

    def between(self, differences):
        return differences.tril().exp().tril()

    def inverse(self, strict):
        identity = torch.eye(strict.shape[-1])
        return torch.linalg.solve_triangular(strict + identity, identity, upper=False)

    def step(self, state, q, k, v, g, beta):
        elapsed = g.cumsum(2)
        between, last = self.between(elapsed - elapsed.mT), elapsed[:, :, -1:]
        inverse = self.inverse((beta * self.dot(k, k.mT) * between).tril(-1))
        updates = self.dot(inverse, beta * v) - self.dot(self.dot(inverse, beta * k * elapsed.exp()), state)
        out = elapsed.exp() * self.dot(q, state) + self.dot(self.dot(q, k.mT) * between, updates)
        return out, last.exp() * state + self.dot(k.mT, updates * (last - elapsed).exp())


class CutsStateBetweenChunks(Chunked):
    def carried(self, state):
        return state.detach()


class IgnoresFinalState(Chunked):
    def final(self, state):
        return state.detach()


class MasksAfterExponential(Chunked):
    def between(self, differences):
        return differences.exp().tril()


class ConstantNorm(Chunked):
    def normalise(self, x):
        return x * (x.detach().square().sum(-1, keepdim=True) + 1e-6).rsqrt()


class OtherEpsilonBackwards(Chunked):
    def normalise(self, x):
        return differentiated_as(super().normalise(x), torch.nn.functional.normalize(x, dim=-1))


class FirstOrderInverse(Chunked):
    def inverse(self, strict):
        return differentiated_as(super().inverse(strict), -strict)


class NarrowStateGradient(Recurrent):
    def carried(self, state):
        return tampered(state, lambda gradient: through(self.dtype, gradient))


class HalfPrecisionBackwards(Chunked):
    def dot(self, a, b):
        return tampered(a @ b, lambda gradient: through(torch.float16, gradient))


class TransposedStateGradient(Chunked):
    def initial(self, state):
        return tampered(state, lambda gradient: gradient.mT.reshape(gradient.shape))
