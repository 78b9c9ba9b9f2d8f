"""Someone else's Pallas kernel, in JAX's simulation of a TPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.pallas import tpu as pltpu


def _in_both_passes(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel's own backward rule is traced later, when the forward call has long returned."""
    differentiable = jax.custom_vjp(function)

    def backward(pullback: Callable[..., Any], gradients: Any) -> Any:
        with pltpu.force_tpu_interpret_mode():
            return pullback(gradients)

    differentiable.defvjp(functools.partial(jax.vjp, function), backward)
    return differentiable


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` and its backward pass, with every `pallas_call` interpreted whatever its own `interpret` says."""

    @functools.wraps(function, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        traced = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)}

        def call(arrays: dict[int, Any]) -> Any:
            args, kwargs = tree.unflatten([arrays.get(index, leaf) for index, leaf in enumerate(leaves)])
            with pltpu.force_tpu_interpret_mode():
                return function(*args, **kwargs)

        try:
            return _in_both_passes(call)(traced) if traced else jax.block_until_ready(call({}))
        except Exception:
            pltpu.reset_tpu_interpret_mode_state()  # A kernel that raised leaves its simulated memory behind.
            raise

    return run
