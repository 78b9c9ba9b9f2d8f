"""MLX's MXFP8, MXFP4 and NVFP4 products. MLX has no narrow dtypes, so it takes everything as bytes."""

from collections.abc import Iterator
from functools import partial

import mlx.core as mx

from goldref.kernels.adapters.mlx_ops import device_at, multiplying_at, on
from goldref.kernels.adapters.place import Place
from goldref.kernels.backend import Kernel

_CONVENTIONS = {"packing": "low-first", "b_layout": "NK", "as_bytes": "all"}


def quantized_matmul(
    mode: str,
    a: mx.array,
    b: mx.array,
    a_scale: mx.array,
    b_scale: mx.array,
    *,
    block: tuple[int, int, int],
    out_dtype: str,
    alpha: float = 1.0,
) -> mx.array:
    """MLX takes only the weights quantised, so it first dequantises `a`. float32 holds that exactly."""
    a, b = (mx.contiguous(x).view(mx.uint32) for x in (a, b))
    activations = mx.dequantize(a, a_scale, mode=mode, dtype=mx.float32)
    return (alpha * mx.quantized_matmul(activations, b, b_scale, mode=mode)).astype(getattr(mx, out_dtype))


def kernels(place: Place) -> Iterator[Kernel]:
    if not (device := device_at(place)):
        return
    for mode in ("mxfp8", "mxfp4", "nvfp4"):
        # On the CPU it dequantises 32 elements at a time, even where blocks are 16 long.
        function, limits = on(device, partial(quantized_matmul, mode)), {"scheme": mode, "K": "multiple of 32"}
        kernel = Kernel(f"mlx-{mode}", "scaled_matmul", function, "mlx", conventions=_CONVENTIONS, limits=limits)
        yield from multiplying_at(place, kernel)
