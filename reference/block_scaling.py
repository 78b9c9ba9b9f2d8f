"""Narrow elements that share one scale a block: FP8, int8, the MX formats and NVFP4.

A `block` gives the lengths of a block along the last axes of an array. The last block on each may be ragged.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goldref.reference.formats import E2M1, E8M0, Array, binade, cast, largest_of, widen


class Scheme(NamedTuple):
    """The dtypes of the elements and of the scales, and the (m, k, n) of a product's blocks. 0 is a whole axis."""

    elements: str
    scales: str
    block: tuple[int, int, int]


_ELEMENTS = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "e4m3fnuz": "float8_e4m3fnuz", "int8": "int8"}
SCHEMES = {
    **{f"tensor-{name}": Scheme(dtype, "float32", (0, 0, 0)) for name, dtype in _ELEMENTS.items()},
    **{f"row-{name}": Scheme(dtype, "float32", (1, 0, 1)) for name, dtype in _ELEMENTS.items()},
    "deepseek": Scheme("float8_e4m3fn", "float32", (1, 128, 128)),
    "mxfp8": Scheme("float8_e4m3fn", E8M0, (1, 32, 1)),
    "mxfp4": Scheme(E2M1, E8M0, (1, 32, 1)),
    "nvfp4": Scheme(E2M1, "float8_e4m3fn", (1, 16, 1)),
}


def scale_shape(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    lead = len(shape) - len(block)
    return (*shape[:lead], *(-(-size // length) for size, length in zip(shape[lead:], block, strict=True)))


def spread(scales: Array, block: Sequence[int], shape: Sequence[int]) -> Array:
    """The scale of each element of an array of `shape`."""
    for axis, length in enumerate(block, -len(block)):
        scales = scales.take(np.arange(shape[axis]) // length, axis) if length > 1 else scales
    return scales


def dequantise(elements: Array, scales: Array, block: Sequence[int]) -> Array:
    """As float64, exactly."""
    return widen(elements) * spread(widen(scales), block, elements.shape)


def quantise(
    x: Array, block: Sequence[int], elements: str, scales: str = "float32", *, round_up: bool = False
) -> tuple[Array, Array]:
    """The elements and the scales of `x`, in those dtypes. Each block's peak goes to the elements' largest value.

    An e8m0 scale follows the OCP rule, under which the peak may saturate, or with `round_up` is the least power of two
    under which it does not. For NVFP4, divide `x` by its global scale first.
    """
    x = widen(x)
    peaks, largest = np.abs(x), largest_of(elements)
    for axis, length in enumerate(block, -len(block)):
        peaks = np.maximum.reduceat(peaks, np.arange(0, x.shape[axis], length), axis) if length > 1 else peaks
    steps = peaks / largest
    if scales == E8M0:
        steps = binade(np.nextafter(2 * steps, 0)) if round_up else binade(peaks) / binade(np.array(largest))
    stored = cast(steps, scales)
    divisors = spread(widen(stored), block, x.shape)
    return cast(np.divide(x, divisors, out=np.zeros(x.shape), where=divisors != 0), elements), stored


def pack(x: Array, axis: int = -1, *, high_first: bool = False) -> Array:
    """FP4 elements two to a uint8 along `axis`, the even one in the low nibble. Zero fills an odd length."""
    codes = np.moveaxis(x.view(np.uint8), axis, -1)
    codes = np.concatenate([codes, np.zeros((*codes.shape[:-1], codes.shape[-1] % 2), np.uint8)], axis=-1)
    low, high = codes[..., int(high_first) :: 2], codes[..., int(not high_first) :: 2]
    return np.ascontiguousarray(np.moveaxis(low | high << 4, -1, axis))


def unpack(x: Array, axis: int = -1, *, high_first: bool = False) -> Array:
    """The inverse of `pack`."""
    pairs = np.moveaxis(x, axis, -1)
    codes = np.stack((pairs >> 4, pairs & 15) if high_first else (pairs & 15, pairs >> 4), axis=-1)
    return np.ascontiguousarray(np.moveaxis(codes.reshape(*pairs.shape[:-1], -1), -1, axis)).view(E2M1)
