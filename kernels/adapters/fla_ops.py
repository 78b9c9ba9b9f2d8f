"""The gated delta rule and KDA of flash-linear-attention: of each, its two in plain torch and its two in Triton."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fla.ops import kda
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule, naive
from torch import Tensor

from goldref.kernels.adapters.declarations import of_hardware
from goldref.kernels.adapters.place import TORCH_DEVICES, Place
from goldref.kernels.backend import Kernel

#: The interpreter takes milliseconds for each token and each eight columns of the state.
_INTERPRETED = "golden-.*|normal|.*decode|scale-state-l2norm-packed-grouped|l2norm-norm-.*|packed-empty-sequences"


def in_torch(
    advance: Callable[..., Any],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    scale: float,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    out, state = advance(q, k, v, g=g, beta=beta, scale=scale, initial_state=initial_state, output_final_state=True)
    return out.to(q.dtype), state


def in_triton(
    advance: Callable[..., Any],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    scale: float,
    initial_state: Tensor | None = None,
    l2norm: bool = False,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    options = {"scale": scale, "initial_state": initial_state, "use_qk_l2norm_in_kernel": l2norm}
    return advance(q, k, v, g=g, beta=beta, cu_seqlens=cu_seqlens, output_final_state=True, **options)


def kernels(place: Place) -> Iterator[Kernel]:
    if device := place.device(TORCH_DEVICES):
        plain = partial(Kernel, framework="torch", device=device, precision=of_hardware(place.backend))
        rules = {"recurrent": naive.naive_recurrent_gated_delta_rule, "chunked": naive.naive_chunk_gated_delta_rule}
        for form, rule in rules.items():
            yield plain(f"fla-naive-{form}", "delta_rule", partial(in_torch, rule), limits={"Hk": "Hv"})
        yield plain("fla-naive-recurrent", "kda", partial(in_torch, kda.naive_recurrent_kda))
        yield plain("fla-naive-chunked", "kda", partial(in_torch, kda.naive_chunk_kda), limits={"T": "multiple of 64"})
    yield from _in_triton(place, "delta_rule", fused_recurrent_gated_delta_rule, chunk_gated_delta_rule)
    yield from _in_triton(place, "kda", kda.fused_recurrent_kda, kda.chunk_kda)


def _in_triton(place: Place, op: str, by_token: Callable[..., Any], by_chunk: Callable[..., Any]) -> Iterator[Kernel]:
    device = place.device(TORCH_DEVICES)
    kernel = partial(Kernel, op=op, framework="torch", device=device or "cpu")
    fused = kernel("fla-recurrent", function=partial(in_triton, by_token))
    if device == "cuda":
        yield fused
        chunked = kernel("fla-chunked", function=partial(in_triton, by_chunk), limits={"K": "at most 256"})
        yield replace(chunked, dtypes=("float16", "bfloat16"), precision=("tensor-core",))
    elif place.interprets("cuda"):
        from goldref.kernels.cuda.emulator import emulated

        yield replace(fused, name="fla-recurrent-emulated", function=emulated(fused.function), quick_cases=_INTERPRETED)
