"""MLX's own matmul, attention and Muon."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

import mlx.core as mx
from mlx.optimizers import Muon

from goldref.kernels.adapters.declarations import in_float32_only, of_hardware, of_mlx_float32_products
from goldref.kernels.adapters.place import Place
from goldref.kernels.adapters.restrictions import Triple, repeated_triple
from goldref.kernels.backend import Kernel

_MUON_TRIPLE, _MUON_EPS = (3.4445, -4.7750, 2.0315), 1e-7


def matmul(a: mx.array, b: mx.array) -> mx.array:
    return mx.matmul(a, b)


def sdpa(
    q: mx.array,
    k: mx.array,
    v: mx.array,
    *,
    scale: float,
    causal: bool = False,
    mask: mx.array | None = None,
    sinks: mx.array | None = None,
) -> mx.array:
    if causal and mask is not None:
        raise NotImplementedError("MLX takes a causal mask or an array, not both")
    if sinks is not None and sinks.dtype != q.dtype:
        raise NotImplementedError("MLX takes sinks only in the dtype of q")
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask="causal" if causal else mask, sinks=sinks)


def muon(x: mx.array, *, coefficients: Sequence[Triple], norm_scale: float, eps: float) -> mx.array:
    if (tuple(repeated_triple(coefficients, norm_scale)), eps) != (_MUON_TRIPLE, _MUON_EPS):
        raise NotImplementedError("its coefficients and eps are always those of classic Muon")
    orthogonalise = Muon(learning_rate=1.0)._zeropower_via_newtonschulz5
    matrices = x.reshape(-1, *x.shape[-2:])
    return mx.stack([orthogonalise(matrix, len(coefficients)) for matrix in matrices]).reshape(x.shape)


def device_at(place: Place) -> str | None:
    has_gpu = {"cuda": mx.cuda.is_available(), "metal": mx.metal.is_available()}
    return place.device({"cpu": "cpu"} | {backend: "gpu" for backend, has in has_gpu.items() if has})


def multiplying_at(place: Place, kernel: Kernel) -> Iterator[Kernel]:
    """A kernel that uses MLX's matrix products, with what they do there declared."""
    architecture = str(mx.device_info().get("architecture", "")) if place.backend == "metal" else ""
    kernel = replace(kernel, precision=(*kernel.precision, *of_hardware(place.backend)))
    return in_float32_only(kernel, of_mlx_float32_products(place.backend, architecture))


def on(device: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """MLX's arrays have no device: an operation runs wherever the stream is when it is called."""

    @wraps(function)
    def placed(*arrays: mx.array, **options: Any) -> Any:
        with mx.stream(getattr(mx, device)):
            return function(*arrays, **options)

    return placed


_SDPA = Kernel(
    "mlx", "sdpa", sdpa, "mlx", conventions={"empty_rows": "unspecified"}, library="mlx", differentiable=True
)

_KERNELS = (
    Kernel("mlx", "matmul", matmul, "mlx", library="mlx"),
    _SDPA,
    # Its half-precision scores are a known failure that can show in any case. Declared, they hide no other fault.
    replace(_SDPA, name="mlx-half-scores", dtypes=("float16", "bfloat16"), precision=("half-scores",)),
)
CPU_KERNELS = tuple(replace(kernel, function=on("cpu", kernel.function)) for kernel in _KERNELS)


def kernels(place: Place) -> Iterator[Kernel]:
    if device := device_at(place):
        for kernel in (*_KERNELS, Kernel("mlx-muon", "polar_express", muon, "mlx")):
            yield from multiplying_at(place, replace(kernel, function=on(device, kernel.function)))
