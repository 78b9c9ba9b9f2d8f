"""The gated delta rule's entry points: what the recurrent and the chunked form have in common."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from goldref.kernels.cuda import delta_chunked, delta_recurrent
from goldref.kernels.cuda.primitives import block_indices
from goldref.kernels.cuda.tiles import cover_head, launch_options
from goldref.kernels.shapes import delta_rule_shape

Result = tuple[torch.Tensor, torch.Tensor]


@triton.jit
def l2norm_kernel(
    x: tl.tensor, out: tl.tensor, row_count: tl.tensor, DIM: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    rows, dims = block_indices(tl.program_id(0), ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
    offsets, live = rows * DIM + dims, (rows < row_count) & (dims < DIM)
    vectors = tl.load(x + offsets, live, other=0.0).to(tl.float32)
    lengths = tl.sqrt_rn(tl.sum(vectors * vectors, 1, keep_dims=True) + 1e-6)
    tl.store(out + offsets, tl.div_rn(vectors, lengths), live)


def _normalized(x: torch.Tensor) -> torch.Tensor:
    """Each row of a contiguous `x` over sqrt(sum(x^2) + 1e-6), in float32."""
    out = torch.empty_like(x, dtype=torch.float32)
    row_count, block = x.shape[:-1].numel(), cover_head(x.shape[-1])
    rows = 4096 // block
    l2norm_kernel[(triton.cdiv(row_count, rows),)](
        x, out, row_count, DIM=x.shape[-1], ROWS=rows, BLOCK=block, **launch_options()
    )
    return out


def _entry_point(launch: Callable[..., None], *, kda: bool = False) -> Callable[..., Result]:
    def delta_rule(
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        g: torch.Tensor,
        beta: torch.Tensor,
        *,
        scale: float,
        initial_state: torch.Tensor | None = None,
        l2norm: bool = False,
        cu_seqlens: torch.Tensor | None = None,
    ) -> Result:
        """Per token, S <- exp(g) S; S <- S + k (beta (v - S^T k))^T; out = scale S^T q. Returns (out, final S).

        q and k are [B, T, Hk, K], v is [B, T, Hv, V], g and beta are [B, T, Hv], and S is float32 [N, Hv, K, V].
        KDA's g is [B, T, Hv, K], a gate for each row of S.
        """
        shape = delta_rule_shape(q, k, v, g, beta, initial_state, cu_seqlens, kda=kda)
        out = q.new_empty(v.shape)
        # The kernels see one packed run of tokens.
        if cu_seqlens is None:  # Made on the device, since a CUDA graph cannot capture a copy from the host.
            offsets = torch.arange(shape.batch + 1, device=q.device) * shape.tokens
        else:
            offsets = torch.tensor(shape.offsets, dtype=torch.int64, device=q.device)
        final = q.new_empty(shape.state, dtype=torch.float32)
        initial = torch.zeros_like(final) if initial_state is None else initial_state.float().contiguous()
        q, k, v, g, beta = (x.contiguous() for x in (q, k, v, g, beta))
        if l2norm:
            q, k = _normalized(q), _normalized(k)
        launch(shape, (q, k, v, g, beta), offsets, initial, final, out, float(scale))
        return out, final

    return delta_rule


recurrent_delta_rule = _entry_point(delta_recurrent.launch)
chunked_delta_rule = _entry_point(delta_chunked.launch)
recurrent_kda = _entry_point(delta_recurrent.launch, kda=True)
chunked_kda = _entry_point(delta_chunked.launch, kda=True)
