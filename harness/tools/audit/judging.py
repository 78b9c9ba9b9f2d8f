"""From one observation to a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from goldref.judge.compare import OutputResult, compare
from goldref.judge.comparison import describe_mismatch
from goldref.judge.subject import Subject
from goldref.judge.tiling import TooLargeError
from goldref.judge.verdict import UnsupportedError, Verdict
from goldref.ops.call import Call
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array
from goldref.reference.graph import Graph, NotModelledError, OutsideDomainError
from goldref.reference.graph.spec import is_float
from goldref.reference.precision import PrecisionSpec, Role
from goldref.run.own_tensors import OneAnswer
from goldref.tools.audit.extremes import has_poison
from goldref.tools.audit.observation import Basis, Observed
from goldref.tools.audit.recorded_op import RecordedOp
from goldref.tools.audit.shipped import Part, as_one_op, declared_by_torch, factors_of, in_columns, shipped_parts
from goldref.tools.audit.ties import rows_over

#: The signs of the overflows that are not this observation's to answer for. One op's is judged by the harm that it
#: does to its module, and a mask may hold minus infinity or the lowest number alike.
_EXCUSED = {Basis.OP: (1, -1), Basis.OWN_CODE: (), Basis.REFERENCE: (-1,)}
_UNSTABLE = ("aten.sort.default", "aten.sort.stable", "aten.topk.default")
_SEVERITY = (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.UNSUPPORTED, Verdict.FAIL)


class Judged(NamedTuple):
    found: OutputResult
    #: The part that failed.
    subject: Subject | None = None
    part: Part | None = None


class _Unwidened(Arithmetic):
    """For a graph that only moves numbers. An embedding's table would not fit in float64."""

    def lift(self, x: Any) -> Array:
        return np.asarray(x)


def judge(observed: Observed, precision: PrecisionSpec) -> Judged:
    seen = observed.seen
    if seen.is_same:
        return Judged(OutputResult("", Verdict.PASS))
    if not seen.program:
        found = (Verdict.FAIL, seen.remark, "shape") if seen.cause else (Verdict.UNSUPPORTED, seen.remark)
        return Judged(OutputResult("", *found))
    try:
        with np.errstate(all="ignore"):
            worst = _worst_part(observed, precision)
    except (NotModelledError, OutsideDomainError, TooLargeError, UnsupportedError) as error:
        worst = Judged(OutputResult("", Verdict.UNSUPPORTED, str(error).partition("\n")[0]))
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:  # One odd op must not cost the rest.
        worst = Judged(OutputResult("", Verdict.UNSUPPORTED, f"goldref could not judge {seen.what}: {error!r}"))
    if worst.found.check == "finite" and any(map(has_poison, observed.inputs)):
        # Kernels differ in how far a NaN spreads, and this one has had its blame.
        return Judged(OutputResult("", Verdict.INCONCLUSIVE))
    is_open = worst.found.verdict in (Verdict.INCONCLUSIVE, Verdict.UNSUPPORTED)
    if is_open and seen.cause == "range" and not np.isfinite(observed.outputs[0]).all():
        # An overflow that leaves its module needs no budget.
        return worst._replace(found=OutputResult("", Verdict.FAIL, f"{seen.what} is not finite", "finite"))
    return worst


def _worst_part(observed: Observed, precision: PrecisionSpec) -> Judged:
    judged, declared = [Judged(OutputResult("", Verdict.PASS))], [*declared_by_torch(observed), precision]
    for part in _parts(observed):
        subject = Subject(part.op, OneAnswer(part.op, part.outputs), declared=declared, conventions=part.conventions)
        judged += [Judged(x, subject, part) for x in _compared(subject, part)]
        if any(x.found.verdict is Verdict.FAIL for x in judged):
            if observed.seen.ties and rows_over(subject, part.call, part.outputs) <= observed.seen.ties:
                raise UnsupportedError("it differs from the reference in no more tokens than have ties")
            break
    return max(judged, key=_severity)


def _severity(judged: Judged) -> tuple[int, float]:
    return _SEVERITY.index(judged.found.verdict), judged.found.ratio or 0.0


def _parts(observed: Observed) -> Iterator[Part]:
    seen = observed.seen
    if seen.basis is not Basis.OWN_CODE and (parts := shipped_parts(observed := as_one_op(observed))):
        yield from parts
        return
    seen = observed.seen
    assert seen.program
    if seen.what in _UNSTABLE and observed.inputs[0].dtype.kind in "iu":
        # Equal floats may come in any order, and here equal integers may too.
        keys, values = (x[0].astype(np.float64) for x in (observed.inputs, observed.outputs))
        observed = replace(observed, inputs=[keys], outputs=[values, *observed.outputs[1:]])
    for some, where in in_columns(observed):
        op = RecordedOp(seen.program, some.inputs, seen.names, _EXCUSED[seen.basis])
        dtypes = {x.spec.dtype for x in op.whole.nodes}
        dtype = next((x for x in ("bfloat16", "float16") if x in dtypes), "float32")
        outputs = tuple(map(np.atleast_1d, some.outputs))
        yield Part(
            op,
            Call(dtype, dict(zip(op.arrays, some.inputs, strict=True))),
            outputs,
            where=where,
            factors=factors_of(some),
        )


def _compared(subject: Subject, part: Part) -> Sequence[OutputResult]:
    op = part.op
    if isinstance(op, RecordedOp) and not op.whole.choices and all(x.role is Role.INPUT for x in op.sites):
        moved = op.whole.replay(_Unwidened(), list(part.call.tensors.values()))
        triples = zip(op.outputs(part.call), part.outputs, map(np.atleast_1d, moved), strict=True)
        found = [_exactly(spec.name, output, exact) for spec, output, exact in triples]
        # A constant is rounded to the dtype that it lands in.
        if all(x.verdict is Verdict.PASS for x in found) or not _has_float_constants(op.whole):
            return found
    return list(compare(subject, part.call, part.outputs))


def _exactly(name: str, output: Array, exact: Array) -> OutputResult:
    if (wrong := (output != exact) & ((output == output) | (exact == exact))).any():
        where = describe_mismatch(name, wrong, output, exact)
        return OutputResult(name, Verdict.FAIL, f"{name} should be exact, but differs in {where}", "exact")
    return OutputResult(name, Verdict.PASS)


def _has_float_constants(graph: Graph) -> bool:
    return any(x.op == "constant" and is_float(x.spec.dtype) for x in graph.nodes)
