import math
from functools import partial

import numpy as np

from .. import products
from ..plain.sdpa import Attention, OnlineAttention, SplitAttention
from .flash import FlashAttention2, FlashAttention4, FlashDecoding, TensorCoreAttention
from .subject import FLOAT32, HALVES, subjects_of

LOG2_E = math.log2(math.e)


class Normalised(Attention):
    """Finish the softmax before the product with V."""

    def average(self, weights, v, total):
        return self.product(self.divide(weights, total), v)


class Sequential(Attention):
    def total(self, weights):
        return np.cumsum(weights, -1)[..., -1:]


class LastBlockFirst(OnlineAttention):
    """Visit the keys from the end, and sum the weights as they were rounded for the product."""

    def blocks(self, keys):
        return super().blocks(keys)[::-1]

    def total(self, weights):
        return super().total(self.activation(weights))


class Prescaled(Attention):
    """Scale q before the product, and so round it to the input type, as eager attention often does."""

    def scores(self, q, k, scale):
        return self.product(q * scale, k.mT)


class BaseTwo(OnlineAttention):
    """Fold the scale and log2(e) into a float32 q, and exponentiate in base two."""

    def scores(self, q, k, scale):
        return self.multiply(q * (scale * LOG2_E), k.mT)

    def cap(self, scores, softcap):
        return super().cap(scores, softcap * LOG2_E)

    def add_bias(self, scores, bias):
        # The most negative finite bias must stay finite.
        finite = np.maximum(bias * LOG2_E, np.finfo(np.float32).min)
        return super().add_bias(scores, np.where(bias == -np.inf, bias, finite))

    def attend(self, scores, v, sinks):
        return super().attend(scores, v, sinks * LOG2_E)

    def exp(self, x):
        return np.exp2(x)


def torch_attention(q, k, v, *, scale, causal=False, mask=None, window=None, softcap=None, sinks=None):
    """Eager attention, with the sink as one more column of the softmax."""
    import torch

    queries, keys = q.shape[2], k.shape[2]
    k, v = (x.float().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.float() @ k.mT * scale
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    visible = torch.ones(queries, keys, dtype=torch.bool)
    if causal:
        visible = visible.tril(keys - queries)
    if window is not None:
        visible = visible.triu(keys - queries - window[0]).tril(keys - queries + window[1])
    if mask is not None and mask.dtype == torch.bool:
        visible = visible & mask
    elif mask is not None:
        scores, visible = scores + mask.float(), visible & ~mask.isneginf()
    sink = torch.tensor(-math.inf) if sinks is None else sinks[:, None, None]
    logits = torch.cat([scores.where(visible, -math.inf), sink.expand(*scores.shape[:3], 1)], -1)
    weights = logits.softmax(-1)[..., :keys].where(visible, 0)
    return (weights @ v).to(q.dtype)


subject = subjects_of("sdpa")
SUBJECTS = [
    subject("naive", Normalised()),
    subject("normalised-narrow", Normalised(narrow=True), dtypes=HALVES),
    subject("unnormalised-narrow", Attention(narrow=True)),
    subject("prescaled-narrow", Prescaled(narrow=True)),
    subject("sequential", Sequential(products.sequential)),
    subject("float64", Attention(working=np.float64)),
    subject("online-16", OnlineAttention(block=16)),
    subject("online-64-narrow", OnlineAttention(block=64, narrow=True)),
    subject("online-128-reversed-narrow", LastBlockFirst(block=128, narrow=True)),
    subject("exp2-32-narrow", BaseTwo(block=32, narrow=True)),
    subject("split-kv-4", SplitAttention(splits=4)),
    subject("split-kv-7-narrow", SplitAttention(splits=7, narrow=True)),
    subject("torch", torch_attention, framework="torch"),
    subject("tf32", OnlineAttention(products.tf32), dtypes=FLOAT32, precision=("tf32",)),
    subject("bf16x3", Normalised(partial(products.multipass, count=2)), dtypes=FLOAT32, precision=("bf16x3",)),
    subject(
        "tensor-core",
        Attention(partial(products.tensor_core, block=16), narrow=True),
        dtypes=HALVES,
        precision=("tensor-core",),
    ),
    subject("gpu-v100", TensorCoreAttention("v100"), dtypes=("float16",)),
    subject("gpu-a100", TensorCoreAttention("a100"), dtypes=HALVES),
    subject("gpu-h100", TensorCoreAttention("h100", block=128), dtypes=HALVES),
    subject("gpu-flash-2", FlashAttention2("a100"), dtypes=HALVES),
    subject("gpu-flash-4", FlashAttention4("b200", block=128), dtypes=HALVES),
    subject("gpu-flash-decoding", FlashDecoding("h100"), dtypes=HALVES),
    subject("gpu-tf32x3", OnlineAttention(products.tf32x3), dtypes=FLOAT32, precision=("tf32x3",)),
]
