"""Faults in how a kernel is called rather than in what it computes: side effects, repeatability and layouts."""

from dataclasses import replace

import numpy as np

from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, same_bits
from goldref.judge.expectation import DRAWS
from goldref.judge.verdict import Verdict
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Case

_REPEATS = 3
#: For a failure that did not come back, and so may be a rare race.
_PATIENT_REPEATS = 60
#: Sizes from this one up are lengths and widths, which can grow freely, unlike numbers of heads.
_ROOMY = 8
_ODD_STEP = 11


def _headline(failure: Failure) -> str:
    return failure.result.message.partition("\n")[0]


def side_effect(context: DiagnosisContext, failure: Failure) -> Cause | None:
    if failure.result.check != "side-effect":
        return None
    return Cause("side-effect", _headline(failure), lambda other: other.result.check == "side-effect")


def interface(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """It returns the wrong sort of thing, or raises, and nothing more specific was found."""
    check = failure.result.check
    if check not in ("type", "dtype", "shape", "exception"):
        return None
    kind = "shape" if check == "shape" else "interface"
    if check == "dtype" and failure.result.message.partition("\n")[0].endswith("to float32"):
        kind = "interface" if " is float64" in failure.result.message else "precision"
    text = _headline(failure)
    if check == "exception" and not context.cases_with(Verdict.PASS):
        text += (
            f". No case passed: if it takes no {context.subject.framework} arrays, declare its `framework`; "
            "if it takes only some sizes, its `limits`"
        )
    return Cause(kind, text, lambda other: other.result.check == check)


def _disagree(context: DiagnosisContext, call: Call, first: Outputs | None, second: Outputs | None) -> bool:
    """Whether two results differ by more than rounding: bits that merely drift explain no failure."""
    if first is None or second is None:
        return first is not second
    if same_bits(first, second):
        return False
    expectation = context.expectation(call)
    for x, y, budget in zip(first, second, expectation.budgets(3), strict=True):
        finite = np.isfinite(x)
        if (finite != np.isfinite(y)).any() or np.linalg.norm((x - y)[finite]) > budget.total / 2:
            return True
    return context.verdict(call, first) is not context.verdict(call, second)


def unrepeatable(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """The result is no function of the inputs: it varies by chance, or with the calls that came before."""
    if failure.result.check == "repeatable":
        return Cause("nondeterminism", _headline(failure), lambda other: other.result.check == "repeatable")

    def cause(kind: str, text: str) -> Cause:
        return Cause(kind, text, lambda other: other.result.check != "side-effect")

    call, came_back = failure.call, failure.repeated.result().verdict is Verdict.FAIL
    first = failure.outputs
    for repeat in range(2, (_REPEATS if came_back and failure.is_direct else _PATIENT_REPEATS) + 1):
        if _disagree(context, call, first, context.run(call)):
            text = f"call {repeat} on the very same inputs gave another result than call 1, beyond any rounding"
            return cause("nondeterminism", f"{text}: look for a race, or for memory that is read before it is written")

    advice = "look for a cache, or a buffer that is not cleared"
    other = context.build(replace(failure.case, golden=False), reseed=1)
    if other is not None and first is not None:
        earlier = context.run(other)
        if _disagree(context, call, first, context.run(call)):
            return cause("state", f"a result changes with the call that came before it: {advice}")
        if same_bits(earlier, first) and np.isfinite(first[0]).all() and np.ptp(first[0]) and context.fails(other):
            return cause("state", f"other inputs of the same shapes got an earlier answer, bit for bit: {advice}")
    if not came_back:
        return cause("nondeterminism", f"{failure.case.id} failed once, then passed on the same inputs")
    if "after a call whose inputs were NaN" in failure.result.message and not failure.is_direct:
        return cause("state", f"NaN from an earlier call reaches a later result: {advice}")
    for case in context.cases_with(Verdict.PASS)[:2]:
        if context.judge(case, DRAWS).verdict is Verdict.FAIL:
            return cause("state", f"{case.id} passed at first, and fails after other calls: {advice}")
    return None


def cached_by_shape(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """At sizes that it has never met, whichever of two calls comes first is right, and the other wrong."""
    case = replace(failure.case, golden=False)
    if not failure.is_direct:
        return None
    twins = [
        x for x in context.cases_with(Verdict.PASS) if x.sizes == case.sizes and x.options.keys() == case.options.keys()
    ]

    def only_the_first_is_right(step: int, *pair: tuple[Case, int]) -> bool:
        larger = {name: x + step for name, x in case.sizes._asdict().items() if isinstance(x, int) and x >= _ROOMY}
        first, second = (context.build(x.resized(**larger), reseed) for x, reseed in pair)
        return context.passes(first) and context.fails(second)

    for number, other in enumerate([case, *twins[:1]]):
        step, pair = _ODD_STEP * (2 * number + 1), ((case, 0), (other, 1))
        if only_the_first_is_right(step, *pair) and only_the_first_is_right(step + _ODD_STEP, *reversed(pair)):
            text = "only its first call at each shape is right: look for something that is cached by shape"
            return Cause("state", text, lambda x: x.result.check != "side-effect")
    return None


_LAYOUT_WORDS = {
    "guarded": "has NaN just outside it, so it reads out of bounds",
    "offset": "starts at an odd offset in its buffer",
    "transposed": "has its last two axes swapped in memory",
    "permuted": "has two outer axes swapped in memory",
    "padded": "is a slice of longer rows",
    "strided": "takes every other element of its buffer",
    "broadcast": "has a stride of 0",
    "sliced": "is the first rows of taller matrices",
    "batch-swapped": "has its first two axes swapped in memory",
}


def layout(context: DiagnosisContext, failure: Failure) -> Cause | None:
    def copies_pass(other: Failure) -> bool:
        return bool(other.call.layouts) and other.is_direct and context.passes(replace(other.call, layouts={}))

    if not copies_pass(failure):
        return None
    call = failure.call
    for name, view in call.layouts.items():
        for simplest in ("guarded", view):
            if context.fails(replace(call, layouts={name: simplest})):
                text = f"it is wrong when {name} is a view that {_LAYOUT_WORDS[simplest]}; a copy of {name} passes"
                return Cause("layout", text, copies_pass)
    return Cause("layout", "it is wrong when several inputs are views; their copies pass", copies_pass)
