"""The attention kernels that JAX ships in Pallas: flash for GPUs, and flash and splash for TPUs."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

from goldref.kernels.adapters.jax_ops import device_at, float32_products
from goldref.kernels.adapters.place import Place
from goldref.kernels.backend import Kernel

#: Each shape and set of options takes a second or more to compile, and these share a few.
_QUICK = (
    "normal|peaked|outliers|values-.*|large-.*|small-q.*|scores-.*|common-shift-\\d+|nan-query-Lk70|rising-scores|"
    "late-spike|causal|causal-Lq129-Lk300|junk-in-future-keys|window|softcap|sinks|sinks-far-.*|grouped|"
    "boolean-mask|additive-mask|empty-rows.*"
)
_TILES = {"Lq": "multiple of 128", "Lk": "multiple of 128"}
_TPU_DTYPES = ("float32", "bfloat16")


def gpu_flash(
    interpret: bool, q: jax.Array, k: jax.Array, v: jax.Array, *, scale: float, causal: bool = False
) -> jax.Array:
    from jax.experimental.pallas.ops.gpu.attention import mha

    return mha(q, k, v, None, sm_scale=scale, causal=causal, interpret=interpret)


def tpu_flash(
    interpret: bool,
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    *,
    scale: float,
    causal: bool = False,
    mask: jax.Array | None = None,
) -> jax.Array:
    if mask is not None:
        if mask.dtype == bool or scale <= 0:
            raise NotImplementedError("it takes only a bias, which it adds before the scale")
        # A finite stand-in for minus infinity must stay finite.
        bias = jnp.maximum(mask.astype(jnp.float32) / scale, jnp.finfo(jnp.float32).min)
        mask = jnp.broadcast_to(jnp.where(jnp.isfinite(mask), bias, mask), (*q.shape[:3], k.shape[2]))
    with pltpu.force_tpu_interpret_mode(True) if interpret else nullcontext():
        return flash_attention(q, k, v, mask, causal=causal, sm_scale=scale)


@cache
def _splash_kernel(
    heads: int,
    lengths: tuple[int, int],
    causal: bool,
    window: tuple[int, int] | None,
    softcap: float | None,
    interpret: bool,
) -> Callable[..., Any]:
    offset = lengths[1] - lengths[0]
    if window:
        mask = splash.LocalMask(lengths, (window[0], 0 if causal else window[1]), offset)
    else:
        mask = splash.CausalMask(lengths, offset) if causal else splash.FullMask(lengths)
    masks = splash.MultiHeadMask([mask] * heads)
    return splash.make_splash_mha_single_device(masks, attn_logits_soft_cap=softcap, interpret=interpret)


def tpu_splash(
    interpret: bool,
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    *,
    scale: float,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    sinks: jax.Array | None = None,
) -> jax.Array:
    attend = _splash_kernel(q.shape[1], (q.shape[2], k.shape[2]), causal, window, softcap, interpret)
    # It takes one sequence, and leaves the scale to its caller.
    scaled = (q * np.float32(scale)).astype(q.dtype)
    return jnp.stack([attend(*sequence, sinks=sinks) for sequence in zip(scaled, k, v, strict=True)])


_GPU_FLASH = Kernel(
    "pallas-gpu-flash",
    "sdpa",
    gpu_flash,
    conventions={"layout": "BLHD", "alignment": "top-left"},
    limits={**_TILES, "D": "at least 16", "Dv": "D", "Hkv": "Hq"},
)
_TPU_FLASH = Kernel(
    "pallas-tpu-flash",
    "sdpa",
    tpu_flash,
    dtypes=_TPU_DTYPES,
    conventions={"alignment": "top-left", "empty_rows": "unspecified"},
    limits={**_TILES, "D": "at most 128", "Dv": "D", "Hkv": "Hq"},
)
_TPU_SPLASH = Kernel(
    "pallas-tpu-splash",
    "sdpa",
    tpu_splash,
    dtypes=_TPU_DTYPES,
    conventions={"empty_rows": "unspecified"},
    limits=_TILES,
)


def kernels(place: Place) -> Iterator[Kernel]:
    has_gpu_flash = find_spec("jax.experimental.pallas.ops.gpu.attention") is not None  # JAX 0.12 has dropped it.
    for backend, kernel in (*[("cuda", _GPU_FLASH)] * has_gpu_flash, ("tpu", _TPU_FLASH), ("tpu", _TPU_SPLASH)):
        interpret = place.interprets(backend)
        if interpret or device_at(place) == backend:
            device = "cpu" if interpret else backend
            yield replace(
                kernel,
                name=kernel.name + "-emulated" * interpret,
                function=partial(kernel.function, interpret),
                framework="jax",
                device=device,
                precision=float32_products(device),
                quick_cases=_QUICK,
            )
