"""Ways to change a backward pass and leave the forward pass alone."""

import torch


class _Tampered(torch.autograd.Function):
    @staticmethod
    def forward(context, x, change):
        context.change = change
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return context.change(gradient), None


def tampered(x, change):
    """`x`, whose gradient passes through `change`."""
    return _Tampered.apply(x, change)


def through(dtype, x):
    """`x` rounded to `dtype`, as its gradient will be."""
    return x.to(dtype).float()


def differentiated_as(value, stand_in):
    """`value`, with the gradient of `stand_in`."""
    return value.detach() + (stand_in - stand_in.detach())
