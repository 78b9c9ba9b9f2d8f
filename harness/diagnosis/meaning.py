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


def _is_telling(witness: Failure) -> bool:
    """Whether its outputs are evidence of what was computed. NaN is the right answer to too many wrong questions."""
    return witness.is_direct and witness.outputs is not None and bool(np.isfinite(witness.outputs[0]).any())


def _confirmed(
    inquiry: DiagnosisContext, witness: Failure, suspicions: Iterable[Hypothesis], text: str = ""
) -> Experiment | None:
    """The first experiment that bears a suspicion out, of those with this `text` if it is given."""
    if witness.outputs is None or not witness.is_direct:
        return None
    for suspicion in suspicions:
        # A kernel that cannot take a changed call, or a call that the change makes invalid, confirms nothing.
        with suppress(FailureError, UnsupportedError, ValueError):
            for experiment in suspicion(witness.call, witness.outputs, inquiry.subject.run):
                shapes = [spec.shape for spec in inquiry.subject.op.outputs(experiment.call)]
                fits = shapes == [x.shape for x in experiment.outputs] and text in ("", experiment.text)
                if fits and inquiry.passes(experiment.call, experiment.outputs):
                    return experiment
    return None


def _is_contradicted(inquiry: DiagnosisContext, suspicions: Iterable[Hypothesis], text: str) -> bool:
    """Whether a plain case that passed would have failed, had the kernel misread the op in this way."""
    for case in [case for case in inquiry.cases_with(Verdict.PASS) if case.kind == "ordinary"][:2]:
        call = case.build(inquiry.dtype, inquiry.seed)
        if outputs := inquiry.run(call):
            experiments = (x for suspicion in suspicions for x in suspicion(call, outputs, inquiry.subject.run))
            if any(x.text == text and inquiry.fails(x.call, x.outputs) for x in experiments):
                return True
    return False


def _by_experiment(inquiry: DiagnosisContext, witness: Failure, suspicions: tuple[Hypothesis, ...]) -> Cause | None:
    if not (found := _confirmed(inquiry, witness, suspicions)):
        return None
    if found.kind == "convention" and _is_contradicted(inquiry, suspicions, found.text):
        return None

    def explains(other: Failure) -> bool:
        return _confirmed(inquiry, other, suspicions, found.text) is not None

    return Cause(found.kind, found.text, explains)


def misreading(inquiry: DiagnosisContext, witness: Failure) -> Cause | None:
    return _by_experiment(inquiry, witness, inquiry.subject.op.misreadings) if _is_telling(witness) else None


def remedy(inquiry: DiagnosisContext, witness: Failure) -> Cause | None:
    return _by_experiment(inquiry, witness, inquiry.subject.op.remedies)


def _other_values(inquiry: DiagnosisContext, call: Call) -> Iterator[tuple[str, str, Call]]:
    """Each option as a kernel might have fixed it: its name, that value in words, and the call with that value."""
    op = inquiry.subject.op
    for name, default in op.features.items():
        if isinstance(default, bool) and inquiry.subject.supports(name):
            opposite = not call.options.get(name, default)
            yield name, f"{name} were {opposite}", call.with_(**{name: opposite})
        elif name in call.options:
            yield name, f"{name} were not given", call.without(name)
    ordinary = inquiry.first_of_kind("ordinary")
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


def _has_no_effect(inquiry: DiagnosisContext, witness: Failure, name: str) -> bool:
    return same_bits(inquiry.run(_changed(witness.call, name)), witness.outputs)


def _could_be_fixed(inquiry: DiagnosisContext, witness: Failure, name: str) -> bool:
    """For an option that every call passes. A small number that is misused can look like one that is left out."""
    value = witness.call[name]
    if isinstance(value, float):
        return _has_no_effect(inquiry, witness, name)
    ordinary = [case for case in inquiry.cases_with(Verdict.PASS) if case.kind == "ordinary"][:3]
    is_honoured_elsewhere = any(case.build(inquiry.dtype, 0)[name] == value for case in ordinary)
    return witness.case.kind in ("ordinary", "option", "tail") or not is_honoured_elsewhere


def ignored_option(inquiry: DiagnosisContext, witness: Failure) -> Cause | None:
    """The outputs are the right ones for another value of an option."""

    def stand_in(other: Failure, only: str | None = None) -> tuple[str, str] | None:
        if other.outputs is None or not _is_telling(other):
            return None
        for name, words, call in _other_values(inquiry, other.call):
            with suppress(ValueError):
                fits = [spec.shape for spec in inquiry.subject.op.outputs(call)] == [x.shape for x in other.outputs]
                if only in (None, name) and fits and other.outputs[0].any() and inquiry.passes(call, other.outputs):
                    return name, words
        return None

    if not (found := stand_in(witness)):
        return None
    name, words = found
    if name in inquiry.subject.op.required and not _could_be_fixed(inquiry, witness, name):
        return None
    partners = [x for x in witness.call.options if x != name and x in inquiry.subject.op.features]
    needed = [x for x in partners if inquiry.passes(witness.call.without(x))]
    when = f" when {' and '.join(needed)} is given" if needed else ""
    if not needed and name in witness.case.options and any(name in x.options for x in inquiry.cases_with(Verdict.PASS)):
        when = f" in {witness.case.id}, though not in every case"

    def explains(other: Failure) -> bool:
        return name in other.case.options or stand_in(other, name) is not None

    return Cause("ignored-option", f"{name} is ignored{when}: the output is right if {words}", explains)


def fixed_option(inquiry: DiagnosisContext, witness: Failure) -> Cause | None:
    """A number that every call passes has no effect, though the value that stands in for it is unknown."""

    def is_deaf(other: Failure, name: str) -> bool:
        outputs = other.outputs
        if outputs is None or not other.is_direct or not (np.isfinite(outputs[0]).all() and np.ptp(outputs[0])):
            return False
        if not _has_no_effect(inquiry, other, name):
            return False
        exact = tuple(target.exact for target in inquiry.expectation(other.call).targets)
        return inquiry.fails(_changed(other.call, name), exact)

    for name in inquiry.subject.op.required:
        if isinstance(witness.call[name], float) and is_deaf(witness, name):
            text = f"{name} is ignored: changing it changes the right answer, but no bit of the output"
            return Cause("ignored-option", text, lambda other, name=name: is_deaf(other, name))  # type: ignore[misc]
    return None


def misapplied_option(inquiry: DiagnosisContext, witness: Failure) -> Cause | None:
    """Most cases that use an option fail, and they pass without it."""

    def is_cured(other: Failure, name: str) -> bool:
        return name in other.call.options and other.is_direct and inquiry.passes(other.call.without(name))

    for name in inquiry.subject.op.features:
        failed, passed = (sum(name in x.options for x in inquiry.cases_with(v)) for v in (Verdict.FAIL, Verdict.PASS))
        if failed > max(passed, 1) and is_cured(witness, name):
            text = f"{name} is not honoured: {failed} of the {failed + passed} cases that use it fail, and pass without"
            return Cause("ignored-option", f"{text} it", lambda other, name=name: is_cured(other, name))  # type: ignore[misc]
    return None


def clashing_options(inquiry: DiagnosisContext, witness: Failure) -> Cause | None:
    """A plain case fails with two options, and passes with either alone."""
    if witness.case.kind != "option" or not witness.is_direct:
        return None
    for pair in combinations([name for name in inquiry.subject.op.features if name in witness.call.options], 2):
        if all(inquiry.passes(witness.call.without(name)) for name in pair):
            text = f"{' and '.join(pair)} are not honoured together: {witness.case.id} passes with either alone"
            return Cause("ignored-option", text, lambda other, pair=pair: other.case.options.keys() >= set(pair))  # type: ignore[misc]
    return None
