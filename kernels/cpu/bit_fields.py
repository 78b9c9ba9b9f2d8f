"""Reading the fields of packed blocks, whose bytes are the last axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def half(blocks: Array, start: int) -> Array:
    return blocks[..., start : start + 2].view("<f2").astype(np.float32)


def runs(x: Array, length: int) -> Array:
    return x.reshape(*x.shape[:-1], -1, length)


def joined(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], -1)


def fields(packed: Array, bits: int, run: int = 1, count: int | None = None) -> Array:
    """Each `run` of words gives first the lowest `bits` of every word, then the next, and so on `count` times."""
    words, shifts = runs(packed, run), range(0, bits * count if count else 8 * packed.itemsize, bits)
    return joined(np.concatenate([(words >> shift) & (2**bits - 1) for shift in shifts], axis=-1))


def scaled(levels: Array, scales: Array) -> Array:
    """Each scale is for an equal run of the levels."""
    return levels * scales.repeat(levels.shape[-1] // scales.shape[-1], axis=-1)
