"""Between cases and their stored mpmath answers."""

import numpy as np

from goldref.golden.store import Golden, GoldenError, load, path_of
from goldref.judge.constants import GOLDEN_AGREEMENT
from goldref.judge.float_state import standard_floats
from goldref.judge.subject import Subject
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Case
from goldref.ops.op import Op
from goldref.reference.arithmetic import Arithmetic, MpArithmetic
from goldref.reference.formats import Array

DIGITS = 50


@standard_floats()
def compute_golden(op: Op, case: Case, dtype: str) -> Golden:
    """From mpmath alone, rounded to float64 at the very end."""
    call = case.build(dtype, seed=0)
    exact = op.reference(MpArithmetic(DIGITS), call)
    outputs = {spec.name: x.astype(np.float64) for spec, x in zip(op.outputs(call), exact, strict=True)}
    return Golden(call.tensors, call.scalars, outputs, DIGITS)


def _disagree(stored: Array, exact: Array) -> bool:
    finite = np.isfinite(stored)
    distance = np.linalg.norm(stored[finite] - exact[finite])
    is_near = distance <= GOLDEN_AGREEMENT * np.linalg.norm(stored[finite])
    return not (is_near and np.array_equal(stored[~finite], exact[~finite], equal_nan=True))


def golden_outputs(subject: Subject, case: Case, call: Call) -> Outputs | None:
    """The stored answer, or None if the subject's conventions ask for a different one."""
    op = subject.op
    path = path_of(op.name, case.name, call.dtype)
    golden = load(path, inputs=call.tensors, options=call.scalars)
    stored, canonical = tuple(golden.outputs[spec.name] for spec in op.outputs(call)), op.reference(Arithmetic(), call)
    # The budget is measured from the golden, so a wrong one would widen it rather than fail an honest kernel.
    if any(map(_disagree, stored, canonical)):
        raise GoldenError(path, "is stale: the reference now gives other outputs")
    if any(name in op.formula_conventions for name in subject.conventions):
        declared = op.reference(Arithmetic(), call, subject.conventions)
        if not all(map(np.array_equal, canonical, declared)):
            return None
    return stored
