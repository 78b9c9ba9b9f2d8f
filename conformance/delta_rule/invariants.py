"""However a sequence is cut or packed, the delta rule gives the same answer."""

from itertools import pairwise

import numpy as np

from goldref.judge.call import Call, Outputs
from goldref.judge.case import Procedure
from goldref.judge.trial import Trial


def _tokens(call: Call, start: int, stop: int) -> Call:
    return call.with_(**{name: x[:, start:stop] for name, x in call.arrays.items()})


def _in_pieces(trial: Trial, call: Call, cuts: list[int]) -> Outputs:
    """Run each piece from the state that the one before returned."""
    outs = []
    for start, stop in pairwise(cuts):
        out, state = trial.run(_tokens(call, start, stop))
        call = call.with_(initial_state=state.astype(np.float32))
        outs.append(out)
    return np.concatenate(outs, axis=1), state


def split_at(*cuts: int) -> Procedure:
    def split_equals_whole(trial: Trial, call: Call) -> None:
        tokens = call["q"].shape[1]
        inner = [cut for cut in cuts if cut < tokens]
        trial.conforms(call)
        trial.conforms(call, _in_pieces(trial, call, [0, *inner, tokens]), context=f"split at tokens {inner}")

    return split_equals_whole


def decode_equals_prefill(trial: Trial, call: Call) -> None:
    trial.conforms(call)
    steps = list(range(call["q"].shape[1] + 1))
    trial.conforms(call, _in_pieces(trial, call, steps), context="decoded one token a call")


def packed_equals_separate(trial: Trial, call: Call) -> None:
    trial.conforms(call)
    pieces = []
    for n, (start, stop) in enumerate(pairwise(call["cu_seqlens"])):
        if start == stop:  # Only at sizes too small for the case: the packed call has judged that sequence.
            return
        alone = _tokens(call.without("cu_seqlens"), start, stop)
        if "initial_state" in call.options:
            alone = alone.with_(initial_state=call["initial_state"][n : n + 1])
        pieces.append(trial.run(alone))
    outs, states = zip(*pieces, strict=True)
    trial.conforms(call, (np.concatenate(outs, axis=1), np.concatenate(states)), context="run one sequence a call")


def state_is_untouched(trial: Trial, call: Call) -> None:
    """With beta = 0 and g = 0 the state comes back bit for bit."""
    trial.exactly(call, only=["final_state"])
