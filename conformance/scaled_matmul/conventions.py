"""How kernels store the operands of scaled_matmul, and the ways between that and the canonical call."""

from dataclasses import replace
from types import MappingProxyType

import numpy as np

from goldref.ops.call import Call
from goldref.ops.op import Conventions
from goldref.reference.block_scaling import SCHEMES, pack, scale_shape, unpack
from goldref.reference.formats import E2M1, NARROW_FLOATS, Array

CONVENTIONS = MappingProxyType(
    {
        "packing": ("none", "low-first", "high-first"),
        "b_layout": ("KN", "NK"),
        "scale_layout": ("plain", "swizzled"),
        "alpha": ("factor", "reciprocal"),
        "as_bytes": ("none", "scales", "all"),
    }
)
_CANONICAL = {name: choices[0] for name, choices in CONVENTIONS.items()}
_AS_BYTES = {"none": (), "scales": ("a_scale", "b_scale"), "all": ("a", "b", "a_scale", "b_scale")}
#: Bytes do not say what they hold, but each length of block has one format of scales.
_SCALES_BY_DEPTH = {x.block[1]: x.scales for x in SCHEMES.values() if x.scales in NARROW_FLOATS}
#: Blackwell reads scales in tiles of 128 rows by 4 blocks. Rows r, r + 32, r + 64 and r + 96 lie side by side.
_TILE_ROWS, _TILE_BLOCKS, _INTERLEAVED = 128, 4, 4


def _places(rows: int, blocks: int) -> tuple[tuple[int, int], Array]:
    """The padded shape of swizzled scales, and the place in it of each of [rows, blocks]."""
    down, across = scale_shape((rows, blocks), (_TILE_ROWS, _TILE_BLOCKS))
    shape = (down * _TILE_ROWS, across * _TILE_BLOCKS)
    places = np.arange(shape[0] * shape[1]).reshape(down, across, -1, _INTERLEAVED, _TILE_BLOCKS)
    return shape, places.transpose(0, 3, 2, 1, 4).reshape(shape)[:rows, :blocks]


def swizzled(scales: Array) -> Array:
    shape, places = _places(*scales.shape)
    tiles = np.zeros(shape, np.uint8)
    tiles.flat[places] = scales.view(np.uint8)
    return tiles.view(scales.dtype)


def unswizzled(name: str, tiles: Array, rows: int, blocks: int) -> Array:
    shape, places = _places(rows, blocks)
    if tiles.size != shape[0] * shape[1]:
        raise ValueError(f"{name} has shape {tiles.shape}; swizzled, it is {shape} or as many in a row")
    return tiles.ravel()[places]


def _with_alpha(call: Call, declared: Conventions) -> Call:
    is_inverted = declared["alpha"] == "reciprocal" and "alpha" in call.options
    return call.with_(alpha=1 / call["alpha"]) if is_inverted else call


def to_kernel(call: Call, conventions: Conventions) -> Call:
    declared, arrays = {**_CANONICAL, **conventions}, dict(call.arrays)
    for name, axis in (("a", 1), ("b", 0)):
        if declared["packing"] != "none" and arrays[name].dtype.name == E2M1:
            arrays[name] = pack(arrays[name], axis, high_first=declared["packing"] == "high-first")
    if declared["b_layout"] == "NK":
        arrays |= {name: arrays[name].T for name in ("b", "b_scale")}
    if declared["scale_layout"] == "swizzled" and call["a_scale"].itemsize == call["b_scale"].itemsize == 1:
        arrays |= {"a_scale": swizzled(call["a_scale"]), "b_scale": swizzled(call["b_scale"].T)}
    for name in _AS_BYTES[declared["as_bytes"]]:
        if arrays[name].dtype.name in NARROW_FLOATS:
            arrays[name] = arrays[name].view(np.uint8)
    return _with_alpha(replace(call, arrays=arrays), declared).without("scheme")


def from_kernel_call(call: Call, conventions: Conventions) -> Call:
    """A scale for each tensor, row or column may also come with fewer than two axes."""
    declared, arrays = {**_CANONICAL, **conventions}, dict(call.arrays)
    if len(call["block"]) != 3 or min(call["block"]) < 1 or not call["a"].ndim == call["b"].ndim == 2:
        return call  # Its shapes are checked next.
    m, k, n = call["block"]
    if declared["b_layout"] == "NK":
        arrays["b"] = arrays["b"].T
    for name, axis in (("a", 1), ("b", 0)):
        if arrays[name].dtype == np.uint8 and declared["packing"] != "none":
            arrays[name] = unpack(arrays[name], axis, high_first=declared["packing"] == "high-first")
    for name in _AS_BYTES[declared["as_bytes"]]:
        if arrays[name].dtype == np.uint8:
            arrays[name] = arrays[name].view("float8_e4m3fn" if name in "ab" else _SCALES_BY_DEPTH.get(k, "uint8"))
    of_a, of_b = scale_shape(arrays["a"].shape, (m, k)), scale_shape(arrays["b"].shape, (k, n))
    if declared["scale_layout"] == "swizzled" and call["a_scale"].itemsize == call["b_scale"].itemsize == 1:
        arrays["a_scale"] = unswizzled("a_scale", arrays["a_scale"], *of_a)
        arrays["b_scale"] = unswizzled("b_scale", arrays["b_scale"], *of_b[::-1]).T
    elif declared["b_layout"] == "NK":
        arrays["b_scale"] = arrays["b_scale"].T
    for name, shape in (("a_scale", of_a), ("b_scale", of_b)):
        if arrays[name].ndim < 2 and arrays[name].size == max(shape) and min(shape) == 1:
            arrays[name] = arrays[name].reshape(shape)
    return _with_alpha(replace(call, arrays=arrays), declared)
