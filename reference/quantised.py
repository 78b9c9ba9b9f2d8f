"""Weights in GGUF's block formats. Their exact values are whatever the `gguf` package dequantises them to."""

from threading import Lock

import gguf
import numpy as np
from cachetools import LRUCache, cached

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array
from goldref.reference.precision import Role, Site

#: Like any operand of a product, a dequantised weight may be rounded to the input dtype.
DEQUANTISED = Site("dequantised", Role.ACTIVATION)
#: So many bytes of decoded weights are kept, of matrices whose blocks take up to so many.
_REMEMBERED, _MOST_BYTES = 2**25, 2**18


def dequantise(blocks: Array, quantization: str) -> Array:
    """uint8 rows of whole blocks, as float32 rows."""
    # gguf works through sixteen rows at a time, so it is much faster on one long row.
    weights = gguf.dequantize(blocks.reshape(1, -1), gguf.GGMLQuantizationType[quantization])
    return weights.reshape(*blocks.shape[:-1], -1)


@cached(LRUCache(_REMEMBERED, lambda weights: weights.nbytes), lock=Lock())
def _remembered(blocks: bytes, shape: tuple[int, ...], quantization: str) -> Array:
    """Each draw decodes the same weights again, as do cases that share them. A draw reads them by columns."""
    return np.ascontiguousarray(dequantise(np.frombuffer(blocks, np.uint8).reshape(shape), quantization).mT).mT


def weight_rows(ar: Arithmetic, w: Array, quantization: str | None) -> Array:
    """A matrix of weights with a row for each output, quantised or not."""
    if quantization is None:
        return ar.lift(w)
    weights = dequantise(w, quantization) if w.size > _MOST_BYTES else _remembered(w.tobytes(), w.shape, quantization)
    return ar.store(DEQUANTISED, ar.lift(weights))
