"""torch's flex attention, unfused and compiled."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from packaging.version import Version

from goldref.kernels.adapters.declarations import of_torch_products
from goldref.kernels.adapters.place import Place
from goldref.kernels.backend import Kernel
from goldref.kernels.shapes import sdpa_shape

#: Each shape and each set of options is traced anew, and for the fused kernel built by a C++ or Triton compiler.
_TRACED = "(?!edge-|heads-|one-key-D|.*-(scale|grouped)$).*"
_COMPILED = "normal|peaked|values-.*|causal-window-softcap|empty-rows|nan-query-Lk70|scores-largest|outliers"
#: The first torch whose Dynamo has `recompile_limit`.
_OLDEST_TORCH = (2, 7)


def sdpa_through(attend: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    from torch.nn.attention.flex_attention import create_block_mask

    def sdpa(
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        *,
        scale: float,
        causal: bool = False,
        mask: torch.Tensor | None = None,
        window: tuple[int, int] | None = None,
        softcap: float | None = None,
    ) -> torch.Tensor:
        sdpa_shape(q, k, v)  # Once a trace has raised, Dynamo runs that function unfused ever after.
        batch, heads, queries, keys = scores = (*q.shape[:3], k.shape[2])
        mask = None if mask is None else mask.expand(scores).contiguous()
        keep, bias = (mask, None) if mask is not None and mask.dtype == torch.bool else (None, mask)
        left, right = window or (keys, queries)
        right = 0 if causal else right

        def is_visible(b: torch.Tensor, h: torch.Tensor, i: torch.Tensor, j: torch.Tensor) -> torch.Tensor:
            distance = j - i - (keys - queries)
            within = (distance >= -left) & (distance <= right)
            return within if keep is None else within & keep[b, h, i, j]

        def modified(
            score: torch.Tensor, b: torch.Tensor, h: torch.Tensor, i: torch.Tensor, j: torch.Tensor
        ) -> torch.Tensor:
            score = score if softcap is None else softcap * torch.tanh(score / softcap)
            return score if bias is None else score + bias[b, h, i, j]

        is_masked = causal or window or keep is not None
        blocks = create_block_mask(is_visible, batch, heads, queries, keys, q.device) if is_masked else None
        # Past its limit of recompilations, Dynamo would quietly run the unfused kernel in place of the compiled one.
        unlimited = torch._dynamo.config.patch(recompile_limit=2**20, accumulated_recompile_limit=2**20)
        with unlimited, warnings.catch_warnings(action="ignore"):
            return attend(q, k, v, modified, blocks, scale=scale, enable_gqa=heads != k.shape[1])

    return sdpa


def kernels(place: Place) -> Iterator[Kernel]:
    is_recent = Version(torch.__version__).release >= _OLDEST_TORCH
    if is_recent and (device := place.device({"cpu": "cpu", "cuda": "cuda"})):
        from torch.nn.attention.flex_attention import flex_attention

        unfused = Kernel("torch-flex", "sdpa", sdpa_through(flex_attention), "torch", device, quick_cases=_TRACED)
        fused = sdpa_through(torch.compile(flex_attention, dynamic=False, fullgraph=True))
        yield replace(unfused, precision=of_torch_products(place.backend))
        yield replace(unfused, name="torch-flex-compiled", function=fused, quick_cases=_COMPILED)
