"""The routed mixture of experts. MLX sorts the routes; the shaders do all of the arithmetic."""

import mlx.core as mx

from goldref.kernels.metal.launch import Launcher, Output, blocks
from goldref.kernels.shapes import moe_shape


def moe(
    launch: Launcher,
    x: mx.array,
    router_logits: mx.array,
    w_gate: mx.array,
    w_up: mx.array,
    w_down: mx.array,
    *,
    top_k: int,
    renormalize: bool = True,
) -> mx.array:
    """Routed SwiGLU experts as two grouped products. Everything between x and the output is float32."""
    tokens, experts, hidden, intermediate = moe_shape(x, router_logits, w_gate, w_up, w_down, top_k)
    constants = launch.shader("moe_swiglu").constants
    tile = constants["TILE"]
    chosen, weights = launch(
        "moe_route",
        (blocks(tokens, constants["SIMDGROUPS"]), 1, 1),
        logits=router_logits,
        tokens=tokens,
        experts=experts,
        top_k=top_k,
        renormalize=renormalize,
        chosen=Output((tokens, top_k), mx.int32),
        weights=Output((tokens, top_k)),
    )
    groups = _group_by_expert(chosen.flatten(), experts, tile)
    route_blocks = groups["block_rows"].size
    (activations,) = launch(
        "moe_swiglu",
        (blocks(2 * intermediate, tile), route_blocks, 1),
        x=x,
        w_gate=w_gate,
        w_up=w_up,
        **groups,
        tokens=tokens,
        top_k=top_k,
        hidden=hidden,
        intermediate=intermediate,
        activations=Output((tokens * top_k, intermediate)),
    )
    (results,) = launch(
        "moe_down",
        (blocks(hidden, tile), route_blocks, 1),
        activations=activations,
        w_down=w_down,
        **groups,
        hidden=hidden,
        intermediate=intermediate,
        results=Output((tokens, top_k, hidden)),
    )
    (out,) = launch(
        "moe_combine",
        (blocks(hidden, constants["THREADS"]), tokens, 1),
        results=results,
        weights=weights,
        top_k=top_k,
        hidden=hidden,
        out=Output(x.shape, x.dtype),
    )
    return out


def _group_by_expert(chosen: mx.array, experts: int, tile: int) -> dict[str, mx.array]:
    """The routes sorted by expert, and each expert's run cut into blocks of at most `tile`.

    There are as many blocks as any routing could need, so that the host never waits to read the counts.
    """
    routes = mx.argsort(chosen).astype(mx.int32)
    edges = mx.searchsorted(chosen[routes], mx.arange(experts + 1)).astype(mx.int32)
    starts, ends = edges[:-1], edges[1:]
    own_blocks = (ends - starts + tile - 1) // tile
    blocks_so_far = mx.cumsum(own_blocks)

    block = mx.arange(chosen.size // tile + min(experts, chosen.size))
    # Spare blocks fall to the last expert, past the end of its run.
    expert = mx.minimum(mx.searchsorted(blocks_so_far, block, side="right").astype(mx.int32), experts - 1)
    start = starts[expert] + (block - (blocks_so_far - own_blocks)[expert]) * tile
    rows = mx.minimum(ends[expert] - start, tile)
    return {"routes": routes, "block_expert": expert, "block_start": start, "block_rows": rows}
