"""The ways in which honest kernels quantise the activations that meet block-scaled weights."""

from dataclasses import dataclass, replace

import numpy as np

from goldref.reference.block_scaling import Scheme, dequantise, quantise
from goldref.reference.formats import E8M0, Array, binade, largest_of


@dataclass(frozen=True)
class Quantiser:
    """Takes rows of activations to narrow elements, and back to float64.

    Attributes:
        block: (rows, columns), where 0 is all of them.
        global_scale: Multiplies narrow scales that are not e8m0. By default it is the one under which none saturates.
        round_up: Of the scales if they are e8m0, or else of such a default global scale: to a power of two.
    """

    elements: str
    scales: str
    block: tuple[int, int]
    round_up: bool = False
    global_scale: float | None = None

    def __call__(self, x: Array) -> Array:
        finite, factor = np.where(np.isfinite(x), x, 0.0), 1.0
        if self.scales not in ("float32", E8M0):
            fitting = np.abs(finite).max() / (largest_of(self.elements) * largest_of(self.scales))
            factor = self.global_scale or (2 * float(binade(fitting)) if self.round_up else fitting) or 1.0
        block = [length or size for length, size in zip(self.block, x.shape, strict=True)]
        narrow = quantise(finite / factor, block, self.elements, self.scales, round_up=self.round_up)
        return np.where(np.isfinite(x), dequantise(*narrow, block) * factor, x)


def quantisers(scheme: Scheme, global_scale: float | None = None) -> tuple[Quantiser, Quantiser, Quantiser]:
    """The scheme's own, and two more that are in use. They are odd in number, so that each meets every form."""
    own = Quantiser(scheme.elements, scheme.scales, scheme.block[:2], global_scale=global_scale)
    if scheme.scales == "float32":  # DeepGEMM rounds the scales up to powers of two.
        by_row = (1, 0) if own.block != (1, 0) else (0, 0)
        return own, replace(own, scales=E8M0, round_up=True), replace(own, block=by_row)
    if scheme.scales == E8M0:
        return own, replace(own, round_up=True), replace(own, scales="float32")
    # A kernel with no global scale has one of 1, which rounds as any power of two does.
    return own, replace(own, global_scale=None), replace(own, global_scale=None, round_up=True)
