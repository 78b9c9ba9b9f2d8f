import numpy as np

from ..formats import rounded
from ..plain.delta_rule import ChunkedDeltaRule, DeltaRule
from .entry import reporter

ENTRIES = []
reported = reporter("delta_rule", ENTRIES)


def call(draw, length, *, width=32, gate=-0.1, ends=None, **options):
    g = gate * np.abs(draw.wide(1, length, 2))
    beta = draw.rng.uniform(0.2, 0.9, g.shape).astype(np.float32)
    if ends is not None:
        options["cu_seqlens"] = np.array(ends, np.int32)
    arrays = draw(1, length, 2, width), draw(1, length, 2, width), draw(1, length, 2, 8), g, beta
    return arrays, {"scale": 0.25, "l2norm": True, **options}


@reported("ml-explore/mlx-swift-lm#381", "float32", "shape", "K", lambda draw: call(draw, 4, width=48))
class KeysOverWholeLanes(DeltaRule):
    """Each of 32 lanes takes K // 32 rows of the state, and the rest are never touched."""

    def scan(self, q, k, v, g, beta, state):
        covered = q.shape[3] // 32 * 32
        final = np.zeros_like(state)
        out, final[:, :, :covered] = super().scan(q[..., :covered], k[..., :covered], v, g, beta, state[:, :, :covered])
        return out, final


@reported(
    "ollama/ollama#15865",
    "bfloat16",
    "precision",
    "state final_state",
    lambda draw: call(draw, 1, initial_state=draw.wide(1, 2, 32, 8)),
)
class FinalStateInInputType(DeltaRule):
    """The state is float32 within a call, but is written out through the input type."""

    def finish(self, result):
        out, states = super().finish(result)
        return out, rounded(states, self.dtype)


@reported(
    "gittensor-ai-lab/sparkinfer#1071",
    "bfloat16",
    "ignored-option state",
    "initial_state T",
    lambda draw: call(draw, 6, initial_state=draw.wide(1, 2, 32, 8)),
)
class PrefillStartsFromZero(DeltaRule):
    """Decoding reads the state, but a pass over several tokens starts from zeros."""

    def scan(self, q, k, v, g, beta, state):
        return super().scan(q, k, v, g, beta, state if q.shape[2] == 1 else np.zeros_like(state))


@reported("pytorch/executorch#21417", "float32", "range", "g gate", lambda draw: call(draw, 8, gate=-26.0))
class DecayTimesItsInverse(ChunkedDeltaRule):
    """Within a chunk of 32, exp(a - b) is taken as exp(a) * exp(-b), which overflows once the gates sum to -88.7.

    The report's kernel has a gate for each channel; this is its case of equal gates.
    """

    def __init__(self):
        super().__init__(chunk=32)

    def decay_between(self, since_start):
        return np.tril(np.exp(since_start) * np.exp(-since_start.mT))


@reported(
    "fla-org/flash-linear-attention#103",
    "bfloat16",
    "state shape ignored-option",
    "cu_seqlens",
    lambda draw: call(draw, 12, ends=[0, 5, 5, 12]),
)
class EmptySequenceShiftsIndices(ChunkedDeltaRule):
    """Repeated offsets give NaN. The report has no mechanism; this one is from vllm-project/vllm-ascend#11893.

    Chunks are numbered among the sequences that have tokens, so the last ones stay unwritten.
    """

    def compute(self, *arrays, cu_seqlens, **options):
        out, states = super().compute(*arrays, cu_seqlens=cu_seqlens, **options)
        if cu_seqlens is not None:
            out[:, cu_seqlens[np.count_nonzero(np.diff(cu_seqlens))] : cu_seqlens[-1]] = np.nan
        return out, states


@reported(
    "QwenLM/FlashQLA#23",
    "bfloat16",
    "state",
    "cu_seqlens",
    lambda draw: call(draw, 67, width=8, ends=[0, 66, 67]),
    earlier=lambda draw: call(draw, 67, width=8, ends=[0, 10, 67]),
)
class ChunkGridCachedByAddress(ChunkedDeltaRule):
    """The chunk counts are cached by the address of `cu_seqlens`, and tokens past a stale count are skipped.

    The allocator is imitated: offsets get the address of the last ones if they have the same size.
    """

    counts = ()

    def sequences(self, length, cu_seqlens):
        spans = super().sequences(length, cu_seqlens)
        if cu_seqlens is None:
            return spans
        if len(self.counts) != len(spans):
            self.counts = -(-np.diff(cu_seqlens) // self.chunk)
        return [
            (rows, slice(tokens.start, min(tokens.stop, tokens.start + count * self.chunk)))
            for (rows, tokens), count in zip(spans, self.counts, strict=True)
        ]


class ShortChunks(ChunkedDeltaRule):
    def __init__(self):
        super().__init__(chunk=32)


@reported("gittensor-ai-lab/sparkinfer#604", "bfloat16", "shape state", "T g final_state", lambda draw: call(draw, 40))
class LastGateReadFromPadding(ShortChunks):
    """A chunk's total gate is read from its 32nd slot, which holds zero if the chunk is short."""

    def scan(self, q, k, v, g, beta, state):
        self.remaining = q.shape[2]
        return super().scan(q, k, v, g, beta, state)

    def carry(self, state, k, update, since_start):
        self.remaining -= self.chunk
        if self.remaining >= 0:
            return super().carry(state, k, update, since_start)
        return state + self.product(k.mT, update * self.decay(-since_start))


@reported(
    "NeuraLegion/shainet#170",
    "float32",
    "state shape ignored-option",
    "g T initial_state",
    lambda draw: call(draw, 8, initial_state=draw.wide(1, 2, 32, 8)),
)
class ErasureDecayedTwice(ChunkedDeltaRule):
    """The vectors that erase a chunk's incoming state are solved with decayed couplings, and then decayed again."""

    def scan(self, q, k, v, g, beta, state):
        self.keys, self.since_start = self.cut(beta * k), self.cumulative(self.cut(g))
        return super().scan(q, k, v, g, beta, state)

    def solve(self, coupling, rhs):
        width = self.keys.shape[-1]
        solved = super().solve(coupling, np.concatenate([rhs[..., :-width], self.keys], -1))
        solved[..., -width:] *= self.decay(self.since_start)
        return solved


@reported("flashinfer-ai/flashinfer#5255", "bfloat16", "ignored-option", "l2norm T", lambda draw: call(draw, 6))
class PrefillSkipsNormalisation(ChunkedDeltaRule):
    """Only decoding normalises the queries and keys when asked to."""

    def normalise(self, q, k):
        return super().normalise(q, k) if q.shape[1] == 1 else (q, k)


class ParallelScan(ChunkedDeltaRule):
    """The gates are summed by doubling, so each prefix is rounded in its own order."""

    def cumulative(self, g):
        total, step = g.copy(), 1
        while step < g.shape[-2]:
            total[..., step:, :] = total[..., step:, :] + total[..., :-step, :]
            step *= 2
        return total


def some_gates_zero(draw):
    (q, k, v, g, beta), options = call(draw, 64)
    g[draw.rng.random(g.shape) < 0.5] = 0
    return (q, k, v, g, beta), options


@reported("fla-org/flash-linear-attention#389", "bfloat16", "precision range", "g gate", some_gates_zero)
class PositiveExponentTakenAsMasked(ParallelScan):
    """A guard gives no weight to a positive exponent, and across a gate of zero rounding can make one.

    The report has only the symptom. The mechanism is inferred from pull request 463, which removes that guard.
    """

    def decay(self, g):
        return np.where(g > 0, 0, super().decay(g))
