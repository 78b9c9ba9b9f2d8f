"""Which shared key head each query or value head reads."""

import numpy as np

from goldref.reference.formats import Array


def share_heads(x: Array, count: int, mapping: str) -> Array:
    """Spread axis 1 of `x` over `count` heads: head h reads h // ratio if "grouped", and h mod heads if "tiled"."""
    heads = x.shape[1]
    if heads == count:
        return x
    index = np.arange(count)
    return x[:, index % heads if mapping == "tiled" else index // (count // heads)]
