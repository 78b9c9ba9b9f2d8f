"""The kernel's FP8 sums keep 13 bits, as Ada's and Hopper's tensor cores' do."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from goldref.diagnosis.advice import precision_words
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure
from goldref.judge.budget import Target
from goldref.judge.verdict import BUDGET_CHECKS
from goldref.ops.call import Call
from goldref.ops.split import SeparateRows
from goldref.reference.admitted import FP8_CORES
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import FLOAT8, FORMATS, Array
from goldref.reference.precision import Precision

_PROMOTIONS = (32, 64, 128, 256, 512, 1024, 2048, "never")
_GPUS = {"h100": "Hopper", "ada": "Ada"}
#: The model is slow, and so many rows are evidence enough.
_ROWS = 4
#: A model has the kernel's own errors if it leaves less than the first share of them, and nearly if the second.
_SAME, _NEAR = 0.005, 0.1
#: Failing that, its errors are alike if their length and their bias are within this factor of the kernel's.
_ALIKE = 2.0


class _Model(NamedTuple):
    """How one GPU with one promotion interval compares with the kernel."""

    gpu: str
    precision: Precision
    residue: float
    is_alike: bool


def _has_fp8(call: Call) -> bool:
    return next(iter(call.arrays.values())).dtype.name in FLOAT8


def _models(context: DiagnosisContext, call: Call, output: Array) -> Iterator[_Model]:
    op, conventions = context.subject.op, context.subject.conventions
    if isinstance(split := op.split(call, conventions), SeparateRows):
        call, output = split.pick(np.arange(len(output))[:_ROWS]), output[:_ROWS]
    target = Target("", op.reference(Arithmetic(), call, conventions)[0], FORMATS[call.dtype])
    seen = target.errors(output)
    for promotion in _PROMOTIONS if 0 < seen.total < np.inf else ():
        for cores in FP8_CORES:
            context.limit.check()
            precision = Precision(fp8_promotion=promotion)
            modelled = op.reference(cores(precision, call.dtype, None), call, conventions)[0]
            errors = target.errors(modelled)
            pairs = ((seen.total, errors.total), (-seen.gain, -errors.gain))
            is_alike = all(x / _ALIKE < y < x * _ALIKE for x, y in pairs)
            yield _Model(cores.gpu, precision, float(np.linalg.norm(output - modelled)) / seen.total, is_alike)


def _longest_sums(context: DiagnosisContext) -> Call | None:
    """Of the aimed cases with FP8 sums of one sign, that in which the kernel loses most."""
    results = (x for x in context.results if x.kind == "narrow-accumulator" and x.nmse and x.case_id in context.cases)
    cases = (context.cases[x.case_id] for x in sorted(results, key=lambda x: -(x.nmse or 0)))
    return next((x for case in cases if not case.is_generated and (x := context.build(case)) and _has_fp8(x)), None)


def fp8_sums(context: DiagnosisContext, failure: Failure) -> Cause | None:
    is_due = context.subject.op.has_narrow_operands and failure.result.check in (*BUDGET_CHECKS, "exact")
    if not (is_due and _has_fp8(failure.call)):
        return None
    call = _longest_sums(context) or failure.call
    models = list(_models(context, call, outputs[0])) if (outputs := context.run(call)) else []
    # Where single products are exact, it is the sum that loses. Otherwise any cut may give such a bias.
    only_sums = context.passed("hidden-precision") and all(x.case.kind != "hidden-precision" for x in context.failures)
    fitting = [x for x in models if x.residue < _NEAR or (x.is_alike and only_sums)]
    if not (best := min(fitting, key=lambda x: x.residue, default=None)):
        return None
    declared = context.declaring(declared=[context.subject.declared, best.precision])
    interval = best.precision.fp8_promotion
    moved = "are never promoted to float32" if interval == "never" else f"move to float32 every {interval} products"
    claim = f"its FP8 sums keep 13 bits, and {moved}"
    text = f"{claim}: a model of {_GPUS[best.gpu]}'s tensor cores makes the same errors"
    if best.residue >= _SAME:
        text = f"it loses as much as if {claim}, as on Ada's and Hopper's tensor cores"
    advice = f"Declaring {precision_words(context, best.precision)} makes these cases pass"
    cause = Cause("precision", text, declared.clears, claim, advice=advice)
    return cause._replace(declarations={"declared": declared.subject.declared}) if declared.clears(failure) else None
