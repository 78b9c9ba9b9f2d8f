"""torch's own matmul and attention."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from goldref.kernels.adapters.declarations import of_hardware, of_torch_efficient_attention, of_torch_products
from goldref.kernels.adapters.place import TORCH_DEVICES, Place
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


def sdpa_by(backend: SDPBackend) -> Callable[..., torch.Tensor]:
    """`sdpa` with one implementation forced. Inputs which that one declines are unsupported."""

    @wraps(sdpa)
    def forced(*arrays: torch.Tensor, **options: Any) -> torch.Tensor:
        # torch gives its reasons for declining as warnings.
        with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"):
            try:
                return sdpa(*arrays, **options)
            except RuntimeError as error:
                if str(error).startswith(("No available kernel", "No viable backend")):
                    raise NotImplementedError(f"{backend.name} declines these inputs") from error
                raise

    return forced


def sdpa_and_lse(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    scale: float,
    causal: bool = False,
    mask: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The CPU's flash attention, as ring attention calls it. The public function keeps the LSE to itself."""
    # What follows is left to the caller, as the public function sees to it.
    if q.shape[-1] != v.shape[-1]:
        raise NotImplementedError("its values must be as wide as its keys")
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))
    if mask is not None:
        bias = torch.where(mask, 0.0, -torch.inf).to(q.dtype) if mask.dtype == torch.bool else mask
        mask = bias[(None,) * (q.ndim - mask.ndim)]
    flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return flash(q, k, v, is_causal=causal, attn_mask=mask, scale=scale)


_CONVENTIONS = {"alignment": "top-left"}
#: The LSE of an empty row is 0.
_WITH_LSE = {**_CONVENTIONS, "return_lse": "always", "lse_empty": "unspecified"}

CPU_KERNELS = (
    Kernel("torch", "matmul", matmul, "torch", "cpu", library="torch"),
    Kernel("torch", "sdpa", sdpa, "torch", "cpu", conventions=_CONVENTIONS, library="torch", differentiable=True),
)

#: Each implementation of attention, and the devices that have it.
_SDPA_BACKENDS = {
    "math": (SDPBackend.MATH, ("cpu", "cuda", "mps")),
    "flash": (SDPBackend.FLASH_ATTENTION, ("cpu", "cuda")),
    "efficient": (SDPBackend.EFFICIENT_ATTENTION, ("cuda",)),
    "cudnn": (SDPBackend.CUDNN_ATTENTION, ("cuda",)),
}


def kernels(place: Place) -> Iterator[Kernel]:
    if device := place.device(TORCH_DEVICES):
        product, attention = (replace(kernel, device=device) for kernel in CPU_KERNELS)
        yield replace(product, precision=of_torch_products(place.backend))
        yield replace(attention, precision=of_torch_efficient_attention(place.backend))
        if device == "cpu":
            yield replace(attention, name="torch-lse", function=sdpa_and_lse, conventions=_WITH_LSE)
        for name, (backend, devices) in _SDPA_BACKENDS.items():
            if device in devices:
                precision = (of_torch_efficient_attention if name == "efficient" else of_hardware)(place.backend)
                yield replace(attention, name=f"torch-{name}", function=sdpa_by(backend), precision=precision)
