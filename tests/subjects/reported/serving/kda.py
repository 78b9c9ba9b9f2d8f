import numpy as np

from ...formats import rounded
from ...plain.kda import ChunkedKda, Kda
from ..entry import reporter

ENTRIES = []
reported = reporter("kda", ENTRIES)

WIDTH_128 = {"K": 128, "V": 128}


def call(draw, length, *, gate=-0.05, spread=1.0):
    g = gate * draw.rng.uniform(1 - spread, 1 + spread, (1, length, 2, 128)).astype(np.float32)
    beta = draw.rng.uniform(0.2, 0.9, g.shape[:3]).astype(np.float32)
    return (draw(*g.shape), draw(*g.shape), draw(*g.shape), g, beta), {"scale": 128**-0.5, "l2norm": True}


class ShortChunks(ChunkedKda):
    def __init__(self):
        super().__init__(chunk=16)


def one_key_repeated(draw):
    (_, k, v, g, beta), options = call(draw, 128, gate=-3e-5)
    k[:] = k[:, :1]
    return (k.copy(), k, v, g, np.full_like(beta, 0.9997)), options


@reported(
    "vllm-project/FlashKDA#10", "bfloat16", "precision range", "k beta inverse", one_key_repeated, limits=WIDTH_128
)
class NeumannInverseInHalf(ShortChunks):
    """(I + L)^-1 is (I - L)(I + L^2)(I + L^4)(I + L^8) in float16. With like keys the powers are huge, and cancel."""

    def solve(self, coupling, rhs):
        power = coupling.astype(np.float16)
        inverse = np.eye(power.shape[-1], dtype=np.float16) - power
        for _ in range(3):
            power = power @ power
            inverse = inverse + inverse @ power
        return inverse.astype(rhs.dtype) @ rhs


@reported(
    "inclusionAI/cuLA#38",
    "bfloat16",
    "shape state",
    "T final_state",
    lambda draw: call(draw, 63),
    limits=WIDTH_128,
)
class TailPaddingEntersState(ChunkedKda):
    """Without `cu_seqlens` the last chunk of 64 counts as full. Its spare rows are undefined: here, earlier tokens."""

    def sequences(self, length, cu_seqlens):
        self.packed = cu_seqlens is not None
        return super().sequences(length, cu_seqlens)

    def scan(self, q, k, v, g, beta, state):
        length = q.shape[2]
        rows = np.arange(length if self.packed else length + -length % self.chunk) % length
        out, state = super().scan(*(x[:, :, rows] for x in (q, k, v, g, beta)), state)
        return out[:, :, :length], state


@reported(
    "vllm-project/vllm#40956",
    "bfloat16",
    "convention shape ignored-option state",
    "T initial_state",
    lambda draw: call(draw, 100),
)
class OutputReadsStateTransposed(ChunkedKda):
    """The state between chunks of 64 is kept as [V, K], and the output kernel alone still reads it as [K, V]."""

    def scan(self, q, k, v, g, beta, state):
        outs = []
        for start in range(0, q.shape[2], self.chunk):
            now = np.s_[:, :, start : start + self.chunk]
            misread = state.mT.reshape(state.shape) - state
            out, state = super().scan(q[now], k[now], v[now], g[now], beta[now], state)
            outs.append(out + self.product(q[now] * self.decay(self.cumulative(g[now])), misread))
        return np.concatenate(outs, 2), state


@reported(
    "flashinfer-ai/flashinfer#5032",
    "bfloat16",
    "range",
    "g gate",
    lambda draw: call(draw, 129, gate=-6.0, spread=0.05),
    limits=WIDTH_128,
)
class InverseDecayUnclamped(ShortChunks):
    """In prefill, keys are divided by their decay within a chunk of 16, which overflows past a mean gate of -5.5."""

    def diagonal(self, x, k, since_start):
        if k.shape[-2] == 1:
            return super().diagonal(x, k, since_start)
        return np.tril(self.product(x * self.decay(since_start), (k * self.decay(-since_start)).mT))


@reported("osaurus-ai/vmlx-swift#433", "bfloat16", "precision", "g gate beta T", lambda d: call(d, 1024, gate=-8e-4))
class DecayInInputType(Kda):
    """The decay and beta pass through the input type, so a channel that forgets slowly never forgets at all."""

    def step(self, q, k, v, decay, beta, state):
        return super().step(q, k, v, rounded(decay, self.dtype), rounded(beta, self.dtype), state)


def large_values_after_gates(draw):
    (q, k, v, g, beta), options = call(draw, 4)
    g = g[..., :60]
    memory = np.concatenate([g.ravel(), np.full(4, 1e4, np.float32)])
    return (q[..., :60].copy(), k[..., :60].copy(), v, memory[: g.size].reshape(g.shape), beta), options


@reported("fla-org/flash-linear-attention#1134", "float32", "layout shape", "g K", large_values_after_gates)
class GateLoadUnmasked(Kda):
    """Gates are loaded up to a power of two. If what follows the last row has no finite exponential, that row is NaN.

    A strided `g` is copied first. Memory that belongs to no array reads as zeros here.
    """

    def run(self, q, k, v, g, beta, **options):
        out, states = super().run(q, k, v, g, beta, **options)
        width = g.shape[-1]
        with np.errstate(all="ignore"):
            poisoned = not np.isfinite(np.exp(self.following(g, (1 << (width - 1).bit_length()) - width))).all()
        if poisoned and out.size:
            out[-1, -1, -1] = states[-1, -1] = np.nan
        return out, states

    def following(self, x, count):
        owner = x
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if not (x.flags.c_contiguous and owner.flags.c_contiguous):
            return np.zeros(count, x.dtype)
        end = x.ctypes.data - owner.ctypes.data + x.nbytes
        after = owner.reshape(-1).view(np.uint8)[end : end + count * x.itemsize]
        return after[: len(after) // x.itemsize * x.itemsize].view(x.dtype)
