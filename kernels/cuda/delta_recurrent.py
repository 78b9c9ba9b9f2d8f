"""The delta rule token by token, all in float32, with the state in registers."""

import torch
import triton
import triton.language as tl

from goldref.kernels.cuda.primitives import exp_rounded
from goldref.kernels.cuda.tiles import cover, cover_head, launch_options
from goldref.kernels.shapes import DeltaRuleShape

#: State entries per program: 32 registers for each thread of four warps.
STATE_TILE = 4096


@triton.jit
def recurrent_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    g: tl.tensor,
    beta: tl.tensor,
    offsets: tl.tensor,
    initial: tl.tensor,
    final: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    KEY_HEADS: tl.constexpr,
    VALUE_HEADS: tl.constexpr,
    KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    HEADS: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
    KDA: tl.constexpr,
) -> None:
    # The state's columns evolve independently, so a program takes a few of one head, or all of several small heads.
    # Every tensor has the axes [head, key dim, value dim].
    head_blocks = tl.cdiv(VALUE_HEADS, HEADS)
    sequence = (tl.program_id(0) // head_blocks).to(tl.int64)
    heads = (tl.program_id(0) % head_blocks * HEADS + tl.arange(0, HEADS))[:, None, None]
    dims = tl.arange(0, KEY_BLOCK)[None, :, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, None, :]
    live_heads = heads < VALUE_HEADS
    live_keys, live_values = live_heads & (dims < KEY_DIM), live_heads & (columns < VALUE_DIM)

    first, end = tl.load(offsets + sequence), tl.load(offsets + sequence + 1)
    key_at = (first * KEY_HEADS + heads // (VALUE_HEADS // KEY_HEADS)) * KEY_DIM + dims
    gate_at = first * VALUE_HEADS + heads
    value_at = gate_at * VALUE_DIM + columns
    state_at = ((sequence * VALUE_HEADS + heads) * KEY_DIM + dims) * VALUE_DIM + columns
    state = tl.load(initial + state_at, live_keys & live_values, other=0.0)
    for _ in range(first, end):
        query = tl.load(q + key_at, live_keys, other=0.0).to(tl.float32)
        key = tl.load(k + key_at, live_keys, other=0.0).to(tl.float32)
        value = tl.load(v + value_at, live_values, other=0.0).to(tl.float32)
        if KDA:
            state *= exp_rounded(tl.load(g + gate_at * KEY_DIM + dims, live_keys, other=0.0))
        else:
            state *= exp_rounded(tl.load(g + gate_at, live_heads, other=0.0))
        update = tl.load(beta + gate_at, live_heads, other=0.0) * (value - tl.sum(state * key, 1, keep_dims=True))
        state = tl.fma(key, update, state)
        tl.store(out + value_at, scale * tl.sum(state * query, 1, keep_dims=True), live_values)
        key_at += KEY_HEADS * KEY_DIM
        gate_at += VALUE_HEADS
        value_at += VALUE_HEADS * VALUE_DIM
    tl.store(final + state_at, state, live_keys & live_values)


def launch(
    shape: DeltaRuleShape,
    inputs: tuple[torch.Tensor, ...],
    offsets: torch.Tensor,
    initial: torch.Tensor,
    final: torch.Tensor,
    out: torch.Tensor,
    scale: float,
) -> None:
    """Fill `out` and `final`, from contiguous (q, k, v, g, beta) and `initial`."""
    key_block = cover_head(shape.key_dim, least=1)
    columns = cover(shape.value_dim, least=1, most=STATE_TILE // key_block)
    heads = cover(shape.value_heads, least=1, most=STATE_TILE // (key_block * columns))
    recurrent_kernel[len(final) * triton.cdiv(shape.value_heads, heads), triton.cdiv(shape.value_dim, columns)](
        *inputs,
        offsets,
        initial,
        final,
        out,
        scale,
        KEY_HEADS=shape.key_heads,
        VALUE_HEADS=shape.value_heads,
        KEY_DIM=shape.key_dim,
        VALUE_DIM=shape.value_dim,
        HEADS=heads,
        KEY_BLOCK=key_block,
        COLUMNS=columns,
        KDA=inputs[3].ndim == 4,
        **launch_options(),
    )
