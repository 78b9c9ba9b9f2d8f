"""However a sequence is cut or packed, the delta rule gives the same answer."""

from itertools import pairwise

import numpy as np

from goldref.judge.trial import Trial
from goldref.judge.verdict import FailureError
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Procedure
from goldref.ops.experiments import Run


def _tokens(call: Call, start: int, stop: int) -> Call:
    return call.with_(**{name: x[:, start:stop] for name, x in call.arrays.items()})


def in_pieces(run: Run, call: Call, cuts: list[int]) -> Outputs:
    """Run each piece from the state that the one before returned."""
    outs = []
    for start, stop in pairwise(cuts):
        out, state = run(_tokens(call, start, stop))
        call = call.with_(initial_state=state.astype(np.float32))
        outs.append(out)
    return np.concatenate(outs, axis=1), state


def split_at(*cuts: int) -> Procedure:
    def split_equals_whole(trial: Trial, call: Call) -> None:
        tokens = call["q"].shape[1]
        inner = [cut for cut in cuts if cut < tokens]
        trial.conforms(call)
        trial.conforms(call, in_pieces(trial.run, call, [0, *inner, tokens]), context=f"split at tokens {inner}")

    return split_equals_whole


def decode_equals_prefill(trial: Trial, call: Call) -> None:
    trial.conforms(call)
    steps = list(range(call["q"].shape[1] + 1))
    trial.conforms(call, in_pieces(trial.run, call, steps), context="decoded one token a call")


def separately(run: Run, call: Call) -> Outputs:
    """Run each packed sequence in a call of its own. An empty one keeps its state."""
    v, lengths = call["v"], np.diff(call["cu_seqlens"])
    zeros = np.zeros((len(lengths), v.shape[2], call["k"].shape[-1], v.shape[-1]))
    out, states = np.zeros(v.shape), call.wide("initial_state") if "initial_state" in call.options else zeros
    for n in np.flatnonzero(lengths):
        start, stop = call["cu_seqlens"][n : n + 2]
        alone = _tokens(call.without("cu_seqlens"), start, stop)
        if "initial_state" in call.options:
            alone = alone.with_(initial_state=call["initial_state"][n : n + 1])
        out[:, start:stop], states[n : n + 1] = run(alone)
    return out, states


def packed_equals_separate(trial: Trial, call: Call) -> None:
    trial.conforms(call)
    trial.conforms(call, separately(trial.run, call), context="run one sequence a call")


def idle_start_changes_nothing(trial: Trial, call: Call) -> None:
    """Until the first write the state is zero, so a long sequence is judged at the cost of its end."""
    tokens, start = call["q"].shape[1], int(np.argmax(call["beta"].any(axis=(0, 2))))
    out, state = trial.run(call)
    if out[:, :start].any():
        raise FailureError("exact", f"out is not zero before token {start}, the first with beta above 0", call)
    context = f"as the end of {tokens} tokens, of which the first {start} have beta = 0"
    trial.conforms(_tokens(call, start, tokens), (out[:, start:], state), context=context)


def state_is_untouched(trial: Trial, call: Call) -> None:
    """With beta = 0 and g = 0 the state comes back bit for bit."""
    trial.exactly(call, only=["final_state"])
