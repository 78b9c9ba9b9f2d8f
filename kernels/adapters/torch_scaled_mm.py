"""`torch._scaled_mm`, with a scale for each tensor, or for each row and column."""

from collections.abc import Iterator

import torch

from goldref.kernels.adapters.place import Place
from goldref.kernels.backend import Kernel


def scaled_mm(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    *,
    block: tuple[int, int, int],
    out_dtype: str,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    # It wants a stride of 1 even along an axis of one scale, which `contiguous` would leave as it is.
    scales = (x.clone(memory_format=torch.contiguous_format) for x in (a_scale, b_scale))
    return torch._scaled_mm(a, b, *scales, bias=bias, out_dtype=getattr(torch, out_dtype))


def kernels(place: Place) -> Iterator[Kernel]:
    """On CUDA it has other limits on sizes, layouts and dtypes, which have not been tried."""
    if device := place.device({"cpu": "cpu"}):
        schemes = [f"{each}-{format}" for each in ("tensor", "row") for format in ("e4m3", "e5m2", "e4m3fnuz")]
        yield Kernel("torch-scaled-mm", "scaled_matmul", scaled_mm, "torch", device, limits={"scheme": schemes})
