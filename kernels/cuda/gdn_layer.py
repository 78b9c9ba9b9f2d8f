"""The Gated DeltaNet layer's conv, gates and gated norm. The last two read their slices of a fused output in place."""

import torch
import triton
import triton.language as tl

from goldref.kernels.cuda.delta_rule import chunked_delta_rule, recurrent_delta_rule
from goldref.kernels.cuda.matmul import matmul
from goldref.kernels.cuda.primitives import block_indices
from goldref.kernels.cuda.tiles import cover, cover_head, launch_options
from goldref.kernels.gdn_layer import Parts

#: The elements that one program handles.
TILE = 2048


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    small = tl.exp(-tl.abs(x))
    return tl.div_rn(tl.where(x < 0, small, 1.0), 1 + small)


@triton.jit
def conv_kernel(
    rows: tl.tensor,
    sources: tl.tensor,
    w: tl.tensor,
    out: tl.tensor,
    token_count: tl.tensor,
    channel_count: tl.tensor,
    WIDTH: tl.constexpr,
    TOKENS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    tokens = block_indices(tl.program_id(0), TOKENS)[:, None]
    channels = block_indices(tl.program_id(1), CHANNELS)[None, :]
    live_tokens, live_channels = tokens < token_count, channels < channel_count
    total = tl.zeros((TOKENS, CHANNELS), tl.float32)
    for tap in tl.static_range(WIDTH):
        source = tl.load(sources + tokens * WIDTH + tap, live_tokens, other=0).to(tl.int64)
        inputs = tl.load(rows + source * channel_count + channels, live_channels, other=0.0).to(tl.float32)
        total += inputs * tl.load(w + channels * WIDTH + tap, live_channels, other=0.0).to(tl.float32)
    tl.store(out + tokens * channel_count + channels, total * sigmoid(total), live_tokens & live_channels)


@triton.jit
def gates_kernel(
    b: tl.tensor,
    a: tl.tensor,
    a_log: tl.tensor,
    dt_bias: tl.tensor,
    g: tl.tensor,
    beta: tl.tensor,
    b_strides: tl.tuple,
    a_strides: tl.tuple,
    size: tl.tensor,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = block_indices(tl.program_id(0), BLOCK)
    tokens, heads, live = at // HEADS, at % HEADS, at < size
    strength = tl.load(b + tokens * b_strides[0] + heads * b_strides[1], live, other=0.0).to(tl.float32)
    tl.store(beta + at, sigmoid(strength), live)
    step = tl.load(a + tokens * a_strides[0] + heads * a_strides[1], live, other=0.0).to(tl.float32)
    step += tl.load(dt_bias + heads).to(tl.float32)
    softplus = tl.where(step < 0, 0.0, step) + tl.log(1 + tl.exp(-tl.abs(step)))
    tl.store(g + at, -tl.exp(tl.load(a_log + heads).to(tl.float32)) * softplus, live)


@triton.jit
def gated_norm_kernel(
    o: tl.tensor,
    z: tl.tensor,
    w: tl.tensor,
    out: tl.tensor,
    z_strides: tl.tuple,
    row_count: tl.tensor,
    eps: tl.tensor,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows, dims = block_indices(tl.program_id(0), ROWS)[:, None], block_indices(0, BLOCK)[None, :]
    at, live = rows * DIM + dims, (rows < row_count) & (dims < DIM)
    values = tl.load(o + at, live, other=0.0).to(tl.float32)
    root = tl.sqrt_rn(tl.sum(values * values, 1, keep_dims=True) / DIM + eps)
    gate_at = rows // HEADS * z_strides[0] + rows % HEADS * z_strides[1] + dims * z_strides[2]
    gate = tl.load(z + gate_at, live, other=0.0).to(tl.float32)
    weight = tl.load(w + dims, dims < DIM, other=0.0).to(tl.float32)
    tl.store(out + at, tl.div_rn(values, root) * weight * (gate * sigmoid(gate)), live)


def conv(rows: torch.Tensor, sources: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    (tokens, width), channels = sources.shape, len(w)
    out, block = rows.new_empty((tokens, channels)), cover(channels, most=128)
    conv_kernel[triton.cdiv(tokens, TILE // block), triton.cdiv(channels, block)](
        rows.contiguous(),
        sources.contiguous(),
        w.contiguous(),
        out,
        tokens,
        channels,
        WIDTH=width,
        TOKENS=TILE // block,
        CHANNELS=block,
        **launch_options(),
    )
    return out


def gates(b: torch.Tensor, a: torch.Tensor, *per_head: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    g, beta = (b.new_empty(b.shape, dtype=torch.float32) for _ in range(2))
    a_log, dt_bias = (x.contiguous() for x in per_head)
    gates_kernel[(triton.cdiv(g.numel(), TILE),)](
        b,
        a,
        a_log,
        dt_bias,
        g,
        beta,
        b.stride(),
        a.stride(),
        g.numel(),
        HEADS=b.shape[1],
        BLOCK=TILE,
        **launch_options(),
    )
    return g, beta


def gated_norm(o: torch.Tensor, z: torch.Tensor, w: torch.Tensor, eps: float) -> torch.Tensor:
    tokens, heads, dim = o.shape
    out, block = o.new_empty(o.shape), cover_head(dim)
    gated_norm_kernel[(triton.cdiv(tokens * heads, TILE // block),)](
        o.contiguous(),
        z,
        w.contiguous(),
        out,
        z.stride(),
        tokens * heads,
        float(eps),
        HEADS=heads,
        DIM=dim,
        ROWS=TILE // block,
        BLOCK=block,
        **launch_options(),
    )
    return out


def parts_on(device: str | None) -> Parts:
    return Parts(
        matmul,
        chunked_delta_rule,
        recurrent_delta_rule,
        conv,
        gates,
        gated_norm,
        concatenate=torch.cat,
        upload=lambda x: torch.from_numpy(x).to(device),
        cast=lambda x, like: x.to(like.dtype),
    )
