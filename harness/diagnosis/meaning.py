"""The kernel computes something else, correctly: an option left out, or a known misreading."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from goldref.diagnosis.context import Cause, DiagnosisContext, Failure, same_bits
from goldref.judge.verdict import FailureError, UnsupportedError, Verdict
from goldref.ops.call import Call
from goldref.ops.experiments import Experiment, Hypothesis


def _is_telling(failure: Failure) -> bool:
    """Whether its outputs are evidence of what was computed. NaN is the right answer to too many wrong questions."""
    return failure.is_direct and failure.outputs is not None and bool(np.isfinite(failure.outputs[0]).any())


def _confirmed(
    context: DiagnosisContext, failure: Failure, hypotheses: Iterable[Hypothesis], text: str = ""
) -> Experiment | None:
    """The first experiment that bears a hypothesis out, of those with this `text` if it is given."""
    if failure.outputs is None or not failure.is_direct:
        return None
    for hypothesis in hypotheses:
        # A kernel that cannot take a changed call, or a call that the change makes invalid, confirms nothing.
        with suppress(FailureError, UnsupportedError, ValueError):
            for experiment in hypothesis(failure.call, failure.outputs, context.subject.run):
                shapes = [spec.shape for spec in context.subject.op.outputs(experiment.call)]
                fits = shapes == [x.shape for x in experiment.outputs] and text in ("", experiment.text)
                if fits and context.passes(experiment.call, experiment.outputs):
                    return experiment
    return None


def _is_contradicted(context: DiagnosisContext, hypotheses: Iterable[Hypothesis], text: str) -> bool:
    """Whether a plain case that passed would have failed, had the kernel misread the op in this way."""
    for case in [case for case in context.cases_with(Verdict.PASS) if case.kind == "ordinary"][:2]:
        call = case.build(context.dtype, context.seed)
        if outputs := context.run(call):
            experiments = (x for hypothesis in hypotheses for x in hypothesis(call, outputs, context.subject.run))
            if any(x.text == text and context.fails(x.call, x.outputs) for x in experiments):
                return True
    return False


def _by_experiment(context: DiagnosisContext, failure: Failure, hypotheses: tuple[Hypothesis, ...]) -> Cause | None:
    if not (found := _confirmed(context, failure, hypotheses)):
        return None
    if found.kind == "convention" and _is_contradicted(context, hypotheses, found.text):
        return None

    def explains(other: Failure) -> bool:
        return _confirmed(context, other, hypotheses, found.text) is not None

    return Cause(found.kind, found.text, explains)


def misreading(context: DiagnosisContext, failure: Failure) -> Cause | None:
    return _by_experiment(context, failure, context.subject.op.misreadings) if _is_telling(failure) else None


def remedy(context: DiagnosisContext, failure: Failure) -> Cause | None:
    return _by_experiment(context, failure, context.subject.op.remedies)


def _other_values(context: DiagnosisContext, call: Call) -> Iterator[tuple[str, str, Call]]:
    """Each option as a kernel might have fixed it: its name, that value in words, and the call with that value."""
    op = context.subject.op
    for name, default in op.features.items():
        if isinstance(default, bool) and context.subject.supports(name):
            opposite = not call.options.get(name, default)
            yield name, f"{name} were {opposite}", call.with_(**{name: opposite})
        elif name in call.options:
            yield name, f"{name} were not given", call.without(name)
    ordinary = context.first_of_kind("ordinary")
    usual = ordinary.build(call.dtype, 0).scalars if ordinary else {}
    for name in op.required:
        value = call[name]
        others: list[Any] = [usual.get(name, value), *([1.0, 0.0] if isinstance(value, float) else [])]
        others += range(1, min(value, 9)) if isinstance(value, int) else []
        for other in others:
            if not np.array_equal(other, value):
                words = f"{other:.6g}" if isinstance(other, int | float) else "the usual ones"
                yield name, f"{name} were {words}", call.with_(**{name: other})


def _changed(call: Call, name: str) -> Call:
    return call.with_(**{name: 3 * call[name] + 0.5})


def _has_no_effect(context: DiagnosisContext, failure: Failure, name: str) -> bool:
    return same_bits(context.run(_changed(failure.call, name)), failure.outputs)


def _could_be_fixed(context: DiagnosisContext, failure: Failure, name: str) -> bool:
    """For an option that every call passes. A small number that is misused can look like one that is left out."""
    value = failure.call[name]
    if isinstance(value, float):
        return _has_no_effect(context, failure, name)
    ordinary = [case for case in context.cases_with(Verdict.PASS) if case.kind == "ordinary"][:3]
    is_honoured_elsewhere = any(case.build(context.dtype, 0)[name] == value for case in ordinary)
    return failure.case.kind in ("ordinary", "option", "tail") or not is_honoured_elsewhere


def ignored_option(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """The outputs are the right ones for another value of an option."""

    def stand_in(other: Failure, only: str | None = None) -> tuple[str, str] | None:
        if other.outputs is None or not _is_telling(other):
            return None
        for name, words, call in _other_values(context, other.call):
            with suppress(ValueError):
                fits = [spec.shape for spec in context.subject.op.outputs(call)] == [x.shape for x in other.outputs]
                if only in (None, name) and fits and other.outputs[0].any() and context.passes(call, other.outputs):
                    return name, words
        return None

    if not (found := stand_in(failure)):
        return None
    name, words = found
    if name in context.subject.op.required and not _could_be_fixed(context, failure, name):
        return None
    partners = [x for x in failure.call.options if x != name and x in context.subject.op.features]
    needed = [x for x in partners if context.passes(failure.call.without(x))]
    when = f" when {' and '.join(needed)} is given" if needed else ""
    if not needed and name in failure.case.options and any(name in x.options for x in context.cases_with(Verdict.PASS)):
        when = f" in {failure.case.id}, though not in every case"

    def explains(other: Failure) -> bool:
        return name in other.case.options or stand_in(other, name) is not None

    return Cause("ignored-option", f"{name} is ignored{when}: the output is right if {words}", explains)


def fixed_option(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """A number that every call passes has no effect, though the value that stands in for it is unknown."""

    def is_deaf(other: Failure, name: str) -> bool:
        outputs = other.outputs
        if outputs is None or not other.is_direct or not (np.isfinite(outputs[0]).all() and np.ptp(outputs[0])):
            return False
        if not _has_no_effect(context, other, name):
            return False
        exact = tuple(target.exact for target in context.expectation(other.call).targets)
        return context.fails(_changed(other.call, name), exact)

    for name in context.subject.op.required:
        if isinstance(failure.call[name], float) and is_deaf(failure, name):
            text = f"{name} is ignored: changing it changes the right answer, but no bit of the output"
            return Cause("ignored-option", text, lambda other, name=name: is_deaf(other, name))  # type: ignore[misc]
    return None


def misapplied_option(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """Most cases that use an option fail, and they pass without it."""

    def is_cured(other: Failure, name: str) -> bool:
        return name in other.call.options and other.is_direct and context.passes(other.call.without(name))

    for name in context.subject.op.features:
        failed, passed = (sum(name in x.options for x in context.cases_with(v)) for v in (Verdict.FAIL, Verdict.PASS))
        if failed > max(passed, 1) and is_cured(failure, name):
            text = f"{name} is not honoured: {failed} of the {failed + passed} cases that use it fail, and pass without"
            return Cause("ignored-option", f"{text} it", lambda other, name=name: is_cured(other, name))  # type: ignore[misc]
    return None


def clashing_options(context: DiagnosisContext, failure: Failure) -> Cause | None:
    """A plain case fails with two options, and passes with either alone."""
    if failure.case.kind != "option" or not failure.is_direct:
        return None
    for pair in combinations([name for name in context.subject.op.features if name in failure.call.options], 2):
        if all(context.passes(failure.call.without(name)) for name in pair):
            text = f"{' and '.join(pair)} are not honoured together: {failure.case.id} passes with either alone"
            return Cause("ignored-option", text, lambda other, pair=pair: other.case.options.keys() >= set(pair))  # type: ignore[misc]
    return None
