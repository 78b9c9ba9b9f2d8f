"""Known ways to get the layer wrong, as experiments for the diagnosis."""

from collections.abc import Iterator

import numpy as np

from goldref.conformance.gdn_layer.checkpoints import shape_of
from goldref.conformance.gdn_layer.invariants import separately
from goldref.ops.call import Call, Outputs
from goldref.ops.experiments import Experiment, Run
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.gdn_layer import gdn_layer


def misreadings(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    for words, changes in {
        "its conv's first tap takes the current token": {"w_conv": call["w_conv"][:, ::-1]},
        "it multiplies by 1 + w_norm": {"w_norm": 1 + call.wide("w_norm")},
    }.items():
        yield Experiment("convention", words, call.unrounded(**changes), outputs)


def remedies(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    lengths = np.diff(shape_of(call).rule.offsets)
    if len(lengths) > 1 and lengths.all():
        claim, variant = "sequences are not independent", "each is right when it is run alone"
        yield Experiment("state", claim, call, separately(run, call), variant)
    out, conv_state, state = outputs
    _, exact_conv_state, exact_state = gdn_layer(Arithmetic(), *call.arrays.values(), **call.options)
    yield Experiment("state", "only the conv state that it returns is wrong", call, (out, exact_conv_state, state))
    yield Experiment("state", "only the recurrent state that it returns is wrong", call, (out, conv_state, exact_state))
