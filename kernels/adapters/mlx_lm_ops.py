"""mlx-lm's gated delta rule, and its Qwen3 mixture of experts on SwitchGLU."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
from mlx_lm.models import gated_delta
from mlx_lm.models.qwen3_moe import Qwen3MoeSparseMoeBlock

from goldref.kernels.adapters.declarations import of_hardware
from goldref.kernels.adapters.mlx_ops import device_at, multiplying_at, on
from goldref.kernels.adapters.place import Place
from goldref.kernels.adapters.restrictions import require_usual_scale
from goldref.kernels.backend import DTYPES, Kernel


def delta_rule(
    advance: Callable[..., Any],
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
    if not l2norm:
        q = q * scale
    elif hasattr(gated_delta, "normalize_qk"):
        require_usual_scale(scale, k.shape[-1])
        q, k = gated_delta.normalize_qk(q, k, inv_scale=scale, eps=1e-6)
    else:
        raise NotImplementedError("this mlx-lm leaves the L2 norm to each model")
    if initial_state is None:
        initial_state = mx.zeros((v.shape[0], *v.shape[2:], k.shape[-1]))
    return advance(q, k, v, g, beta, initial_state)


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
    experts, intermediate, hidden = w_gate.shape
    sizes = {"hidden_size": hidden, "moe_intermediate_size": intermediate, "num_experts": experts}
    block = Qwen3MoeSparseMoeBlock(SimpleNamespace(**sizes, num_experts_per_tok=top_k, norm_topk_prob=renormalize))
    block.gate = lambda _: router_logits
    layers = block.switch_mlp
    layers.gate_proj.weight, layers.up_proj.weight, layers.down_proj.weight = w_gate, w_up, w_down
    return block(x)


def kernels(place: Place) -> Iterator[Kernel]:
    if not (device := device_at(place)):
        return
    looped = on(device, partial(delta_rule, gated_delta.gated_delta_ops))
    rule = Kernel("mlx-lm", "delta_rule", looped, "mlx", conventions={"state": "VK", "gate": "decay"})
    yield (rule := replace(rule, precision=of_hardware(place.backend)))
    if place.backend == "metal":
        fused = on(device, partial(delta_rule, gated_delta.gated_delta_kernel))
        yield replace(rule, name="mlx-lm-kernel", function=fused, limits={"K": "multiple of 32"})
    # On a CPU, gather_mm takes only float32.
    dtypes = ("float32",) if device == "cpu" else DTYPES
    yield from multiplying_at(place, Kernel("mlx-lm", "moe", on(device, moe), "mlx", dtypes=dtypes))
