"""torch's own matmul and attention."""

import torch

from goldref.kernels.backend import Kernel


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.matmul(a, b)


def sdpa(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    scale: float,
    causal: bool = False,
    mask: torch.Tensor | None = None,
) -> torch.Tensor:
    if causal and mask is not None:
        raise NotImplementedError("torch takes is_causal or attn_mask, not both")
    if mask is not None:
        mask = mask[(None,) * (q.ndim - mask.ndim)]
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, attn_mask=mask, is_causal=causal, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
    )


_CONVENTIONS = {"alignment": "top-left"}

CPU_KERNELS = (
    Kernel("torch", "matmul", matmul, "torch", "cpu", library="torch"),
    Kernel("torch", "sdpa", sdpa, "torch", "cpu", conventions=_CONVENTIONS, library="torch", differentiable=True),
)
