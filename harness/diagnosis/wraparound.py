"""A very long input fails abruptly beyond one size, as it does when an index is too narrow."""

from goldref.diagnosis.context import Cause, DiagnosisContext, Failure
from goldref.judge.verdict import Verdict

#: Rounding grows with a size by degrees. An error this far over budget, one step after a pass, is something else.
_ABRUPT = 4.0
_NARROW_INDICES = {1 << 15: "a signed 16-bit", 1 << 16: "an unsigned 16-bit", 1 << 31: "a signed 32-bit"}
#: A wrapped index shows only once something is read through it.
_NEAR = 0.01


def wraparound(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """This goes by the case's own procedure, which for some long inputs costs far less than a budget."""
    case = failure.case
    if case.kind != "index-overflow" or failure.repeated.result().verdict is not Verdict.FAIL:
        return None
    failing, name = max((size, name) for name, size in case.sizes._asdict().items() if isinstance(size, int))
    passing, result = failing // 8, failure.result
    if not passing or context.build(case.resized(**{name: passing})) is None:
        return None
    if context.judge(case.resized(**{name: passing})).verdict is not Verdict.PASS:
        return None
    while failing - passing > 1:
        middle = (passing + failing) // 2
        found = context.judge(case.resized(**{name: middle}))
        if found.verdict is Verdict.FAIL:
            failing, result = middle, found
        else:
            passing = middle
    if result.check in ("nmse", "worst-row", "bias") and (result.ratio or 0) < _ABRUPT:
        return None
    text = f"it is right at {name} = {passing} and wrong at {name} = {failing}, on the inputs of {case.id}"
    for limit, index in _NARROW_INDICES.items():
        if abs(failing / limit - 1) < _NEAR:
            text += f": look for {index} index"
    return Cause("shape", text, lambda other: other.case.kind == "index-overflow")
