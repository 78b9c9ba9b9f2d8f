"""Decoders of GGUF's IQ types, whose blocks hold indices into a table. Only the tables are the `gguf` package's."""

from functools import cache

import gguf
import numpy as np

from goldref.kernels.cpu.bit_fields import Array, fields, half, joined, runs, scaled

#: For each byte, -1 at its set bits.
_SIGNS = 1 - 2 * fields(np.arange(256, dtype=np.uint8)[:, None], 1).astype(np.float32)
#: Seven bits stand for eight, since an even number of the weights are negative.
_EVEN_SIGNS = np.column_stack([_SIGNS[:128, :7], _SIGNS[:128].prod(axis=-1)])
#: IQ1's levels are -1, 0 and 1, all moved this far up or down.
_SHIFT = np.float32(1 / 8)


@cache
def _grid(name: str) -> Array:
    """[entries, the 4 or 8 magnitudes of each]."""
    kind = getattr(gguf.quants, name)
    kind.init_grid()
    return kind.grid.reshape(kind.grid_shape)


@cache
def _shifted_grid() -> Array:
    """IQ1's 2,048 entries moved up, and then moved down."""
    return np.concatenate([_grid("IQ1_S") + _SHIFT, _grid("IQ1_S") - _SHIFT])


def _entries(table: Array, indices: Array) -> Array:
    return joined(table.take(indices, axis=0))


def _indices(low_bytes: Array, high_bits: Array) -> Array:
    return low_bytes | high_bits.astype(np.uint16) << 8


def _odd(scale: Array, steps: Array) -> Array:
    """A sub-block's scale is an odd multiple of the block's."""
    return scale * (2 * steps + 1).astype(np.float32)


def _under_words(magnitudes: Array, words: Array, scale: Array) -> Array:
    """Each 32-bit word has four times seven signs, and then the step of its 32 weights."""
    return scaled(magnitudes * _entries(_EVEN_SIGNS, fields(words, 7, count=4)), _odd(scale, words >> 28))


def _iq2_xxs(blocks: Array) -> Array:
    parts = runs(blocks[..., 2:], 8)
    magnitudes = _entries(_grid("IQ2_XXS"), joined(parts[..., :4]))
    return _under_words(magnitudes, parts.view("<u4")[..., 1], half(blocks, 0) / 8)


def _iq3_xxs(blocks: Array) -> Array:
    magnitudes = _entries(_grid("IQ3_XXS"), blocks[..., 2:66])
    return _under_words(magnitudes, blocks[..., 66:].view("<u4"), half(blocks, 0) / 4)


def _iq2_xs(blocks: Array) -> Array:
    words = blocks[..., 2:66].view("<u2")
    levels = _entries(_grid("IQ2_XS"), words & 511) * _entries(_EVEN_SIGNS, words >> 9)
    return scaled(levels, _odd(half(blocks, 0) / 8, fields(blocks[..., 66:], 4)))


def _iq2_s(blocks: Array) -> Array:
    indices = _indices(blocks[..., 2:34], fields(blocks[..., 66:74], 2))
    levels = _entries(_grid("IQ2_S"), indices) * _entries(_SIGNS, blocks[..., 34:66])
    return scaled(levels, _odd(half(blocks, 0) / 8, fields(blocks[..., 74:], 4)))


def _iq3_s(blocks: Array) -> Array:
    indices = _indices(blocks[..., 2:66], np.unpackbits(blocks[..., 66:74], axis=-1, bitorder="little"))
    levels = _entries(_grid("IQ3_S"), indices) * _entries(_SIGNS, blocks[..., 74:106])
    return scaled(levels, _odd(half(blocks, 0), fields(blocks[..., 106:], 4)))


def _iq1_s(blocks: Array) -> Array:
    """Each 16-bit word has the high bits of four indices, their step, and the sign of their shift."""
    words = blocks[..., 34:].view("<u2")
    high_bits = fields(words, 3, count=4) | (words >> 15 << 3).repeat(4, axis=-1)
    levels = _entries(_shifted_grid(), _indices(blocks[..., 2:34], high_bits))
    return scaled(levels, _odd(half(blocks, 0), words >> 12 & 7))


def _iq1_m(blocks: Array) -> Array:
    """Each of the last four 16-bit words has four steps, and then a quarter of the block's scale."""
    words = blocks[..., 48:].view("<u2")
    scale = ((words >> 12) @ np.array([[1], [1 << 4], [1 << 8], [1 << 12]], np.uint16)).view(np.float16)
    levels = _entries(_shifted_grid(), _indices(blocks[..., :32], fields(blocks[..., 32:48], 4)))
    return scaled(levels, _odd(scale.astype(np.float32), fields(words, 3, count=4)))


def _nonlinear(nibbles: Array) -> Array:
    return np.array(gguf.quants.IQ4_NL.kvalues, np.float32).take(fields(nibbles, 4, 16))


def _iq4_nl(blocks: Array) -> Array:
    return half(blocks, 0) * _nonlinear(blocks[..., 2:])


def _iq4_xs(blocks: Array) -> Array:
    steps = (fields(blocks[..., 4:8], 4) | fields(blocks[..., 2:4], 2) << 4).view(np.int8) - 32
    return scaled(_nonlinear(blocks[..., 8:]), half(blocks, 0) * steps)


DECODERS = {
    "IQ1_S": _iq1_s,
    "IQ1_M": _iq1_m,
    "IQ2_XXS": _iq2_xxs,
    "IQ2_XS": _iq2_xs,
    "IQ2_S": _iq2_s,
    "IQ3_XXS": _iq3_xxs,
    "IQ3_S": _iq3_s,
    "IQ4_NL": _iq4_nl,
    "IQ4_XS": _iq4_xs,
}
