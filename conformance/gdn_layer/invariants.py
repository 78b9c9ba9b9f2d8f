"""However its tokens are shared among calls, or its heads among ranks, the layer gives the same answer."""

from itertools import pairwise

import numpy as np

from goldref.conformance.gdn_layer.checkpoints import Share, shape_of
from goldref.judge.trial import Trial
from goldref.judge.verdict import UnsupportedError
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Procedure
from goldref.ops.experiments import Run

DECODE_STEPS = 8
RANKS = 4

STATES = ("conv_state", "recurrent_state")


def _continued(trial: Trial, call: Call, outputs: Outputs, pieces: list[np.ndarray]) -> Outputs:
    """Run each piece of tokens from the states that the call before it returned. Returns these pieces' outputs."""
    outs = []
    for x in pieces:
        states = {name: state.astype(np.float32) for name, state in zip(STATES, outputs[1:], strict=True)}
        outputs = trial.run(call.without("cu_seqlens").with_(x=x, **states))
        outs.append(outputs[0])
    return np.concatenate(outs, axis=1), *outputs[1:]


def then_decodes(trial: Trial, call: Call) -> None:
    """The call is right, and so are more tokens for each sequence, one a call, on the states that it returned."""
    first, shape = trial.conforms(call), shape_of(call)
    if not all(map(trial.subject.supports, STATES)):
        trial.note("it takes no carried state, so no decode step followed")
        return
    offsets = np.array(shape.rule.offsets)
    more = trial.draw.cast(trial.draw.normal(len(offsets) - 1, DECODE_STEPS, shape.hidden))
    decoded, *states = _continued(trial, call, first, np.split(more, DECODE_STEPS, axis=1))

    def joined(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        sequences = np.split(before.reshape(-1, shape.hidden), offsets[1:-1])
        rows = np.concatenate([x for pair in zip(sequences, after, strict=True) for x in pair])
        return rows.reshape(shape.rule.batch, -1, shape.hidden)

    whole = call.with_(x=joined(call["x"], more))
    if "cu_seqlens" in call.options:
        whole = whole.with_(cu_seqlens=(offsets + DECODE_STEPS * np.arange(len(offsets))).astype(np.int32))
    trial.conforms(whole, (joined(first[0], decoded), *states), context=f"after {DECODE_STEPS} more decode steps")


def split_at(*cuts: int) -> Procedure:
    def split_equals_whole(trial: Trial, call: Call) -> None:
        trial.conforms(call)
        if inner := [cut for cut in cuts if cut < call["x"].shape[1]]:
            start, *rest = np.split(call["x"], inner, axis=1)
            first = trial.run(call.with_(x=start))
            later, *states = _continued(trial, call, first, rest)
            out = np.concatenate([first[0], later], axis=1)
            trial.conforms(call, (out, *states), context=f"split at tokens {inner}")

    return split_equals_whole


def separately(run: Run, call: Call) -> Outputs:
    """Run each sequence, of a batch or packed, in a call of its own."""
    tokens, pieces = call["x"].reshape(1, -1, call["x"].shape[-1]), []
    for n, (start, stop) in enumerate(pairwise(shape_of(call).rule.offsets)):
        states = {name: call[name][n : n + 1] for name in STATES if name in call.options}
        pieces.append(run(call.without("cu_seqlens").with_(x=tokens[:, start:stop], **states)))
    outs, *states_after = zip(*pieces, strict=True)
    return np.concatenate(outs, axis=1).reshape(call["x"].shape), *map(np.concatenate, states_after)


def packed_equals_separate(trial: Trial, call: Call) -> None:
    trial.conforms(call)
    if np.diff(call["cu_seqlens"]).all():  # Not so at sizes too small for the case.
        trial.conforms(call, separately(trial.run, call), context="run one sequence a call")


def shards_sum_to_whole(trial: Trial, call: Call) -> None:
    """Each rank runs its own key heads. Their outputs are added, as an all-reduce would, and their states joined."""
    if call["key_heads"] < RANKS:
        raise UnsupportedError(f"{call['key_heads']} key heads cannot be shared among {RANKS} ranks")
    out, conv_state, recurrent_state = (np.zeros_like(x) for x in trial.conforms(call))
    for key_heads in np.array_split(np.arange(call["key_heads"]), RANKS):
        share = Share(call, key_heads)
        partial, conv_state[..., share.channels], recurrent_state[:, share.value_heads] = trial.run(share.call)
        with np.errstate(invalid="ignore"):
            out += partial
    trial.conforms(call, (out, conv_state, recurrent_state), context=f"as the sum of {RANKS} tensor-parallel ranks")


def conv_state_is_exact(trial: Trial, call: Call) -> None:
    """Where the projections need no rounding, the conv state is a copy of them."""
    trial.exactly(call, only=["conv_state"])
