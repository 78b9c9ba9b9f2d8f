"""How a launch is cut into tiles. Tiles follow from the shape alone: autotuning would let timing change the bits."""

from typing import NamedTuple

import triton

#: `tl.dot` needs at least this much of the summed dimension, and tensor cores pad the others to it.
MIN_DOT = 16
MAX_HEAD_DIM = 512


class Tiles(NamedTuple):
    """A program computes `rows` x `columns` outputs, `depth` terms at a time, with `stages` loads in flight."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def launch_options(warps: int = 4, stages: int = 3) -> dict[str, int]:
    """Options for every launch. Kernels say `tl.fma` where they mean it, and the compiler fuses nothing else.

    Left to it, `scale * score - peak` would skip the rounding that the peak had, and a score of 1e30 would exceed
    its own peak by 1e22.
    """
    return {"num_warps": warps, "num_stages": stages, "enable_fp_fusion": False}


def on_hopper() -> bool:
    """Whether a program may use 227 KiB of shared memory. Elsewhere tiles fit the 99 KiB of the smallest GPUs."""
    return triton.runtime.driver.active.get_current_target().arch == 90


def cover(size: int, *, least: int = MIN_DOT, most: int | None = None) -> int:
    """The power of two that covers `size`, within bounds."""
    block = max(least, 1 << (size - 1).bit_length())
    return block if most is None else min(block, most)


def cover_head(size: int, *, least: int = MIN_DOT) -> int:
    """The block for a head dimension, which a program holds whole."""
    if size > MAX_HEAD_DIM:
        raise NotImplementedError(f"a head dimension of {size} is above the {MAX_HEAD_DIM} that fit in one program")
    return cover(size, least=least)


def product_tiles(rows: int, columns: int, itemsize: int) -> Tiles:
    """Tiles for a product with `rows` x `columns` outputs and operands of `itemsize` bytes."""
    block_rows, block_columns = cover(rows, most=128), cover(columns, most=128)
    if block_rows * block_columns <= 32 * 32:
        # So few outputs leave room for deep steps, and loading is all there is to do.
        return Tiles(block_rows, block_columns, 256 // itemsize, warps=4, stages=3)
    warps = 8 if block_rows * block_columns > 128 * 64 else 4
    return Tiles(block_rows, block_columns, 128 // itemsize, warps, stages=3)
