"""Weights in GGUF's block formats. Their exact values are whatever the `gguf` package dequantises them to."""

from functools import lru_cache

import gguf
import numpy as np

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array
from goldref.reference.precision import Role, Site

#: Like any operand of a product, a dequantised weight may be rounded to the input dtype.
DEQUANTISED = Site("dequantised", Role.ACTIVATION)
#: So many matrices of up to so many bytes are kept decoded, which takes at most 64 MB.
_REMEMBERED, _MOST_BYTES = 12, 2**18


def dequantise(blocks: Array, quantization: str) -> Array:
    """uint8 rows of whole blocks, as float32 rows."""
    # gguf works through sixteen rows at a time, so it is much faster on one long row.
    weights = gguf.dequantize(blocks.reshape(1, -1), gguf.GGMLQuantizationType[quantization])
    return weights.reshape(*blocks.shape[:-1], -1)


@lru_cache(maxsize=_REMEMBERED)
def _remembered(blocks: bytes, quantization: str) -> Array:
    """Each draw decodes the same weights again."""
    return dequantise(np.frombuffer(blocks, np.uint8), quantization)


def weight_rows(ar: Arithmetic, w: Array, quantization: str | None) -> Array:
    """A matrix of weights with a row for each output, quantised or not."""
    if quantization is None:
        return ar.lift(w)
    weights = dequantise(w, quantization) if w.size > _MOST_BYTES else _remembered(w.tobytes(), quantization)
    return ar.store(DEQUANTISED, ar.lift(weights.reshape(*w.shape[:-1], -1)))
