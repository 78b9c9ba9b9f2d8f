"""Faults on values that mean "none" in any op: a negative index, and minus infinity."""

from collections.abc import Iterator

import numpy as np

from goldref.diagnosis.context import Cause, DiagnosisContext, Failure
from goldref.diagnosis.indices import index_arrays
from goldref.diagnosis.meaning import by_experiment
from goldref.ops.call import Call, Outputs
from goldref.ops.experiments import Experiment, Run
from goldref.reference.formats import DTYPES

#: So far below the least of the others, a logit has no weight either.
_FAR_BELOW = 256.0


def negative_index(context: DiagnosisContext, failure: Failure) -> Cause | None:
    def replaced(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
        scalars = {**context.subject.op.features, **call.scalars}
        for name in index_arrays(call):
            mark = int((x := call[name]).min())
            if mark < 0 and (
                changed := context.if_valid(call.with_(**{name: np.where(x == mark, x.max(initial=0), x)}))
            ):
                options = tuple(option for option, value in scalars.items() if type(value) is int and value == mark)
                kind = "ignored-option" if options else "mask-sentinel"
                claim = f"it is wrong where {name} holds {mark}" + "".join(f", the {option}" for option in options)
                yield Experiment(kind, claim, changed, run(changed), "it is right with a real index there", options)

    return by_experiment(context, failure, (replaced,))


def minus_infinity(context: DiagnosisContext, failure: Failure) -> Cause | None:
    def replaced(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
        for name in (name for name, x in call.tensors.items() if x.dtype in DTYPES.values()):
            if (is_masked := np.isneginf(x := call.wide(name))).any():
                low = x.min(where=np.isfinite(x), initial=0.0) - _FAR_BELOW
                changed = call.with_(**{name: np.where(is_masked, low, x)})
                claim, proof = f"it is wrong where {name} holds -inf", "it is right with a low finite number there"
                yield Experiment("mask-sentinel", claim, changed, run(changed), proof)

    return by_experiment(context, failure, (replaced,))
