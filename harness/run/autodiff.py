"""Each framework's way to run a kernel backwards. A cotangent of None stands for an output that the loss ignores."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from goldref.ops.gradients import Gradients

Forward = Callable[..., tuple[Any, ...]]


def _torch(forward: Forward, primals: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Any]:
    torch = import_module("torch")
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in primals]
        outputs = forward(*leaves)
    if not any(y.requires_grad for y in outputs):
        raise RuntimeError("its outputs have no grad_fn; give it a backward pass, or leave the gradients out")
    # As in training, an output that is cut off from the graph contributes nothing, and the budget then tells.
    pairs = [(y, dy) for y, dy in zip(outputs, cotangents, strict=True) if dy is not None and y.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in primals]
    used, gradients = zip(*pairs, strict=True)
    return torch.autograd.grad(used, leaves, gradients, materialize_grads=True)


def _jax(forward: Forward, primals: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Any]:
    jax = import_module("jax")
    outputs, backward = jax.vjp(forward, *primals)
    pairs = zip(outputs, cotangents, strict=True)
    return backward(tuple(jax.numpy.zeros_like(y) if dy is None else dy for y, dy in pairs))


def _mlx(forward: Forward, primals: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Any]:
    mx = import_module("mlx.core")

    def used(*primals: Any) -> list[Any]:
        return [y for y, dy in zip(forward(*primals), cotangents, strict=True) if dy is not None]

    return mx.vjp(used, list(primals), [dy for dy in cotangents if dy is not None])[1]


_VECTOR_JACOBIAN_PRODUCTS = {"torch": _torch, "jax": _jax, "mlx": _mlx}


def differentiated(function: Callable[..., Any], framework: str, op: "Gradients") -> Callable[..., Any]:
    """A function of the same arguments and the op's cotangents, which returns the gradients."""

    def backward(*arrays: Any, **options: Any) -> tuple[Any, ...]:
        cotangents = [options.pop(name, None) for name in op.cotangents]
        keywords = [name for name in op.differentiated if options.get(name) is not None]

        def forward(*primals: Any) -> tuple[Any, ...]:
            traced = dict(zip(keywords, primals[len(arrays) :], strict=True))
            result = function(*primals[: len(arrays)], **options | traced)
            return tuple(result) if isinstance(result, tuple | list) else (result,)

        primals = (*arrays, *(options[name] for name in keywords))
        return tuple(_VECTOR_JACOBIAN_PRODUCTS[framework](forward, primals, cotangents))

    return backward
