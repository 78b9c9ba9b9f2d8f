"""Between cases and their stored mpmath answers."""

import numpy as np

from goldref.golden.store import Golden, load, path_of
from goldref.judge.call import Call, Outputs
from goldref.judge.case import Case
from goldref.judge.op import Op
from goldref.judge.subject import Subject
from goldref.reference.arithmetic import Arithmetic, MpArithmetic

DIGITS = 50


def compute_golden(op: Op, case: Case, dtype: str) -> Golden:
    """From mpmath alone, rounded to float64 at the very end."""
    call = case.build(dtype, seed=0)
    exact = op.reference(MpArithmetic(DIGITS), call)
    outputs = {spec.name: x.astype(np.float64) for spec, x in zip(op.outputs(call), exact, strict=True)}
    return Golden(call.tensors, call.scalars, outputs, DIGITS)


def golden_outputs(subject: Subject, case: Case, call: Call) -> Outputs | None:
    """The stored answer, or None if the subject's conventions ask for a different one."""
    op = subject.op
    golden = load(path_of(op.name, case.name, call.dtype), inputs=call.tensors, options=call.scalars)
    if any(name in op.formula_conventions for name in subject.conventions):
        canonical, declared = (op.reference(Arithmetic(), call, x) for x in (None, subject.conventions))
        if not all(map(np.array_equal, canonical, declared)):
            return None
    return tuple(golden.outputs[spec.name] for spec in op.outputs(call))
