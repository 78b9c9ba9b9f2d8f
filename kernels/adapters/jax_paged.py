"""The ragged paged attention that JAX ships in Pallas, for TPUs."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu.ragged_paged_attention import kernel, ragged_paged_attention

from goldref.kernels.adapters.jax_ops import device_at, float32_products
from goldref.kernels.adapters.place import Place
from goldref.kernels.backend import Kernel

#: Each shape and set of options takes seconds to compile, and these share a few.
_QUICK = (
    "normal|peaked|edge-mixed|common-shift|values-.*|scores-below-minus-100|pages-in-order|moved-from-order|"
    "idle-sequences-(decode|mixed)|padded-batch|window|softcap|fp8|each-sequence-is-sdpa"
)
_QUERIES, _KEYS = 32, 128


def _padded(x: np.ndarray, axis: int, least: int, mode: str = "edge") -> np.ndarray:
    """To a power of two, as its callers pad, so that batches share a compilation."""
    extra = max(least, 1 << (x.shape[axis] - 1).bit_length()) - x.shape[axis]
    return np.pad(x, [(0, extra * (index == axis)) for index in range(x.ndim)], mode)  # type: ignore[call-overload]


def _masked_store(ref: Any, value: jax.Array, *, mask: jax.Array) -> None:
    ref[...] = jnp.where(mask, value, ref[...])


@contextmanager
def _interpreted() -> Iterator[None]:
    """The TPU interpreter cannot reshape a ref. The plain one can, but has no masked store into part of one."""
    # The kernel's own `pltpu`, which from JAX 0.12 is another module than ours.
    with pltpu.force_tpu_interpret_mode(True), patch.object(kernel.pltpu, "store", _masked_store):
        yield


def ragged(
    interpret: bool,
    q: jax.Array,
    k_cache: jax.Array,
    v_cache: jax.Array,
    block_table: jax.Array,
    seq_lens: jax.Array,
    cu_seqlens_q: jax.Array,
    *,
    scale: float,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    k_scale: float | None = None,
    v_scale: float | None = None,
) -> jax.Array:
    """It is causal whatever `causal` says, and is declared so."""
    queries, lengths = np.diff(cu_seqlens_q), np.asarray(seq_lens)
    if (queries > lengths).any():
        raise NotImplementedError("it needs a key for every query")
    if k_cache.dtype.itemsize == 1 and k_cache.shape[2] % 2:
        raise NotImplementedError("it packs two FP8 key heads into a word")
    # Sequences with no keys may only pad the batch's end.
    count = int(np.flatnonzero(lengths)[-1]) + 1
    pages_per_block = max(_KEYS // k_cache.shape[1], 1)
    # Its one cache has each key head beside its value head.
    cache = np.stack([k_cache, v_cache], axis=3).reshape(*k_cache.shape[:2], -1, k_cache.shape[3])
    lengths = _padded(lengths, 0, 16)
    with _interpreted() if interpret else nullcontext():
        out = ragged_paged_attention(
            _padded(np.asarray(q), 0, _QUERIES, "constant"),
            _padded(cache, 0, 64),
            lengths,
            _padded(_padded(np.asarray(block_table), 0, 16), 1, pages_per_block),
            np.pad(cu_seqlens_q, (0, len(lengths) - len(seq_lens)), "edge"),
            np.array([count], np.int32),
            sm_scale=scale,
            sliding_window=window[0] + 1 if window else None,
            soft_cap=softcap,
            k_scale=k_scale,
            v_scale=v_scale,
            num_kv_pages_per_block=pages_per_block,
            num_queries_per_block=_QUERIES,
        )
    return jnp.asarray(np.asarray(out)[: len(q)])


def kernels(place: Place) -> Iterator[Kernel]:
    interpret = place.interprets("tpu")
    if interpret or device_at(place) == "tpu":
        device = "cpu" if interpret else "tpu"
        yield Kernel(
            "pallas-tpu-ragged" + "-emulated" * interpret,
            "paged_attention",
            partial(ragged, interpret),
            framework="jax",
            device=device,
            dtypes=("float32", "bfloat16"),
            precision=float32_products(device),
            conventions={"causality": "built-in"},
            limits={"D": "multiple of 128", "Hkv": [1, 2, 4, 8]},
            quick_cases=_QUICK,
        )
