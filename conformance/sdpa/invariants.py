"""What attention must not depend on."""

import numpy as np

from goldref.judge.trial import Trial
from goldref.ops.call import Call, Outputs
from goldref.ops.op import Conventions
from goldref.reference import sdpa
from goldref.reference.formats import Array
from goldref.reference.heads import share_heads

_NOT_FINITE = np.array([np.nan, np.inf, -np.inf])


def visible_keys(call: Call, conventions: Conventions) -> Array:
    masking = {name: x for name, x in call.options.items() if name in ("causal", "mask", "window")}
    alignment = conventions.get("alignment", "bottom-right")
    return sdpa.visible_keys(call["q"].shape[2], call["k"].shape[2], alignment=alignment, **masking)


def _unseen(call: Call, conventions: Conventions, watched: Array) -> Array:
    """[B, Hkv, Lk]: the keys that none of the `watched` queries sees, in any head that shares them."""
    (batch, heads, queries, _), (_, key_heads, keys, _) = call["q"].shape, call["k"].shape
    visible = visible_keys(call, conventions)
    if conventions.get("empty_rows") == "mean":
        visible = visible | ~visible.any(axis=-1, keepdims=True)
    rows = np.broadcast_to(visible, (*visible.shape[:-2], queries, keys))[..., watched, :]
    seen = np.broadcast_to(rows.any(axis=-2), (batch, heads, keys))
    owners = share_heads(np.arange(key_heads).reshape(1, -1, 1, 1), heads, conventions.get("heads", "grouped")).ravel()
    return ~np.stack([seen[:, owners == head].any(axis=1) for head in range(key_heads)], axis=1)


def _junk_does_not_matter(trial: Trial, call: Call, watched: Array) -> None:
    """The `watched` queries are unmoved by large numbers in the keys and values that none of them sees.

    If the kernel declares that it can take them, those that no query at all sees hold NaN and infinities. The others
    cannot: a tile of queries shares one product with V, and a weight of 0 times NaN is NaN.
    """
    conventions, draw, spoiled = trial.subject.conventions, trial.draw, {}
    hidden, unseen = (_unseen(call, conventions, rows)[..., None] for rows in (watched, np.ones_like(watched)))
    for name in "kv":
        junk = draw.uniform(*call[name].shape, low=-1) * min(draw.format.largest / 2, 1e30)
        if conventions.get("masked_keys") == "any":
            junk = np.where(unseen, _NOT_FINITE[draw.permutation(junk.size).reshape(junk.shape) % 3], junk)
        spoiled[name] = np.where(hidden, junk, call.wide(name))
    judged = watched[:, None]
    if conventions.get("empty_rows") == "unspecified":
        judged = judged & visible_keys(call, conventions).any(axis=-1, keepdims=True)

    def judged_rows(outputs: Outputs, clean: Outputs) -> Outputs:
        return tuple(map(np.where, (judged, judged[..., 0]), outputs, clean))

    trial.same_bits(call, call.with_(**spoiled), "future and masked keys must change nothing", judged_rows)


def hidden_keys_do_not_matter(trial: Trial, call: Call) -> None:
    """The first half of the queries is unmoved by junk in the keys that none of them sees."""
    queries = call["q"].shape[2]
    _junk_does_not_matter(trial, call, np.arange(queries) < (queries + 1) // 2)


def unseen_keys_do_not_matter(trial: Trial, call: Call) -> None:
    """Every query is unmoved by junk in the keys that none sees, as in a cache's stale or unwritten slots."""
    _junk_does_not_matter(trial, call, np.ones(call["q"].shape[2], bool))


def common_shift_does_not_matter(trial: Trial, call: Call) -> None:
    """Channel 0 adds the same amount to every score, so the answer is the one without it."""
    k = call.wide("k")
    k[..., 0] = 0
    trial.conforms(call.with_(k=k))
    trial.conforms(call, context="after a common shift of the scores")


def key_order_does_not_matter(trial: Trial, call: Call) -> None:
    order = trial.draw.permutation(call["k"].shape[2])
    shuffled = call.with_(k=call["k"][:, :, order], v=call["v"][:, :, order])
    trial.conforms(call, trial.run(shuffled), context="after shuffling the keys")
