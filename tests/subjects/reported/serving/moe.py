import numpy as np

from goldref.reference.block_scaling import SCHEMES, quantise

from ...plain.moe import Experts
from ...plain.scaled_experts import ScaledExperts
from ..entry import reporter

ENTRIES = []
reported = reporter("moe", ENTRIES)

#: The greatest product of an e2m1 element and an e4m3 scale.
NVFP4_PEAK = 6 * 448


def scaled_call(draw, scheme, hidden, inner, *, x_size=1.0, up_size=1.0):
    """Six tokens, and two of four experts. NVFP4's global scales are calibrated on this very call."""
    elements, scales, (_, k, n) = SCHEMES[scheme]
    x, options, stacks = draw(6, hidden, scale=x_size), {"top_k": 2, "scheme": scheme}, []
    gate, up = (draw.wide(4, inner, hidden, scale=size / x_size / hidden**0.5) for size in (1, up_size))
    for name, w in {"gate": gate, "up": up, "down": draw.wide(4, hidden, inner, scale=inner**-0.5)}.items():
        if scheme == "nvfp4":
            factors = options[f"w_{name}_global_scale"] = np.abs(w).max((1, 2)) / NVFP4_PEAK
            w = w / factors[:, None, None]
        stack, options[f"w_{name}_scale"] = quantise(w, (n, k), elements, scales)
        stacks.append(stack)
    if scheme == "nvfp4":
        wide = x.astype(np.float32)
        options["x_global_scale"] = np.abs(wide).max().reshape(1) / NVFP4_PEAK
        options["hidden_global_scale"] = np.abs((gate @ wide.T) * (up @ wide.T)).max((1, 2)) / NVFP4_PEAK
    return (x, draw.wide(6, 4), *stacks), options


def routed_call(draw, inner=16):
    stacks = draw(8, inner, 32, scale=0.2), draw(8, inner, 32, scale=0.2), draw(8, 32, inner, scale=inner**-0.5)
    ids = draw.wide(6, 8).argsort()[:, :2].astype(np.int32)
    weights = draw.rng.dirichlet([4, 4], 6).astype(np.float32)
    return (draw(6, 32), draw.wide(6, 8), *stacks), {"top_k": 2, "topk_ids": ids, "topk_weights": weights}


class BlockScaled(ScaledExperts):
    """Names `scheme`, so that it takes the same keywords as the reference."""

    def __call__(
        self, x, router_logits, w_gate, w_up, w_down, *, top_k, scheme, w_gate_scale, w_up_scale, w_down_scale
    ):
        scales = {"w_gate_scale": w_gate_scale, "w_up_scale": w_up_scale, "w_down_scale": w_down_scale}
        with np.errstate(all="ignore"):  # A device overflows silently.
            return super().__call__(x, router_logits, w_gate, w_up, w_down, top_k=top_k, **scales)


class Nvfp4(ScaledExperts):
    def __call__(
        self,
        x,
        router_logits,
        w_gate,
        w_up,
        w_down,
        *,
        top_k,
        scheme,
        w_gate_scale,
        w_up_scale,
        w_down_scale,
        w_gate_global_scale,
        w_up_global_scale,
        w_down_global_scale,
        x_global_scale,
        hidden_global_scale,
    ):
        return super().__call__(
            *(x, router_logits, w_gate, w_up, w_down),
            top_k=top_k,
            w_gate_scale=w_gate_scale,
            w_up_scale=w_up_scale,
            w_down_scale=w_down_scale,
            w_gate_global_scale=w_gate_global_scale,
            w_up_global_scale=w_up_global_scale,
            w_down_global_scale=w_down_global_scale,
            x_global_scale=x_global_scale,
            hidden_global_scale=np.broadcast_to(hidden_global_scale, len(w_up)),
        )


class Routed(Experts):
    """A given routing takes the place of the router's."""

    def __call__(self, x, router_logits, w_gate, w_up, w_down, *, top_k, topk_ids=None, topk_weights=None):
        self.ids, self.weights = topk_ids, topk_weights
        return self.run(x, router_logits, w_gate, w_up, w_down, top_k=top_k, renormalize=True)

    def compute(self, x, logits, *stacks, **options):
        if self.ids is None:
            return super().compute(x, logits, *stacks, **options)
        weights = np.where(self.ids < 0, 0, self.weights.astype(self.working))
        return self.combine(weights, self.dispatch(x, self.ids, *stacks))

    def groups(self, chosen, experts):
        return [(expert, rows) for expert, rows in super().groups(chosen, experts) if expert >= 0]


@reported(
    "vllm-project/vllm#54974",
    "bfloat16",
    "ignored-option convention",
    "w_gate_global_scale w_up_global_scale",
    lambda draw: scaled_call(draw, "nvfp4", 128, 64, up_size=0.4),
    limits={"scheme": ["nvfp4"]},
)
class GateGlobalScaleServesUp(Nvfp4):
    """The fused gate and up product has one global scale an expert, the gate's."""

    def global_scales(self, gate, up, down):
        return gate, gate, down


@reported(
    "kekzl/imp#1544",
    "bfloat16",
    "range ignored-option",
    "x_global_scale hidden_global_scale x hidden",
    lambda draw: scaled_call(draw, "nvfp4", 128, 64, up_size=8000),
    limits={"scheme": ["nvfp4"]},
)
class ActivationsLackGlobalScale(Nvfp4):
    """Activations are quantised under a global scale of 1, and clip at 2688. The report is of every prefill product."""

    def steps(self, peaks, largest, global_scale):
        return np.maximum(super().steps(peaks, largest, np.float32(1)), 2.0**-9)


def dead_expert(draw):
    (x, logits, *stacks), options = scaled_call(draw, "deepseek", 256, 128)
    logits[:3, 1] = 4
    for name in ("w_gate_scale", "w_up_scale", "w_down_scale"):
        options[name][1] = 1e-23
    return (x, logits, *stacks), options


@reported(
    "flashinfer-ai/flashinfer#2595",
    "bfloat16",
    "range",
    "w_gate_scale w_up_scale hidden",
    dead_expert,
    limits={"scheme": ["deepseek"], "H": "multiple of 128", "I": "multiple of 128"},
)
class QuantiserOverflowsOnDeadExpert(BlockScaled):
    """448 over a block's peak overflows float32 if the peak is below 1.3e-36. A block of zeros is guarded."""

    def quantised(self, x, global_scale):
        peaks = np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[1], 128), axis=1)
        overflows = (peaks > 0) & np.isinf(np.float32(448) / peaks)
        return np.where(overflows.repeat(128, axis=1)[:, : x.shape[1]], np.nan, super().quantised(x, global_scale))


def zero_block(draw):
    (x, *rest), options = scaled_call(draw, "deepseek", 256, 128)
    x[2, 128:] = 0
    return (x, *rest), options


@reported(
    "huggingface/kernels-community#681",
    "bfloat16",
    "range",
    "x hidden",
    zero_block,
    limits={"scheme": ["deepseek"], "H": "multiple of 128", "I": "multiple of 128"},
)
class ZeroBlockDividesByZero(BlockScaled):
    """The scale of the activations has no floor, so a block of zeros is quantised to 0/0."""

    def divided(self, x, steps):
        return x / steps


@reported(
    "ROCm/aiter#5233",
    "bfloat16",
    "shape",
    "I w_down_scale",
    lambda draw: scaled_call(draw, "mxfp4", 256, 384),
    limits={"scheme": ["mxfp4"], "I": "multiple of 128"},
)
class DownScalesPaddedButReadPacked(BlockScaled):
    """The host pads each row of the down scales to 8 blocks. Here the kernel misreads them by the unpadded stride."""

    def block_scales(self, gate, up, down):
        # Ones, since the reported error is about ten times the output, which zeros could not make.
        padded = np.pad(down, ((0, 0), (0, 0), (0, -down.shape[2] % 8)), constant_values=1)
        return gate, up, padded.ravel()[: down.size].reshape(down.shape)


def remote_slots(draw):
    arrays, options = routed_call(draw)
    options["topk_ids"][::2, 1] = -1
    return arrays, options


@reported("vllm-project/vllm#46408", "bfloat16", "state routing", "topk_ids", remote_slots, earlier=routed_call)
class SumsUnwrittenSlots(Routed):
    """A slot whose id is -1 is never written, and the sum takes what an earlier call left in the workspace."""

    def __init__(self):
        super().__init__()
        self.workspace = np.zeros(0, self.working)

    def combine(self, weights, routed):
        self.workspace = np.pad(self.workspace, (0, max(routed.size - self.workspace.size, 0)))
        slots = self.workspace[: routed.size].reshape(routed.shape)
        np.copyto(slots, weights[..., None] * routed, where=True if self.ids is None else self.ids[..., None] >= 0)
        return slots.sum(1)


@reported("vllm-project/vllm-xpu-kernels#454", "bfloat16", "shape", "I", lambda draw: routed_call(draw, 768))
class ActivationSkipsChannelsAtOneWidth(Routed):
    """At 768 wide, the only width reported wrong, 240 channels from 257 on are never written. Here they are zero."""

    def hidden(self, gate, up):
        hidden = super().hidden(gate, up)
        if hidden.shape[1] == 768:
            hidden[:, 257:497] = 0
        return hidden
