"""The kernel computes something else, correctly: another convention, an option left out, or a known misreading."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from goldref.diagnosis import magnitude, variations
from goldref.diagnosis.advice import convention_words
from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, claiming, same_bits
from goldref.diagnosis.rules import rule_of
from goldref.judge.expectation import expect
from goldref.judge.verdict import BUDGET_CHECKS, FailureError, UnsupportedError, Verdict
from goldref.ops.call import Call
from goldref.ops.experiments import Experiment, Hypothesis
from goldref.ops.op import Conventions
from goldref.ops.registry import load_op

_CHEAP = 5e5
_NEARLY_RIGHT = 0.1
_ALIKE = 16
_BEYOND_LUCK = 2.0
_FAR_SMALLER = 1000


def _conventions_that_clear(context: DiagnosisContext, failure: Failure) -> Iterator[tuple[str, str, DiagnosisContext]]:
    op, declared = context.subject.op, context.subject.conventions
    for name, choices in op.conventions_of(failure.call).items():
        for choice in [x for x in choices if x != declared.get(name, choices[0]) and name not in op.concessions]:
            other = context.declaring(conventions=(conventions := {**declared, name: choice}))
            if not is_misfit(context, failure, conventions) and other.clears(failure) and not _is_luck(failure, other):
                yield name, choice, other


def _is_luck(failure: Failure, declared: DiagnosisContext) -> bool:
    """A convention may change the inputs, and any change can pass what was barely over its budget."""
    before, after = failure.result, failure.under(declared)
    return before.check in BUDGET_CHECKS and (before.ratio or 0) < _BEYOND_LUCK * (after.ratio or 0)


def _following(name: str, choice: str, other: DiagnosisContext) -> Cause:
    claim = f"it follows the convention {name} = {choice}"
    return Cause("convention", claim, other.clears, claim, evidence=(name,))


def convention(context: DiagnosisContext, failure: Failure) -> Cause | None:
    for name, choice, other in _conventions_that_clear(context, failure):
        if keeps_passes(other, failure):
            cause = _following(name, choice, other)
            text = f"{cause.claim}; declare {convention_words(context, {name: choice})} if that is meant"
            return cause._replace(text=text, declarations={"conventions": other.subject.conventions})
    return None


def convention_on_some_paths(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """An ignored option can look just so, and is the plainer cause."""
    for name, choice, other in _conventions_that_clear(context, failure):
        if name in context.subject.op.formula_conventions and is_telling(failure) and rule_of(failure).conditions:
            cause = _following(name, choice, other)
            text = f"{cause.claim} on some of its paths only, so no declaration fits"
            return cause._replace(text=text, is_conditional=True)
    return None


def another_op(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """It is no kernel of this op, but of one with the same signature."""
    for op in map(load_op, () if _mostly_passes(context) else context.subject.op.lookalikes):
        other = context.declaring(op=op)

        def passes_as_that(x: Failure, other: DiagnosisContext = other) -> bool:
            twin = other.subject.op.case_named(x.case.name) or other.plain
            return other.judge(twin) is Verdict.PASS

        if passes_as_that(failure):
            claim, proof = f"it is a {op.name} kernel", f"it passes such cases of that op, so check it as {op.name}"
            return claiming("interface", claim, proof, passes_as_that)
    return None


def _mostly_passes(context: DiagnosisContext) -> bool:
    return len(context.passed("ordinary")) > sum(x.case.kind == "ordinary" for x in context.failures)


def is_misfit(context: DiagnosisContext, failure: Failure, conventions: Conventions) -> bool:
    """Whether its layout is settled, and these would hand it other shapes, on which native code may crash.

    Or whether they would turn on a switch that it mostly does without, and so only steer clear of a fault.
    """
    op, declared = context.subject.op, context.subject.conventions

    def switches(way: Conventions) -> set[str]:
        return {name for name, x in op.to_kernel(failure.call, way).options.items() if x is True}

    if switches(declared) != switches(conventions) and _mostly_passes(context):
        return True

    def is_reshaped(call: Call) -> bool:
        before, after = ([x.shape for x in op.to_kernel(call, way).arrays.values()] for way in (declared, conventions))
        return before != after

    if not is_reshaped(failure.call):
        return False
    # A convention may be about one format only, of which passes in the others say nothing.
    passes = (case.build(context.dtype, context.seed) for case in context.passed("ordinary"))
    is_nearly_right = bool(failure.comparison and failure.comparison.nmse < _NEARLY_RIGHT)
    return is_nearly_right or (_mostly_passes(context) and any(map(is_reshaped, passes)))


def keeps_passes(declared: DiagnosisContext, failure: Failure) -> bool:
    """Whether cases that passed still do: with one head, say, a wrong layout can pass by accident."""
    by_kind = defaultdict(list)
    for case in declared.passed():
        if case.work <= _CHEAP:
            by_kind[case.kind].append(case)
    sample = [case for cases in by_kind.values() for case in cases[:: max(1, len(cases) // 2)]]
    # If it follows the convention on one path only, the cases that tell are those with the same options.
    alike = [x for cases in by_kind.values() for x in cases if x.options.keys() >= failure.case.options.keys()]
    sample = alike[:: max(1, len(alike) // _ALIKE)] + sample
    return all(declared.judge(case) is not Verdict.FAIL for case in sample)


def is_telling(failure: Failure) -> bool:
    """Whether its outputs are evidence of what was computed. NaN is the right answer to too many wrong questions."""
    return bool(failure.wrong_outputs and np.isfinite(failure.wrong_outputs[0]).any())


def _confirmed(hypotheses: Iterable[Hypothesis], only: Experiment | None, failure: Failure) -> Experiment | None:
    """The first experiment that bears a hypothesis out, of those that repeat `only` if it is given."""
    context = failure.context
    for hypothesis in hypotheses:
        # A kernel that cannot take a changed call, or a call that the change makes invalid, confirms nothing.
        with suppress(FailureError, UnsupportedError, ValueError):
            for x in (
                hypothesis(failure.call, outputs, context.subject.run) if (outputs := failure.wrong_outputs) else ()
            ):
                if x.repeats(only or x) and context.passes(x.call, x.outputs):
                    return x
    return None


def _is_contradicted(context: DiagnosisContext, hypotheses: Iterable[Hypothesis], found: Experiment) -> bool:
    """Whether a plain case that passed would have failed, had the kernel misread the op in this way."""
    for call in context.plain_passes():
        if outputs := context.run(call):
            experiments = (x for hypothesis in hypotheses for x in hypothesis(call, outputs, context.subject.run))
            if any(x.repeats(found) and context.fails(x.call, x.outputs) for x in experiments):
                return True
    return False


def by_experiment(context: DiagnosisContext, failure: Failure, hypotheses: tuple[Hypothesis, ...]) -> Cause | None:
    found = _confirmed(hypotheses, None, failure)
    if not found or (found.kind == "convention" and _is_contradicted(context, hypotheses, found)):
        return None
    return _shown_by(found, failure, hypotheses)


def _shown_by(found: Experiment, failure: Failure, hypotheses: tuple[Hypothesis, ...]) -> Cause:
    before, after = ({**call.arrays, **call.options} for call in (failure.call, found.call))
    changed = [
        name for name in before if before[name] is not after.get(name) and not _is_same(before[name], after.get(name))
    ]
    named = (*changed, *found.evidence)
    cause = claiming(found.kind, found.claim, found.variant, lambda x: bool(_confirmed(hypotheses, found, x)), *named)
    return cause._replace(is_conditional=True)


def _is_same(x: Any, y: Any) -> bool:
    return np.shape(x) == np.shape(y) and np.asarray(x).tobytes() == np.asarray(y).tobytes()


def misreading(context: DiagnosisContext, failure: Failure) -> Cause | None:
    return by_experiment(context, failure, context.subject.op.misreadings) if is_telling(failure) else None


def misreading_on_some_paths(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """Plain cases that pass speak against a misreading, unless the failure needs what they lack."""
    hypotheses = context.subject.op.misreadings
    found = _confirmed(hypotheses, None, failure) if is_telling(failure) and rule_of(failure) else None
    return _shown_by(found, failure, hypotheses) if found else None


def remedy(context: DiagnosisContext, failure: Failure) -> Cause | None:
    return by_experiment(context, failure, context.subject.op.remedies)


def _other_values(context: DiagnosisContext, call: Call) -> Iterator[tuple[str, str, Call]]:
    """Each option as a kernel might have fixed it: its name, that value in words, and the call with that value."""
    op = context.subject.op
    for name, default in op.features.items():
        if isinstance(default, bool) and context.subject.supports(name):
            opposite = not call.options.get(name, default)
            yield name, str(opposite), call.with_(**{name: opposite})
        elif name in call.options:
            yield name, "not given", call.without(name)
    ordinary = context.first_of_kind("ordinary")
    usual = ordinary.build(call.dtype, 0).scalars if ordinary else {}
    for name in op.required:
        value = call[name]
        others: list[Any] = [usual.get(name, value), *([1.0, 0.0] if isinstance(value, float) else [])]
        others += range(1, min(value, 9)) if isinstance(value, int) else []
        for other in others:
            if not np.array_equal(other, value):
                words = f"{other:.6g}" if isinstance(other, int | float) else "the usual ones"
                yield name, words, call.with_(**{name: other})


def _stand_ins(failure: Failure, only: str | None = None) -> Iterator[tuple[str, str]]:
    """The options, with other values in words, for which its outputs are right."""
    never_given = failure.context.subject.executor.interface.replaced
    if is_telling(failure) and failure.outputs and failure.outputs[0].any():
        for name, words, call in _other_values(failure.context, failure.call):
            with suppress(ValueError):
                if only in (None, name) and name not in never_given and failure.context.passes(call, failure.outputs):
                    yield name, words


def _changed(call: Call, name: str) -> Call:
    return call.with_(**{name: 3 * call[name] + 0.5})


def _has_no_effect(name: str, failure: Failure) -> bool:
    """A larger value alone could saturate what was saturated already, and a clamp or rounding may hide it here."""
    context, run = failure.context, failure.context.run

    def is_unmoved(call: Call) -> bool:
        outputs, others = run(call), (_changed(call, name), call.with_(**{name: call[name] / _FAR_SMALLER}))
        return all(same_bits(run(other), outputs) for other in others)

    if not is_unmoved(failure.call):
        return False
    plain = context.build(variations.with_plain_values(context, failure.case)) if failure.case.sizes else None
    return all(map(is_unmoved, filter(None, (magnitude.tamed(failure), plain))))


def _could_be_fixed(context: DiagnosisContext, failure: Failure, name: str) -> bool:
    """For an option that every call passes. A small number that is misused can look like one that is left out."""
    if isinstance(value := failure.call[name], float):
        return _has_no_effect(name, failure)
    is_honoured_elsewhere = any(case.build(context.dtype, 0)[name] == value for case in context.passed("ordinary")[:3])
    return failure.case.kind in ("ordinary", "option", "tail") or not is_honoured_elsewhere


def ignored_option(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """The outputs are the right ones for another value of an option."""
    if failure.case.kind in ("range", "routing") and not context.is_live:
        return None  # An underflow or a tie can mimic one, and only further calls could tell.
    name, words = next(_stand_ins(failure), ("", ""))
    if not name or (name in context.subject.op.required and not _could_be_fixed(context, failure, name)):
        return None

    def explains(other: Failure) -> bool:
        if any(_stand_ins(other, name)):
            return True
        # Where no one output tells, as when two calls are compared, the case must pass without the option.
        if name not in other.case.options or is_telling(other) or not context.is_live:
            return False
        return bool((result := variations.without_option(context, other.case, name)) and result.verdict is Verdict.PASS)

    proof = f"the output is right if {name} were {words}"
    return claiming("ignored-option", f"{name} is ignored", proof, explains, name)._replace(is_conditional=True)


def _is_fixed(name: str, failure: Failure) -> bool:
    outputs = failure.wrong_outputs
    if not (outputs and np.isfinite(outputs[0]).all() and np.ptp(outputs[0]) and _has_no_effect(name, failure)):
        return False
    exact = tuple(target.exact for target in expect(failure.context.subject, failure.call).targets)
    return failure.context.fails(_changed(failure.call, name), exact)


def fixed_option(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """A number that every call passes has no effect, though the value that stands in for it is unknown."""
    for name in context.subject.op.required:
        if isinstance(failure.call[name], float) and _is_fixed(name, failure):
            proof = "changing it changes the right answer, but no bit of the output"
            cause = claiming("ignored-option", f"{name} is ignored", proof, partial(_is_fixed, name), name)
            return cause._replace(is_conditional=True)
    return None
