import ml_dtypes
import numpy as np

from .moe import Experts

#: By the dtype of the scales, the outputs and the inputs that share one.
BLOCKS = {"float32": (128, 128), "float8_e8m0fnu": (1, 32), "float8_e4m3fn": (1, 16)}


class ScaledExperts(Experts):
    """FP8 or FP4 experts only. Both operands of each product are dequantised; e8m0 scales follow the OCP's rule."""

    def __call__(
        self,
        x,
        router_logits,
        w_gate,
        w_up,
        w_down,
        *,
        top_k,
        w_gate_scale,
        w_up_scale,
        w_down_scale,
        renormalize=True,
        w_gate_global_scale=None,
        w_up_global_scale=None,
        w_down_global_scale=None,
        x_global_scale=None,
        hidden_global_scale=None,
    ):
        self.elements, self.scale_type = w_up.dtype, w_up_scale.dtype
        self.calibrated, self.hidden_scales = x_global_scale, hidden_global_scale
        scales = self.block_scales(*(np.array(s, np.float32) for s in (w_gate_scale, w_up_scale, w_down_scale)))
        factors = (w_gate_global_scale, w_up_global_scale, w_down_global_scale)
        factors = [np.ones(len(w_up), np.float32)] * 3 if w_up_global_scale is None else self.global_scales(*factors)
        weights = [
            self.decode(w) * self.spread(s, w.shape) * factor[:, None, None]
            for w, s, factor in zip((w_gate, w_up, w_down), scales, factors, strict=True)
        ]
        return self.run(x, router_logits, *weights, top_k=top_k, renormalize=renormalize)

    def block_scales(self, gate, up, down):
        return gate, up, down

    def global_scales(self, gate, up, down):
        return gate, up, down

    def decode(self, w):
        return w.astype(np.float32)

    def spread(self, scales, shape):
        rows, columns = BLOCKS[self.scale_type.name]
        rows = 1 if scales.shape[1] == shape[1] else rows
        down, across = np.arange(shape[1]) // rows, np.arange(shape[2]) // columns
        return scales.take(down, 1, mode="clip").take(across, 2, mode="clip")

    def groups(self, chosen, experts):
        for self.current, rows in super().groups(chosen, experts):
            yield self.current, rows

    def dispatch(self, x, chosen, *weights):
        return super().dispatch(self.quantised(x, self.calibrated), chosen, *weights)

    def hidden(self, gate, up):
        calibrated = None if self.hidden_scales is None else self.hidden_scales[self.current]
        return self.quantised(self.activation(super().hidden(gate, up)), calibrated)

    def quantised(self, x, global_scale):
        """To the weights' own format and back."""
        length, largest = BLOCKS[self.scale_type.name][1], np.float32(ml_dtypes.finfo(self.elements).max)
        peaks = np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[1], length), axis=1)
        steps = self.steps(peaks, largest, global_scale).repeat(length, axis=1)[:, : x.shape[1]]
        return self.narrowed(self.divided(x, steps), largest).astype(np.float32) * steps

    def steps(self, peaks, largest, global_scale):
        if self.scale_type.name == "float8_e8m0fnu":
            return np.exp2(np.floor(np.log2(peaks)) - np.floor(np.log2(largest)))
        if self.scale_type.name == "float8_e4m3fn":
            return self.block_scale(peaks / largest / global_scale).astype(np.float32) * global_scale
        return peaks / largest

    def block_scale(self, x):
        return np.minimum(x, 448).astype(self.scale_type)

    def divided(self, x, steps):
        return np.where(steps == 0, 0, x / steps)

    def narrowed(self, x, largest):
        return np.clip(x, -largest, largest).astype(self.elements)


class GivenExperts(Experts):
    """It has no router, and the weights come before the ids, as in vLLM."""

    def __call__(self, x, w_gate, w_up, w_down, topk_weights, topk_ids):
        return self.run(x, topk_ids, topk_weights, w_gate, w_up, w_down)

    def compute(self, x, ids, weights, *experts):
        return self.combine(weights, self.dispatch(x, ids, *experts))
