"""Judging a call of a real model's size: the kernel does all of it, and the reference only some heads and rows."""

import numpy as np

from goldref.judge.trial import Trial
from goldref.judge.verdict import FailureError
from goldref.ops.call import Call, Outputs
from goldref.reference.formats import Array


def some_of(trial: Trial, size: int, count: int) -> Array:
    """`count` indices below `size`, in order: the last, where tails and wrapped indices show, and random others."""
    return np.sort(np.append(trial.draw.permutation(size - 1)[: count - 1], size - 1))


def run_whole(trial: Trial, call: Call) -> Outputs:
    """The outputs of a call with ordinary inputs. What is not sampled must at least be finite."""
    outputs = trial.run(call)
    for spec, x in zip(trial.subject.op.outputs(call), outputs, strict=True):
        if (lost := ~np.isfinite(x)).any():
            first = ", ".join(map(str, np.unravel_index(np.argmax(lost), lost.shape)))
            message = f"{spec.name} is not finite in {lost.sum()} of {x.size} elements, first at [{first}]"
            raise FailureError("finite", message, call)
    return outputs
