"""The ways of holding what one stage of moe hands to the next: silu(gate) * up, and the down sums."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from goldref.kernels.vulkan.gpu import Gpu, Tensor, quads, require_short_loops

_FLOAT16 = np.finfo(np.float16)
_SITES = ("hidden", "down")


@dataclass(frozen=True)
class Planes:
    """float32 planes, or float16 ones that hold the values times `scale`.

    Attributes:
        scale: A power of two, or None for each row to find its own.
    """

    format: str = "float32"
    scale: float | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and math.frexp(self.scale)[0] != 0.5:
            raise ValueError(f"scale is {self.scale}; give a power of two, or None for a scale a row")

    @property
    def precision(self) -> tuple[Any, ...]:
        """What a kernel with these planes declares. A fixed scale moves float16's range, and does not widen it."""
        if self.format == "float32":
            return ()
        if self.scale is None:
            return ("f16-planes",)
        ends = {"ceilings": float(_FLOAT16.max), "floors": float(_FLOAT16.smallest_normal)}
        return ("f16-planes", {name: dict.fromkeys(_SITES, end / self.scale) for name, end in ends.items()})

    def hold(self, gpu: Gpu, name: str, x: Tensor) -> dict[str, Tensor]:
        """float32 rows, as the arguments of a shader that reads them under `name`."""
        if self.format == "float32":
            return {name: x}
        rows, width = x.shape
        require_short_loops(2 * quads(width), f"a float16 plane {width} wide")
        plane, row_sizes = gpu.zeros(x.shape, np.float16), gpu.zeros((rows,))
        gpu.shader("plane_pack", dtype="float16").launch_threads(
            rows, rows=rows, row_quads=quads(width), fixed_scale=self.scale or 0, x=x, plane=plane, row_sizes=row_sizes
        )
        return {name: plane, "row_sizes": row_sizes}


FLOAT32_PLANES = Planes()
#: The float16 planes that are judged, by kernel name. Unscaled ones overflow, as examples/overflow.py shows.
FLOAT16_PLANES = {"wgsl-f16-fixed": Planes("float16", 2.0**-6), "wgsl-f16-dynamic": Planes("float16")}
