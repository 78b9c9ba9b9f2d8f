"""The kernel is right under another of the op's conventions."""

from collections import defaultdict

from goldref.diagnosis.context import Cause, DiagnosisContext, Failure
from goldref.judge.verdict import Verdict
from goldref.ops.call import Call

_CHEAP = 5e5
_NEARLY_RIGHT = 0.1


def convention(context: DiagnosisContext, failure: Failure) -> Cause | None:
    declared = context.subject.conventions
    for name, choices in context.subject.op.conventions.items():
        for choice in choices:
            if choice == declared.get(name, choices[0]):
                continue
            conventions = {**declared, name: choice}
            other = context.declaring(conventions=conventions)
            if _reads_these_shapes(context, failure) and _changes_shapes(context, other, failure.call):
                continue
            if other.judge(failure.case).verdict is Verdict.PASS and _keeps_passes(context, other):
                text = (
                    f"it follows the convention {name} = {choice}; declare conventions={conventions!r} if that is meant"
                )
                return Cause("convention", text, lambda x, other=other: _is_cleared(other, x))  # type: ignore[misc]
    return None


def _reads_these_shapes(context: DiagnosisContext, failure: Failure) -> bool:
    """Whether its layout is settled. Another would then hand it shapes that do not fit, and native code may crash."""
    passed, failed = (sum(x.kind == "ordinary" for x in context.cases_with(v)) for v in (Verdict.PASS, Verdict.FAIL))
    return passed > failed or bool(failure.comparison and failure.comparison.nmse < _NEARLY_RIGHT)


def _changes_shapes(context: DiagnosisContext, other: DiagnosisContext, call: Call) -> bool:
    before, after = (x.subject.op.to_kernel(call, x.subject.conventions).arrays for x in (context, other))
    return any(before[name].shape != after[name].shape for name in before)


def _keeps_passes(context: DiagnosisContext, declared: DiagnosisContext) -> bool:
    """Whether cases that passed still do: with one head, say, a wrong layout can pass by accident."""
    by_kind = defaultdict(list)
    for case in context.cases_with(Verdict.PASS):
        if case.work <= _CHEAP:
            by_kind[case.kind].append(case)
    sample = (case for cases in by_kind.values() for case in cases[:: max(1, len(cases) // 2)])
    return all(declared.judge(case).verdict is not Verdict.FAIL for case in sample)


def _is_cleared(context: DiagnosisContext, failure: Failure) -> bool:
    return context.judge(failure.case).verdict is not Verdict.FAIL
