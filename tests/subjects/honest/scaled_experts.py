import numpy as np

from ..plain.scaled_experts import ScaledExperts
from .subject import subjects_of


class OwnScales(ScaledExperts):
    """Scales that are not the reference's: of FP8, powers of two with a floor; of MX, from a peak that is first
    rounded to FP4; and of NVFP4, under a global scale of its own. The routing weight comes before the quantiser.
    """

    def steps(self, peaks, largest, global_scale):
        if self.scale_type.name == "float32":
            return np.exp2(np.ceil(np.log2(np.maximum(peaks, 1e-10) / largest)))
        if self.scale_type.name == "float8_e8m0fnu":
            return super().steps(peaks * np.float32(8 / 7), largest, None)
        return super().steps(peaks, largest, np.exp2(np.ceil(np.log2(max(peaks.max(), 1e-10) / largest / 448))))

    def compute(self, x, logits, w_gate, w_up, w_down, *, top_k, renormalize):
        chosen = self.choose(logits, top_k)
        weights = np.take_along_axis(self.probabilities(logits), chosen, -1)
        weights = self.renormalise(weights) if renormalize else weights
        x, out = self.quantised(x, None), np.zeros_like(x)
        for expert, (tokens, slots) in self.groups(chosen, len(w_gate)):
            gate, up = (self.product(x[tokens], w[expert].T) for w in (w_gate, w_up))
            out[tokens] += self.product(self.hidden(gate, up * weights[tokens, slots, None]), w_down[expert].T)
        return out


class WeightOnly(ScaledExperts):
    def quantised(self, x, global_scale):
        return x


subject = subjects_of("moe")
SUBJECTS = [
    subject("scaled-narrow", ScaledExperts(narrow=True)),
    subject("scaled-own-scales", OwnScales()),
    subject("scaled-weight-only", WeightOnly(narrow=True)),
]
