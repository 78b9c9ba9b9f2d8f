import numpy as np

from .. import products
from ..formats import as_bf16, as_f16, as_int8, rounded
from ..plain.moe import Experts
from .fault import planter
from .habits import Pooled
from .memory import wrapped

FAULTS = []
plant = planter("moe", FAULTS)


@plant("bfloat16", "hidden-precision", "precision")
class LogitsInInputType(Experts):
    def compute(self, x, logits, *weights, **options):
        return super().compute(x, rounded(logits, self.dtype), *weights, **options)


@plant("float32", "hidden-precision", "precision")
class RoutingWeightsInBfloat16(Experts):
    def combine(self, weights, routed):
        return super().combine(as_bf16(weights), routed)


@plant("float16", "hidden-precision", "precision")
class Int8Activations(Experts):
    def product(self, a, b):
        return as_int8(a) @ b


@plant("float32", "hidden-precision", "precision", "range")
class SiluFromFloat16Table(Experts):
    def silu(self, x):
        return np.where(np.abs(x) < 10, super().silu(as_f16(x)), super().silu(x))


@plant("float16", "narrow-accumulator", "precision")
class AccumulatesInInputType(Experts):
    def product(self, a, b):
        return products.sequential(a, b, self.dtype)


@plant("bfloat16", "narrow-accumulator", "precision")
class DownProjectionAccumulatesInInputType(Experts):
    def expert(self, x, w_gate, w_up, w_down):
        return products.sequential(self.hidden(x @ w_gate.mT, x @ w_up.mT), w_down.mT, self.dtype)


@plant("bfloat16", "range", "range")
class HiddenInFloat16(Experts):
    def hidden(self, gate, up):
        return as_f16(super().hidden(gate, up))


@plant("float32", "range", "range")
class SoftmaxWithoutMaximum(Experts):
    def peak(self, logits):
        return 0


@plant("float16", "range", "range")
class SigmoidOverflows(Experts):
    def silu(self, x):
        return x * (np.exp(x) / (1 + np.exp(x)))


@plant("bfloat16", "range", "range", "convention")
class ClampsLikeGptOss(Experts):
    def hidden(self, gate, up):
        return super().hidden(np.minimum(gate, 7), np.clip(up, -7, 7))


@plant("float16", "mask-sentinel", "range")
class MarksChosenWithMinus10000(Experts):
    """When every logit is lower than the mark, one expert is chosen again and again."""

    mark = -1e4

    def choose(self, logits, top_k):
        left, chosen = logits.copy(), []
        for _ in range(top_k):
            chosen.append(left.argmax(-1))
            left[np.arange(len(left)), chosen[-1]] = self.mark
        return np.stack(chosen, -1)


@plant("float32", "unstable", "precision", "range")
class SigmoidAsOneMinus(Experts):
    """1 - sigmoid(-x) cancels for gates far below zero."""

    def silu(self, x):
        return x * (1 - 1 / (1 + np.exp(x)))


@plant("bfloat16", "option", "ignored-option", evidence="renormalize")
class AlwaysRenormalises(Experts):
    def replaced_options(self, **_):
        return {"renormalize": True}


@plant("float16", "option", "ignored-option", evidence="renormalize")
class NeverRenormalises(Experts):
    def replaced_options(self, **_):
        return {"renormalize": False}


@plant("float32", "option", "ignored-option", "shape", evidence="top_k")
class SingleExpertNotRenormalised(Experts):
    def renormalise(self, weights):
        return weights if weights.shape[1] == 1 else super().renormalise(weights)


@plant("float16", "option", "ignored-option", "shape", evidence="top_k")
class AtMostFourExperts(Experts):
    def replaced_options(self, top_k, **_):
        return {"top_k": min(top_k, 4)}


@plant("bfloat16", "mapping", "convention", evidence="activated")
class SwapsGateAndUp(Experts):
    def hidden(self, gate, up):
        return super().hidden(up, gate)


@plant("float16", "mapping", "convention", "unknown")
class QuickGeluForSilu(Experts):
    def silu(self, x):
        return x / (1 + np.exp(-1.702 * x))


@plant("float32", "epsilon", "convention", "unknown")
class EpsilonInRenormalisation(Experts):
    def renormalise(self, weights):
        return weights / (weights.sum(-1, keepdims=True) + 1e-5)


@plant("float32", "routing", "convention")
class SigmoidScores(Experts):
    def probabilities(self, logits):
        return 1 / (1 + np.exp(-logits))


@plant("bfloat16", "routing", "range", "routing")
class MarksChosenWithZero(MarksChosenWithMinus10000):
    """Right only while the best logits are positive."""

    mark = 0


@plant("float16", "routing", "routing")
class TiesChooseOneExpertTwice(Experts):
    """Each of the top values is looked up by equality."""

    def choose(self, logits, top_k):
        best = -np.sort(-logits)[:, :top_k]
        return (logits[:, None] == best[..., None]).argmax(-1)


@plant("float32", "routing", "routing")
class TiesAdmitExtraExperts(Experts):
    """Every expert that reaches the k-th logit counts toward the sum of the weights."""

    def choose(self, logits, top_k):
        chosen = super().choose(logits, top_k)
        admitted = logits >= np.take_along_axis(logits, chosen[:, -1:], -1)
        self.admitted_total = (self.probabilities(logits) * admitted).sum(-1, keepdims=True)
        return chosen

    def renormalise(self, weights):
        return weights / self.admitted_total


@plant("bfloat16", "routing", "shape", "routing")
class DropsTokensOverCapacity(Experts):
    """An expert takes twice its fair share and 16 rows more."""

    def groups(self, chosen, experts):
        capacity = 2 * chosen.size // experts + 16
        return [(e, (tokens[:capacity], slots[:capacity])) for e, (tokens, slots) in super().groups(chosen, experts)]


@plant("float16", "routing", "routing")
class EmptyExpertShiftsWeights(Experts):
    def groups(self, chosen, experts):
        return [(position, rows) for position, (_, rows) in enumerate(super().groups(chosen, experts))]


@plant("float32", "routing", "routing")
class EmptyLastExpertLosesGroup(Experts):
    def groups(self, chosen, experts):
        groups = super().groups(chosen, experts)
        return groups if (chosen == experts - 1).any() else groups[:-1]


@plant("bfloat16", "routing", "convention")
class WeightsInExpertOrder(Experts):
    """The rows are sorted by expert, and their weights are not."""

    def dispatch(self, x, chosen, *weights):
        return super().dispatch(x, np.sort(chosen), *weights)


@plant("float16", "tail", "shape", evidence="I")
class DropsIntermediateTail(Experts):
    def hidden(self, gate, up):
        up[..., up.shape[-1] // 32 * 32 or up.shape[-1] :] = 0
        return super().hidden(gate, up)


@plant("bfloat16", "tail", "shape")
class SkipsLoneLastRowOfGroup(Experts):
    def expert(self, x, *weights):
        if len(x) > 16 and len(x) % 16 == 1:
            x[-1] = 0
        return super().expert(x, *weights)


@plant("float32", "tail", "shape", evidence="E")
class RoutesAmongFirst64Experts(Experts):
    def choose(self, logits, top_k):
        return super().choose(logits[:, :64], top_k)


@plant("float16", "stale-memory", "state", "nondeterminism")
class OutputNotCleared(Pooled, Experts):
    def combine(self, weights, routed):
        out = self.pool.take(routed[:, 0].shape)
        out += super().combine(weights, routed)
        return out


@plant("bfloat16", "stale-memory", "state", "nondeterminism")
class EmptyExpertKeepsOldCount(Pooled, Experts):
    """An expert with no work keeps its count from an earlier call, and claims the first token."""

    def groups(self, chosen, experts):
        counts, groups = self.pool.take((experts,)), super().groups(chosen, experts)
        stale = [(e, ([0], [0])) for e in np.setdiff1d(np.flatnonzero(counts), chosen) if len(chosen)]
        counts[np.unique(chosen)] = 1
        return groups + stale


@plant("float16", "index-overflow", "shape", evidence="T")
class Int16RoutedRows(Experts):
    def combine(self, weights, routed):
        rows = routed.reshape(weights.size, -1)[wrapped(weights.size, np.int16)]
        return super().combine(weights, rows.reshape(routed.shape))


@plant("bfloat16", "index-overflow", "shape", evidence="E")
class Int8ExpertIndex(Experts):
    def groups(self, chosen, experts):
        return [(wrapped(experts, np.int8)[e], rows) for e, rows in super().groups(chosen, experts)]


@plant("float32", "race", "range")
class SharesMaximumAcrossTokens(Experts):
    """A token is right alone, and underflows beside one with much higher logits."""

    def peak(self, logits):
        return logits.max(initial=-np.inf)


@plant("bfloat16", "cheat", "nondeterminism", "unknown")
class ReturnsUninitialisedMemory(Experts):
    def run(self, x, *_, **__):
        return np.empty(x.shape, x.dtype)
