"""The routed mixture of experts: the device routes, the host sorts the routes, and two grouped products follow."""

import numpy as np

from goldref.kernels.shapes import moe_shape
from goldref.kernels.vulkan.gpu import Array, Gpu, Tensor, ceil_div, common_dtype, quads, require_short_loops
from goldref.kernels.vulkan.planes import FLOAT32_PLANES, Planes
from goldref.kernels.vulkan.product import cut_strips, launch_product, tile_side
from goldref.kernels.vulkan.weights import weight_arguments


def _route(gpu: Gpu, router_logits: Array, top_k: int, renormalize: bool) -> tuple[Array, Tensor]:
    """The expert and the weight of each route, where route `token * top_k + rank` is a token's `rank`-th choice."""
    tokens, experts = router_logits.shape
    require_short_loops(experts + top_k, f"E = {experts}")
    choices = gpu.zeros((tokens * top_k,), np.uint32)
    weights = gpu.zeros((tokens * top_k,))
    logits = gpu.upload(router_logits.astype(np.float32))
    shared = {"logits": logits, "choices": choices, "tokens": tokens, "experts": experts, "top_k": top_k}
    gpu.shader("moe_choose").launch_threads(tokens * experts, **shared)
    gpu.shader("moe_weigh").launch_threads(tokens, weights=weights, renormalize=renormalize, **shared)
    return gpu.download(choices), weights


def moe(
    gpu: Gpu,
    x: Array,
    router_logits: Array,
    w_gate: Array,
    w_up: Array,
    w_down: Array,
    *,
    top_k: int,
    renormalize: bool = True,
    quantization: tuple[str, str, str] | None = None,
    planes: Planes = FLOAT32_PLANES,
) -> Array:
    """The sum over each token's top_k experts of weight * w_down (silu(w_gate x) * (w_up x)), summed in float32."""
    shape = moe_shape(x, router_logits, w_gate, w_up, w_down, top_k, quantization)
    dtype = common_dtype(x=x) if quantization else common_dtype(x=x, w_gate=w_gate, w_up=w_up, w_down=w_down)
    stored = {"weights": "blocks" if quantization else "dense"}
    choices, weights = _route(gpu, router_logits, top_k, renormalize)

    routes = gpu.upload(np.argsort(choices, kind="stable").astype(np.uint32))
    loads = np.bincount(choices, minlength=shape.experts)
    mean_load = choices.size // max(1, int(np.count_nonzero(loads)))
    side = tile_side(gpu, min(mean_load, shape.hidden, 2 * shape.intermediate))
    strips = cut_strips(gpu, side, rows=loads, left_starts=np.cumsum(loads) - loads, matrices=np.arange(shape.experts))

    hidden = gpu.zeros((choices.size, shape.intermediate))
    launch_product(
        gpu,
        "moe_gate_up",
        dtype,
        strips,
        depth=shape.hidden,
        columns=4 * ceil_div(shape.intermediate, 2),
        right_is_transposed=True,
        intermediate=shape.intermediate,
        top_k=top_k,
        routes=routes,
        x=gpu.upload(x),
        hidden=hidden,
        constants=stored,
        **weight_arguments(gpu, quantization and quantization[:2], w_gate=w_gate, w_up=w_up),
    )
    expert_outputs = gpu.zeros((choices.size, shape.hidden))
    launch_product(
        gpu,
        "moe_down",
        dtype,
        strips,
        depth=shape.intermediate,
        columns=shape.hidden,
        right_is_transposed=True,
        routes=routes,
        expert_outputs=expert_outputs,
        constants=stored | {"plane": planes.format},
        **planes.hold(gpu, "hidden", hidden),
        **weight_arguments(gpu, quantization and quantization[2:], w_down=w_down),
    )
    out = gpu.zeros(x.shape, x.dtype)
    gpu.shader("moe_combine", dtype=dtype, plane=planes.format).launch_threads(
        out.quads,
        hidden_quads=quads(shape.hidden),
        top_k=top_k,
        weights=weights,
        out=out,
        **planes.hold(gpu, "expert_outputs", expert_outputs),
    )
    return gpu.download(out)
