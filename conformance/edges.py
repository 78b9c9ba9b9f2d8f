"""Sizes at which tiles end and kernels switch paths."""

from collections.abc import Iterator

#: 1, and around each power of two that a tile is likely to have.
SMALL = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129)
LARGE: tuple[int, ...] = (192, 255, 256, 257, 511, 512, 513, 1023, 1025, 2049, 4097)
#: For the full tier.
FURTHER = (6, 12, 24, 48, 80, 96, 112, 160, 320, 384, 640, 768, 1000, 1024, 1536, 2047, 2048, 3072, 4095, 4096, 8193)


def staggered(*dimensions: str, shift: int = 7) -> Iterator[dict[str, int]]:
    """Every dimension takes every small size once, each time beside other sizes of the rest."""
    for index in range(len(SMALL)):
        yield {name: SMALL[(index + shift * position) % len(SMALL)] for position, name in enumerate(dimensions)}


def label(sizes: dict[str, int]) -> str:
    return "-".join(f"{name}{size}" for name, size in sizes.items())
