"""The gated delta rule in its recurrent form."""

import mlx.core as mx

from goldref.kernels.metal.launch import Launcher, Output, blocks
from goldref.kernels.shapes import delta_rule_shape


def delta_rule(
    launch: Launcher,
    q: mx.array,
    k: mx.array,
    v: mx.array,
    g: mx.array,
    beta: mx.array,
    *,
    scale: float,
    initial_state: mx.array | None = None,
    l2norm: bool = False,
    cu_seqlens: mx.array | None = None,
) -> tuple[mx.array, mx.array]:
    """The recurrent gated delta rule, with float32 state."""
    shape = delta_rule_shape(q, k, v, g, beta, initial_state, cu_seqlens)
    constants = launch.shader("delta_rule").constants

    def widen(x: mx.array) -> mx.array:
        rows = shape.batch * shape.tokens * shape.key_heads
        grid = (blocks(rows, constants["SIMDGROUPS"]), 1, 1)
        sizes = {"rows": rows, "key_dim": shape.key_dim}
        return launch("delta_widen", grid, x=x, **sizes, l2norm=l2norm, wide=Output(x.shape))[0]

    out, final_state = launch(
        "delta_rule",
        (blocks(shape.value_dim, constants["SIMDGROUPS"]), shape.value_heads, len(shape.offsets) - 1),
        # Registers are counted at compile time. Rounding K up to a multiple of 128 keeps the builds few.
        SLOTS=blocks(shape.key_dim, 128) * 128 // constants["LANES"],
        q=widen(q),
        k=widen(k),
        v=v,
        g=g,
        beta=beta,
        initial_state=mx.zeros(shape.state, mx.float32) if initial_state is None else initial_state,
        offsets=mx.array(shape.offsets, mx.int32),
        key_heads=shape.key_heads,
        value_heads=shape.value_heads,
        key_dim=shape.key_dim,
        value_dim=shape.value_dim,
        scale=scale,
        out=Output(v.shape, q.dtype),
        final_state=Output(shape.state),
    )
    return out, final_state
