"""Products with FP8 or FP4 weights. The activations are quantised alike, and each block's sum is scaled in float32."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from goldref.kernels.cpu.matmul import Array, load
from goldref.kernels.cpu.scaled_matmul import scaled_matmul

#: The length of a block along the inputs, by the dtype of its scale. Where a row has one scale, the block is the row.
_DEPTHS = {"float32": 128, "float8_e8m0fnu": 32, "float8_e4m3fn": 16}
_LEAST_SCALE = np.float32(2.0**-126)


class ScaledRows(NamedTuple):
    """One expert's matrix, with a row for each output."""

    elements: Array
    scales: Array
    global_scale: float = 1.0
    #: Of the activations, for NVFP4. By default their own peak decides it.
    calibrated: float | None = None

    def project(self, x: Array) -> Array:
        """x @ rows^T, as float32."""
        (outputs, inputs), (down, across) = self.elements.shape, self.scales.shape
        depth = inputs if across == 1 else _DEPTHS[self.scales.dtype.name]
        block = (1, depth, 1 if down == outputs else outputs if down == 1 else _DEPTHS["float32"])
        x, is_finite = np.nan_to_num(load(x), nan=0, posinf=0, neginf=0), np.isfinite(load(x)).all(-1, keepdims=True)
        elements, scales, factor = self._quantised(x, depth)
        arrays = (elements, self.elements.T, scales, self.scales.T)
        product = scaled_matmul(*arrays, block=block, out_dtype="float32", alpha=factor * self.global_scale)
        # FP4 has no NaN.
        return np.where(is_finite, product, np.float32(np.nan))

    def _quantised(self, x: Array, depth: int) -> tuple[Array, Array, float]:
        """The elements, the scales, and the factor that they share."""
        largest, factor = float(ml_dtypes.finfo(self.elements.dtype).max), 1.0
        scales = np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[1], depth), axis=1) / largest
        if self.scales.dtype.name == "float8_e4m3fn":
            top = float(ml_dtypes.finfo(self.scales.dtype).max)
            factor = self.calibrated or float(max(scales.max() / top, _LEAST_SCALE))
            scales = load(np.minimum(scales / factor, top).astype(self.scales.dtype))
        elif self.scales.dtype.name == "float8_e8m0fnu":  # Upwards, so that nothing saturates.
            scales = np.exp2(np.ceil(np.log2(np.maximum(scales, _LEAST_SCALE))))
        steps = np.maximum(scales * factor, _LEAST_SCALE).repeat(depth, axis=1)[:, : x.shape[1]]
        return np.clip(x / steps, -largest, largest).astype(self.elements.dtype), scales, factor
