"""The gated delta rule, token by token and in chunks. With a gate for each key channel it is KDA.

B batch, T tokens, Hk key heads, Hv value heads, K key dim, V value dim, N sequences, C chunk size.
"""

from itertools import pairwise

import numpy as np

from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array
from goldref.reference.heads import share_heads
from goldref.reference.library import UNIT
from goldref.reference.precision import OUTPUT, Role, Site

L2_EPSILON = 1e-6
#: Where a library may put it.
EPSILONS = ("under-root", "clamp", "after-root", "under-mean", "squared-under-root")

SCALE = Site("scale", Role.SCALAR)
NORM = Site("norm", Role.WORKING)
QUERY = Site("query", Role.ACTIVATION)
KEY = Site("key", Role.ACTIVATION)
VALUE = Site("value", Role.ACTIVATION)
GATE = Site("gate", Role.WORKING)
UPDATE = Site("update", Role.ACTIVATION)
INTERACTIONS = Site("interactions", Role.ACTIVATION)
INVERSE = Site("inverse", Role.ACTIVATION)
STATE = Site("state", Role.WORKING)
STATE_OPERAND = Site("state_operand", Role.ACTIVATION)
SITES = (SCALE, NORM, QUERY, KEY, VALUE, GATE, UPDATE, INTERACTIONS, INVERSE, STATE, STATE_OPERAND, OUTPUT)

#: The cheapest to model come first.
FORMS = ("chunked-64", "chunked-16", "recurrent", "chunked-128", "chunked-32", "chunked-256")


def delta_rule(
    ar: Arithmetic,
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    *,
    scale: float,
    initial_state: Array | None = None,
    l2norm: bool = False,
    cu_seqlens: Array | None = None,
    form: str = "recurrent",
    heads: str = "grouped",
    epsilon: str = "under-root",
) -> tuple[Array, Array]:
    """Per token: S <- exp(g) S;  S <- S + k (beta (v - S^T k))^T;  out = scale S^T q.

    Args:
        q, k: [B, T, Hk, K].
        v: [B, T, Hv, V].
        g: The log of the decay: [B, T, Hv], or [B, T, Hv, K] for S <- diag(exp g) S.
        beta: [B, T, Hv].
        initial_state: [B, Hv, K, V], or [N, Hv, K, V] with `cu_seqlens`.
        l2norm: Divide q and k by sqrt(sum(x^2) + 1e-6).
        cu_seqlens: N + 1 offsets that cut the one batch row into independent sequences.
        form: "recurrent", or "chunked-C" for any chunk size C.
        heads, epsilon: Conventions; the defaults are canonical.

    Returns:
        out [B, T, Hv, V] and the final state.
    """
    q, k, v, g, beta = (ar.lift(x).swapaxes(1, 2) for x in (q, k, v, g, beta))
    if l2norm:
        q, k = ar.store(QUERY, _normalise(ar, q, epsilon)), ar.store(KEY, _normalise(ar, k, epsilon))
    q = ar.store(QUERY, q * ar.constant(scale, SCALE))
    q, k = (share_heads(x, v.shape[1], heads) for x in (q, k))

    sequences = len(q) if cu_seqlens is None else len(cu_seqlens) - 1
    zeros = np.zeros((sequences, v.shape[1], k.shape[-1], v.shape[-1]))
    state = ar.lift(zeros if initial_state is None else initial_state)
    if cu_seqlens is None:
        out, state = _advance(ar, form, state, q, k, v, g, beta)
    else:
        pieces = [
            _advance(ar, form, state[n : n + 1], *(x[:, :, start:stop] for x in (q, k, v, g, beta)))
            for n, (start, stop) in enumerate(pairwise(cu_seqlens))
        ]
        outs, states = zip(*pieces, strict=True)
        out, state = np.concatenate(outs, axis=2), np.concatenate(states)
    return ar.store(OUTPUT, out.swapaxes(1, 2)), state


def _normalise(ar: Arithmetic, x: Array, epsilon: str) -> Array:
    squares = ar.store(NORM, ar.sum(x * x))
    if epsilon == "clamp":
        return x / np.maximum(ar.sqrt(squares), ar.constant(L2_EPSILON))
    if epsilon == "after-root":
        return x / (ar.sqrt(squares) + ar.constant(L2_EPSILON))
    if epsilon == "squared-under-root":
        return x / ar.sqrt(squares + ar.constant(L2_EPSILON**2))
    return x / ar.sqrt(squares + ar.constant(L2_EPSILON) * (x.shape[-1] if epsilon == "under-mean" else 1))


def _advance(
    ar: Arithmetic, form: str, state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array
) -> tuple[Array, Array]:
    """Run sequences of one length, laid out [B, Hv, T, ...], from `state`."""
    tokens = q.shape[2]
    if tokens == 0:
        return v, state
    if form == "recurrent":
        return _recurrent(ar, state, q, k, v, g, beta)
    size = min(int(form.removeprefix("chunked-")), tokens)
    out, state = _chunked(ar, state, *(_into_chunks(ar, x, size) for x in (q, k, v, g, beta)))
    return out[:, :, :tokens], state


def _recurrent(
    ar: Arithmetic, state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array
) -> tuple[Array, Array]:
    # A KDA kernel may need its gates bounded, and says so by a ceiling on this site.
    rounded = ar.exp(g)[..., None] if g.ndim == beta.ndim else ar.exp(ar.store(GATE, g))
    # A library's exp leans one way near 1, and over many tokens that outgrows its scatter.
    decay, outs = ar.approximate("decay", rounded, lambda: np.where(rounded == 1, 0.0, UNIT / 2 * rounded)), []
    for t in range(q.shape[2]):
        now = np.s_[:, :, t : t + 1]
        state = ar.store(STATE, decay[now].mT * state)
        recalled = ar.matmul(k[now], ar.store(STATE_OPERAND, state))
        update = ar.store(UPDATE, beta[now][..., None] * (v[now] - recalled))
        state = ar.store(STATE, state + ar.matmul(k[now].mT, update))
        outs.append(ar.matmul(q[now], ar.store(STATE_OPERAND, state)))
    return np.concatenate(outs, axis=2), state


def _into_chunks(ar: Arithmetic, x: Array, size: int) -> Array:
    """[B, Hv, T, ...] as [B, Hv, chunks, C, ...]. A token of zeros neither decays the state nor writes to it."""
    padding = ar.lift(np.zeros((*x.shape[:2], -x.shape[2] % size, *x.shape[3:])))
    return np.concatenate([x, padding], axis=2).reshape(*x.shape[:2], -1, size, *x.shape[3:])


class _HeadDecays:
    """The decays within each chunk, where a token has one gate for the whole head."""

    def __init__(self, ar: Arithmetic, g: Array, k: Array) -> None:
        elapsed, lower = ar.cumsum(g)[..., None], np.tri(g.shape[-1], dtype=bool)
        self._ar, self._k = ar, k
        self._between = ar.exp(np.where(lower, ar.store(GATE, elapsed - elapsed.mT), ar.lift(-np.inf)))
        self.since_start, self.until_end = ar.exp(elapsed), self._between[..., -1:, :].mT

    def with_keys(self, site: Site, x: Array) -> Array:
        """[C, C]: row i of `x` times key j, decayed from token j to token i. Zero above the diagonal."""
        return self._ar.matmul(x, self._k.mT) * self._between


class _ChannelDecays:
    """The same with a gate for each channel, whose decay is inside the sum and so goes into the operands.

    The chunk is halved again and again. Between two halves, each operand is decayed to the token where they meet, so no
    factor exceeds 1.
    """

    def __init__(self, ar: Arithmetic, g: Array, k: Array) -> None:
        self._ar, self._size = ar, k.shape[-2]
        self._k, elapsed = self._padded(k), ar.cumsum(self._padded(g).mT).mT
        self.since_start = ar.exp(elapsed[..., : self._size, :])
        self.until_end = ar.exp(ar.store(GATE, elapsed[..., -1:, :] - elapsed[..., : self._size, :]))
        self._levels = []
        for half in (1 << level for level in range((self._size - 1).bit_length())):
            (before, after), (keys, _) = _halves(elapsed, half), _halves(self._k, half)
            middle = before[..., -1:, :]
            decayed_keys = ar.store(KEY, keys * ar.exp(ar.store(GATE, middle - before)))
            self._levels.append((half, ar.exp(ar.store(GATE, after - middle)), decayed_keys))

    def _padded(self, x: Array) -> Array:
        """To a power of two of tokens."""
        missing = (1 << (self._size - 1).bit_length()) - self._size
        return np.concatenate([x, self._ar.lift(np.zeros((*x.shape[:-2], missing, x.shape[-1])))], axis=-2)

    def with_keys(self, site: Site, x: Array) -> Array:
        ar, x = self._ar, self._padded(x)
        blocks = ar.matmul(x[..., None, :], self._k[..., None])
        for half, decay, keys in self._levels:
            corners = ar.matmul(ar.store(site, _halves(x, half)[1] * decay), keys.mT)
            zeros = ar.lift(np.zeros(corners.shape))
            blocks = np.block([[blocks[..., ::2, :, :], zeros], [corners, blocks[..., 1::2, :, :]]])
        return blocks[..., 0, : self._size, : self._size]


def _halves(x: Array, half: int) -> tuple[Array, Array]:
    """The earlier and the later rows of each run of 2 * `half` tokens."""
    runs = x.reshape(*x.shape[:-2], -1, 2 * half, x.shape[-1])
    return runs[..., :half, :], runs[..., half:, :]


def _chunked(ar: Arithmetic, state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array) -> tuple[Array, Array]:
    """Each chunk's updates U solve (I + A) U = beta (v - decay k S), with A = strictly lower (beta k k^T * decay)."""
    decays = _HeadDecays(ar, g, k) if g.ndim == beta.ndim else _ChannelDecays(ar, g, k)
    since_start, until_end = decays.since_start, decays.until_end

    weighted_k = ar.store(KEY, beta[..., None] * k)
    interactions = ar.store(INTERACTIONS, decays.with_keys(KEY, weighted_k))
    inverse = ar.store(INVERSE, ar.invert_unit_lower(interactions))
    writes = ar.store(UPDATE, ar.matmul(inverse, ar.store(VALUE, beta[..., None] * v)))
    erasers = ar.store(KEY, ar.matmul(inverse, ar.store(KEY, weighted_k * since_start)))
    attention = ar.store(INTERACTIONS, decays.with_keys(QUERY, q))
    decayed_q, decayed_k = ar.store(QUERY, q * since_start), ar.store(KEY, k * until_end)

    outs = []
    for chunk in range(q.shape[2]):
        now = np.s_[:, :, chunk]
        operand = ar.store(STATE_OPERAND, state)
        updates = ar.store(UPDATE, writes[now] - ar.matmul(erasers[now], operand))
        outs.append(ar.matmul(decayed_q[now], operand) + ar.matmul(attention[now], updates))
        state = ar.store(STATE, since_start[now][..., -1:, :].mT * state + ar.matmul(decayed_k[now].mT, updates))
    return np.concatenate(outs, axis=2), state
