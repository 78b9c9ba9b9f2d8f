"""The host's side of product.wgsl: choosing a tile, cutting rows into strips and the depth into spans."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goldref.kernels.vulkan.gpu import BLOCK_BYTES, LOOP_BUDGET, Gpu, Tensor, ceil_div, quads

#: The threads along one side of a workgroup. A tile is four times as wide.
SIDES = (4, 8, 16)
#: The quads of depth in one dispatch. Each costs at most one and a half loop iterations.
SPAN_QUADS = LOOP_BUDGET // 4


def tile_side(gpu: Gpu, extent: int) -> int:
    """The largest side that the device allows and whose tile fits twice into `extent`, or else the smallest."""
    threads = min(
        gpu.limits["max-compute-invocations-per-workgroup"],
        gpu.limits["max-compute-workgroup-storage-size"] // (2 * BLOCK_BYTES),
    )
    return max((side for side in SIDES if 8 * side <= extent and side**2 <= threads), default=SIDES[0])


@dataclass(frozen=True)
class Strips:
    """The table of product.wgsl, and the side that it was cut for."""

    table: Tensor
    side: int


def cut_strips(gpu: Gpu, side: int, *, rows: ArrayLike, left_starts: ArrayLike, matrices: ArrayLike) -> Strips:
    """Group i multiplies `rows[i]` rows from `left_starts[i]` by `matrices[i]`; the results follow one another."""
    counts, starts, rights = (np.ravel(column) for column in np.broadcast_arrays(rows, left_starts, matrices))
    tile = 4 * side
    strip_counts = -(-counts // tile)
    group = np.repeat(np.arange(counts.size), strip_counts)
    offset = tile * (np.arange(group.size) - (np.cumsum(strip_counts) - strip_counts)[group])
    result_starts = np.cumsum(counts) - counts
    fields = (starts[group] + offset, result_starts[group] + offset, np.minimum(tile, counts[group] - offset))
    return Strips(gpu.upload(np.stack([*fields, rights[group]], axis=-1).astype(np.uint32)), side)


def launch_product(
    gpu: Gpu,
    name: str,
    dtype: str,
    strips: Strips,
    *,
    depth: int,
    columns: int,
    constants: Mapping[str, str] | None = None,
    **arguments: Any,
) -> None:
    """Run a shader that includes product.wgsl. `constants` and `arguments` are its own, and `right_is_transposed`."""
    column_tiles = ceil_div(columns, 4 * strips.side)
    groups = strips.table.shape[0] * column_tiles
    carry = gpu.zeros((groups if quads(depth) > SPAN_QUADS else 0, strips.side**2, 16))
    for first_quad in range(0, quads(depth), SPAN_QUADS):
        gpu.shader(name, dtype=dtype, side=strips.side, **constants or {}).launch(
            groups,
            strips=strips.table,
            carry=carry,
            depth=depth,
            columns=columns,
            column_tiles=column_tiles,
            first_quad=first_quad,
            end_quad=min(first_quad + SPAN_QUADS, quads(depth)),
            **arguments,
        )
