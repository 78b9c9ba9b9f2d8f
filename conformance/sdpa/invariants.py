"""What attention must not depend on."""

import numpy as np

from goldref.judge.trial import Trial
from goldref.ops.call import Call, Outputs
from goldref.ops.op import Conventions
from goldref.reference import sdpa
from goldref.reference.formats import Array


def visible_keys(call: Call, conventions: Conventions) -> Array:
    masking = {name: x for name, x in call.options.items() if name in ("causal", "mask", "window")}
    alignment = conventions.get("alignment", "bottom-right")
    return sdpa.visible_keys(call["q"].shape[2], call["k"].shape[2], alignment=alignment, **masking)


def _with_junk(trial: Trial, call: Call, keys: Array) -> Call:
    """`call` with junk in the `keys` marked: large and finite, or NaN if the kernel declares that it can take it."""
    size = np.nan if trial.subject.conventions.get("masked_keys") == "any" else min(trial.draw.format.largest / 2, 1e30)
    junk = {name: trial.draw.uniform(*call[name].shape, low=-1) * size for name in "kv"}
    return call.with_(**{name: np.where(keys[:, None], junk[name], call.wide(name)) for name in "kv"})


def hidden_keys_do_not_matter(trial: Trial, call: Call) -> None:
    """The first half of the queries is unmoved by junk in the keys that none of them sees."""
    queries, keys = call["q"].shape[2], call["k"].shape[2]
    watched = np.arange(queries) < (queries + 1) // 2
    seen = visible_keys(call, trial.subject.conventions)[..., watched, :].reshape(-1, keys).any(axis=0)

    def watched_rows(outputs: Outputs, clean: Outputs) -> Outputs:
        return (np.where(watched[:, None], outputs[0], clean[0]),)

    trial.same_bits(
        call, _with_junk(trial, call, np.asarray(~seen)), "future and masked keys must change nothing", watched_rows
    )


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
