"""MLX's own matmul and attention."""

from dataclasses import replace

import mlx.core as mx

from goldref.kernels.backend import Kernel


def matmul(a: mx.array, b: mx.array) -> mx.array:
    return mx.matmul(a, b, stream=mx.cpu)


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
    return mx.fast.scaled_dot_product_attention(
        q, k, v, scale=scale, mask="causal" if causal else mask, sinks=sinks, stream=mx.cpu
    )


_SDPA = Kernel(
    "mlx", "sdpa", sdpa, "mlx", conventions={"empty_rows": "unspecified"}, library="mlx", differentiable=True
)

CPU_KERNELS = (
    Kernel("mlx", "matmul", matmul, "mlx", library="mlx"),
    _SDPA,
    # Its half-precision scores are a known failure that can show in any case. Declared, they hide no other fault.
    replace(_SDPA, name="mlx-half-scores", dtypes=("float16", "bfloat16"), precision=("half-scores",)),
)
