"""Why an observation failed: only what the run showed, or a comparison confirmed."""

from dataclasses import replace

import numpy as np

from goldref.diagnosis.diagnose import diagnose
from goldref.diagnosis.finding import Diagnosis
from goldref.diagnosis.observations import where_wrong
from goldref.judge.compare import compare
from goldref.judge.subject import Subject
from goldref.judge.verdict import Result, Verdict
from goldref.reference.arithmetic import PeakArithmetic
from goldref.reference.formats import widen
from goldref.reference.precision import PrecisionSpec
from goldref.run.own_tensors import context_of
from goldref.tools.audit.judging import Judged, judge
from goldref.tools.audit.observation import Observed
from goldref.tools.audit.shipped import Part

#: A dropped tail is looked for up to this length, in so many columns.
_LONGEST_TAIL, _COLUMNS = 256, 32


@np.errstate(all="ignore")
def explain(observed: Observed, judged: Judged, precision: PrecisionSpec, *, in_depth: bool) -> list[Diagnosis]:
    seen, (found, subject, part) = observed.seen, judged
    if seen.cause == "range":
        exact = "\n    the exact value reaches {:.3g}, and the limit is {:.5g}"
        return [Diagnosis("range", seen.remark + (exact.format(*over) if (over := overflow_of(judged)) else ""))]
    if seen.cause == "precision":
        declarations = (f"activations={x}" for x in ("float16", "bfloat16", "4", "3"))
        cure = next((x for x in declarations if judge(observed, [precision, x]).found.verdict is Verdict.PASS), None)
        return [Diagnosis("precision", seen.remark + f"\n    it passes with the precision {cure}" * bool(cure))]
    if seen.cause == "side-effect":
        return [Diagnosis(seen.cause, seen.remark)]
    if not (in_depth and subject and part) or found.check == "exact":
        return []
    if tail := _dropped_tail(subject, part):
        return [tail]
    result = Result("", "ordinary", part.call.dtype, found.verdict, found.message, found.check, found.ratio)
    if not (context := context_of(subject, part.call, result)):
        return []
    if causes := diagnose(context):
        return [replace(x, case_ids=()) for x in causes]
    place = where_wrong(context.failures[0])
    return [Diagnosis("unknown", f"no cause was confirmed; {place}")] * bool(place)


def overflow_of(judged: Judged) -> tuple[float, float] | None:
    """The first exact value that its dtype cannot hold, and the most that it can."""
    if not (judged.subject and judged.part):
        return None
    judged.subject.op.reference(ar := PeakArithmetic(), call := judged.part.call)
    pairs = ((x, site.default_format(call.dtype).largest) for site, x in ar.peaks.items())
    return next(((x, top) for x, top in pairs if x > top), None)


def _dropped_tail(subject: Subject, part: Part) -> Diagnosis | None:
    """Of a product's sum. The likeliest length is fitted on a few columns, and then the whole call is judged by it."""
    if not part.factors:
        return None
    a, b = (part.call[name] for name in part.factors)
    if a.ndim != 2 or (depth := len(b)) < 2:
        return None
    few = part.call.unrounded(**{name: x[..., :_COLUMNS] for name, x in part.call.arrays.items() if x is not a})
    exact = widen(a) @ widen(few[part.factors[1]]) + sum(
        widen(x) for n, x in few.arrays.items() if n not in part.factors
    )
    missing, misses = exact - widen(part.outputs[0][:, :_COLUMNS]), []
    for k in range(depth - 1, max(depth - 1 - _LONGEST_TAIL, 0), -1):
        missing -= np.outer(widen(a[:, k]), widen(b[k, :_COLUMNS]))
        misses.append(np.linalg.norm(missing))
    count = int(np.argmin(misses)) + 1
    shortened = part.call.unrounded(
        **{part.factors[0]: np.where(np.arange(depth) < depth - count, a, a * 0).astype(a.dtype)}
    )
    if any(x.verdict is not Verdict.PASS for x in compare(subject, shortened, part.outputs)):
        return None
    return Diagnosis("shape", f"each sum leaves out the last {count} of its K = {depth} products", evidence=("K",))
