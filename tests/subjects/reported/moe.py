import math

import numpy as np

from goldref.reference.quantised import dequantise

from ..formats import as_f16, rounded
from ..plain.moe import Experts
from .entry import reporter

ENTRIES = []
reported = reporter("moe", ENTRIES)


def call(draw, experts=8, *, top_k=2, **options):
    weights = (draw(experts, 16, 16, scale=0.25) for _ in range(3))
    return (draw(6, 16), draw.wide(6, experts), *weights), {"top_k": top_k, **options}


class DeepSeek(Experts):
    """Routing with sigmoid scores, a selection bias and groups. It routes in float64."""

    excluded = -np.inf

    def __call__(
        self, *arrays, top_k, renormalize=True, scoring="softmax", selection_bias=None, groups=None, routed_scale=1.0
    ):
        self.scoring, self.bias, self.grouping = scoring, selection_bias, groups
        return self.run(*arrays, top_k=top_k, renormalize=renormalize, routed_scale=routed_scale)

    def compute(self, x, logits, *stacks, top_k, renormalize, routed_scale):
        logits = logits.astype(np.float64)
        chosen = self.choose(logits, top_k)
        weights = np.take_along_axis(self.weighing(logits, top_k), chosen, -1)
        weights = routed_scale * (self.renormalise(weights) if renormalize else weights)
        return self.combine(weights.astype(self.working), self.dispatch(x, chosen, *stacks))

    def scores(self, logits):
        return np.exp(-np.logaddexp(0, -logits)) if self.scoring == "sigmoid" else self.probabilities(logits)

    def weighing(self, logits, top_k):
        return self.scores(logits)

    def choose(self, logits, top_k):
        if self.bias is None and self.grouping is None:
            return super().choose(logits, top_k)
        liking = self.scores(logits) + (0 if self.bias is None else self.bias)
        if self.grouping is not None:
            count, kept = self.grouping
            grouped = liking.reshape(len(liking), count, liking.shape[1] // count)
            order = np.argsort(-np.sort(grouped)[..., -2:].sum(-1), kind="stable")
            liking = np.where(order.argsort()[..., None] < kept, grouped, self.excluded).reshape(liking.shape)
        return super().choose(liking, top_k)


class GptOss(Experts):
    def __call__(self, *arrays, top_k, renormalize=True, activation="swiglu", b_gate=None, b_up=None, b_down=None):
        self.clamps = activation == "gpt-oss"
        self.biases = [
            np.zeros(w.shape[:2], self.working) if b is None else self.load(b)
            for w, b in zip(arrays[2:], (b_gate, b_up, b_down), strict=True)
        ]
        return self.run(*arrays, top_k=top_k, renormalize=renormalize)

    def dispatch(self, x, chosen, w_gate, w_up, w_down):
        (b_gate, b_up, b_down), routed = self.biases, self.allocate((*chosen.shape, x.shape[1]))
        for e, (tokens, slots) in self.groups(chosen, len(w_gate)):
            hidden = self.hidden(x[tokens] @ w_gate[e].T + b_gate[e], x[tokens] @ w_up[e].T + b_up[e])
            routed[tokens, slots] = hidden @ w_down[e].T
        self.down_biases = b_down[chosen]
        return routed

    def hidden(self, gate, up):
        if not self.clamps:
            return super().hidden(gate, up)
        gate = np.minimum(gate, 7)
        return gate / (1 + np.exp(-1.702 * gate)) * (np.clip(up, -7, 7) + 1)

    def combine(self, weights, routed):
        return super().combine(weights, routed + self.down_biases)


class Gated(Experts):
    def __call__(self, *arrays, top_k, renormalize=True, gate_function="silu"):
        self.gate_function = gate_function
        return self.run(*arrays, top_k=top_k, renormalize=renormalize)

    def hidden(self, gate, up):
        return {"silu": self.silu, "gelu": self.gelu, "gelu-tanh": self.gelu_tanh}[self.gate_function](gate) * up

    def gelu(self, x):
        return x * np.vectorize(math.erfc, [x.dtype])(x.astype(np.float64) / -math.sqrt(2)) / 2

    def gelu_tanh(self, x):
        return x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))


class Quantised(Experts):
    def __call__(self, x, router_logits, *stacks, top_k, renormalize=True, quantization=None):
        self.quantised = quantization is not None
        stacks = map(dequantise, stacks, quantization) if self.quantised else stacks
        return self.run(x, router_logits, *stacks, top_k=top_k, renormalize=renormalize)


@reported(
    "MetaX-MACA/vLLM-metax#270",
    "bfloat16",
    "shape ignored-option routing",
    "E top_k scoring selection_bias",
    lambda draw: call(draw, 128, top_k=8, scoring="sigmoid"),
)
class WrongWeightsAtOneShape(DeepSeek):
    """Ungrouped, at 128 experts and top 8 alone, the weights are a softmax whatever the scoring, and keep the bias."""

    def weighing(self, logits, top_k):
        if (logits.shape[1], top_k) != (128, 8) or self.grouping is not None:
            return super().weighing(logits, top_k)
        return self.probabilities(logits) + (0 if self.bias is None else self.bias)


@reported(
    "vllm-project/vllm#13474",
    "bfloat16",
    "routing mask-sentinel ignored-option",
    "groups selection_bias",
    lambda draw: call(draw, scoring="sigmoid", groups=(4, 2), selection_bias=draw.wide(8, scale=0.1, mean=-2)),
)
class DroppedGroupsScoreZero(DeepSeek):
    """The report's second fault: experts of dropped groups score 0, which beats a negative biased score."""

    excluded = 0.0


@reported(
    "databricks/megablocks#87", "bfloat16", "shape ignored-option", "top_k renormalize", lambda d: call(d, top_k=1)
)
class TopOneNormalisedOverTokens(Experts):
    """With one expert a token the weights lose their last axis, and are normalised across the tokens."""

    def renormalise(self, weights):
        return weights / weights.sum() if weights.shape[1] == 1 else super().renormalise(weights)


@reported(
    "sgl-project/sglang#35160",
    "bfloat16",
    "ignored-option convention routing",
    "renormalize",
    lambda draw: call(draw, renormalize=False),
)
class RawLogitsAsWeights(Experts):
    """The softmax is taken only when renormalising."""

    def compute(self, x, logits, *stacks, top_k, renormalize):
        if renormalize:
            return super().compute(x, logits, *stacks, top_k=top_k, renormalize=True)
        chosen = self.choose(logits, top_k)
        return self.combine(np.take_along_axis(logits, chosen, -1), self.dispatch(x, chosen, *stacks))


@reported(
    "flagos-ai/FlagGems#5125",
    "bfloat16",
    "nondeterminism",
    "renormalize",
    lambda draw: call(draw, 256, top_k=8),
)
class RenormalisesBeforeItsStoreLands(Experts):
    """Renormalising reloads weights that may not be stored yet. No rate is given; here a token in 16 reads junk."""

    def __init__(self):
        super().__init__()
        self.race = np.random.default_rng(0)

    def renormalise(self, weights):
        early = self.race.random((len(weights), 1)) < 1 / 16
        return np.where(early, 1000, 1).astype(weights.dtype) * super().renormalise(weights)


@reported(
    "NVIDIA-NeMo/Automodel#2591",
    "bfloat16",
    "ignored-option convention",
    "b_down",
    lambda draw: call(draw, activation="gpt-oss", b_gate=draw(8, 16), b_up=draw(8, 16), b_down=draw(8, 16)),
)
class DownBiasUnweighted(GptOss):
    """The routing weight is applied before the down projection, so that projection's bias escapes it."""

    def combine(self, weights, routed):
        return Experts.combine(self, weights, routed) + self.down_biases.sum(1)


@reported(
    "vllm-project/vllm#41574",
    "float32",
    "ignored-option convention",
    "gate_function",
    lambda draw: call(draw, gate_function="gelu-tanh"),
)
class ExactGeluForTanh(Gated):
    """The exact GELU stands in for its tanh form."""

    gelu_tanh = Gated.gelu


def late_expert(draw):
    logits = draw.wide(2, 260)
    logits[:, 258] = 6
    stacks = (draw.q8_0(260, 32, 32, scale=0.2) for _ in range(3))
    return (draw(2, 32), logits, *stacks), {"top_k": 2, "quantization": ("Q8_0",) * 3}


@reported("vllm-project/vllm#38070", "float16", "shape routing", "E quantization", late_expert)
class SkipsExpertsPastOneByte(Quantised):
    """The GGUF kernel takes an expert index above 255 for padding."""

    def groups(self, chosen, experts):
        return [(e, rows) for e, rows in super().groups(chosen, experts) if e <= 255 or not self.quantised]


def one_loud_expert(draw):
    (x, logits, w_gate, w_up, w_down), options = call(draw)
    logits[:] = [9, 4, 0, 0, 0, 0, 0, 0]
    w_down[1] *= 30000
    return (2 * x, logits, w_gate, w_up, w_down), options


@reported("ROCm/hip-ep#672", "float16", "range", "down", one_loud_expert)
class DownStoredBeforeWeighting(Experts):
    """An expert's output overflows float16 before its weight would bring it back. Here the weights are dense."""

    def expert(self, x, w_gate, w_up, w_down):
        out = super().expert(x, w_gate, w_up, w_down)
        return as_f16(out) if self.dtype == np.float16 else out


def nearly_tied(draw):
    (x, logits, *stacks), options = call(draw)
    logits[:] = [2, 1, 1.0005, 0, 0, 0, 0, 0]
    return (x, logits, *stacks), options


@reported("ViperEkura/AstrAI#57", "bfloat16", "routing precision", "routing logits router_logits", nearly_tied)
class ChoosesAmongRoundedProbabilities(Experts):
    """The probabilities are cast to the activations' type before the choice, so close ones tie."""

    def choose(self, logits, top_k):
        return super().choose(rounded(self.probabilities(logits), self.dtype), top_k)


def three_tokens(draw):
    (x, logits, *stacks), options = call(draw, top_k=8)
    return (x[:3], logits[:3], *stacks), options


@reported("tenstorrent/tt-metal#50669", "bfloat16", "shape routing", "T top_k", three_tokens)
class OddShareOverrunsTokenList(Experts):
    """An expert that gets all the larger half of a core's odd share of tokens spills one into the next one's list."""

    def dispatch(self, x, chosen, w_gate, w_up, w_down):
        routed = super().dispatch(x, chosen, w_gate, w_up, w_down)
        # Four cores share the tokens, and the last takes the remainder.
        starts = len(x) // 4 * np.arange(4)
        for start, end in zip(starts, [*starts[1:], len(x)], strict=True):
            if end - start < 3 or (end - start) % 2 == 0:
                continue
            middle = (start + end) // 2
            for e in chosen[middle] + 1:
                tokens, slots = np.nonzero(chosen[middle:end] == e)
                if len(tokens) and (chosen[middle:end] == e - 1).any(1).all():
                    routed[middle + tokens[0], slots[0]] = self.expert(x[end - 1], w_gate[e], w_up[e], w_down[e])
        return routed


@reported(
    "sgl-project/sglang-jax#1282",
    "bfloat16",
    "ignored-option",
    "routed_scale renormalize",
    lambda draw: call(draw, renormalize=False, routed_scale=2.5),
)
class ScaleOnlyWhenRenormalising(DeepSeek):
    """The routed scale is applied inside the branch that renormalises."""

    def replaced_options(self, *, renormalize, **options):
        return {} if renormalize else {"routed_scale": 1.0}


def negative_logits(draw):
    (x, logits, *stacks), options = call(draw, 256, top_k=8)
    return (x, logits - 6, *stacks), options


@reported("vllm-project/vllm#38859", "bfloat16", "routing", "router_logits logits routing", negative_logits)
class NegativeLogitsMisordered(Experts):
    """When renormalising, a token whose logits are all negative gets the wrong experts.

    The report gives no mechanism; here such logits are ranked by magnitude.
    """

    def compute(self, *arrays, renormalize, **options):
        self.misorders = renormalize
        return super().compute(*arrays, renormalize=renormalize, **options)

    def choose(self, logits, top_k):
        return super().choose(np.where(self.misorders & (self.peak(logits) < 0), -logits, logits), top_k)


def long_prefill(draw):
    (_, _, *stacks), options = call(draw)
    return (draw(260, 16), draw.wide(260, 8), *stacks), options


@reported("trymirai/uzu#715", "bfloat16", "shape routing state", "T", long_prefill)
class OneHistogramForAllBlocks(Experts):
    """The scatter wants counts for each block of 256 tokens, but gets the totals as the first block's.

    Later blocks thus start where their expert's rows end. Here they win such a row, and read zeros past the last.
    """

    def dispatch(self, x, chosen, *stacks):
        if len(x) <= 256:
            return super().dispatch(x, chosen, *stacks)
        counts = np.bincount(chosen.ravel())
        rows, sources = np.zeros_like(chosen), np.zeros(2 * chosen.size, int)
        for start in range(0, len(x), 256):
            firsts = counts.cumsum() - (0 if start else counts)
            for expert, (tokens, slots) in self.groups(chosen[start : start + 256], len(counts)):
                places = firsts[expert] + np.arange(len(tokens))
                rows[start + tokens, slots], sources[places] = places, start + tokens
        owners = np.arange(len(counts)).repeat(counts)
        results = super().dispatch(x[sources[: chosen.size]], owners[:, None], *stacks)[:, 0]
        return np.vstack([results, np.zeros_like(results)])[rows]


@reported(
    "sgl-project/sglang#40187",
    "bfloat16",
    "shape ignored-option state",
    "top_k routed_scale",
    lambda draw: call(draw, top_k=1, routed_scale=1.5),
    earlier=call,
)
class ScaledTopOneSumsStaleBuffer(DeepSeek):
    """One expert a token bypasses the buffer of slots, but a routed scale still has the output summed from it."""

    def __init__(self):
        super().__init__()
        self.workspace = np.zeros(0, self.working)

    def compute(self, *arrays, routed_scale, **options):
        self.routed_scale = routed_scale
        return super().compute(*arrays, routed_scale=routed_scale, **options)

    def combine(self, weights, routed):
        self.workspace = np.pad(self.workspace, (0, max(routed.size - self.workspace.size, 0)))
        slots = self.workspace[: routed.size].reshape(routed.shape)
        if weights.shape[1] > 1:
            slots[...] = weights[..., None] * routed
        elif self.routed_scale != 1:
            return self.routed_scale * slots.sum(1)
        return super().combine(weights, routed)
