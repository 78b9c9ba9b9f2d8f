"""One kernel on one case, with a verdict for each output apart and a record of what it returned."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from goldref.judge.call import Call, Outputs
from goldref.judge.case import Case
from goldref.judge.expectation import Observation
from goldref.judge.subject import Subject
from goldref.judge.trial import Trial, judge
from goldref.judge.verdict import FailureError, Result, Verdict


class Answer(NamedTuple):
    """Outputs that a procedure put up for judgement. Those of several calls may have been joined to make them."""

    call: Call
    outputs: Outputs


class Testimony(NamedTuple):
    """`answers` have equal keys where two kernels were asked the same question."""

    results: dict[str, Result]
    answers: dict[tuple[str, str, int], Answer]


@cache
def _only(name: str, index: int) -> Observation:
    """Always the same function, so that two kernels share the expectation."""
    return lambda call, outputs: {name: outputs[index]}


@dataclass
class _Witness(Trial):
    """A trial that goes on past a wrong output, since the others may be right."""

    apart: dict[str, Trial] = field(default_factory=dict)
    failures: dict[str, FailureError] = field(default_factory=dict)
    answers: dict[tuple[str, str, int], Answer] = field(default_factory=dict)
    _asked: Counter[tuple[str, str]] = field(default_factory=Counter)

    def _names(self, call: Call) -> list[str]:
        return [spec.name for spec in self.subject.op.outputs(call)]

    def _record(self, call: Call, outputs: Outputs, context: str) -> None:
        question = call.fingerprint, context
        self.answers[*question, self._asked[question]] = Answer(call, outputs)
        self._asked[question] += 1

    def conforms(
        self, call: Call, outputs: Outputs | None = None, *, observe: Observation | None = None, context: str = ""
    ) -> Outputs:
        given, names = self.run(call) if outputs is None else outputs, self._names(call)
        self._record(call, given, context)
        for index, name in enumerate(names):
            trial = self.apart.setdefault(name, Trial(self.subject, self.case, self.dtype, self.seed, self.goldens))
            watched = observe or (_only(name, index) if len(names) > 1 else None)
            try:
                trial.conforms(call, given, observe=watched, context=context)
            except FailureError as failure:
                self.failures.setdefault(name, failure)
        return given

    def exactly(self, call: Call, *, only: Collection[str] | None = None) -> None:
        self.conforms(call)
        for name in self._names(call) if only is None else only:
            try:
                _Exacting(self.subject, self.case, self.dtype, self.seed, self.goldens).exactly(call, only=[name])
            except FailureError as failure:
                self.failures.setdefault(name, failure)

    def result(self, name: str, whole: Result) -> Result:
        """`whole` tells of what concerns the call rather than an output, such as an exception or a changed input."""
        if trial := self.apart.get(name):
            whole = replace(whole, ratio=max(trial.ratios, default=None), nmse=max(trial.nmses, default=None))
        if failure := self.failures.get(name):
            message = f"{failure}\n  inputs: {failure.call}"
            return replace(whole, verdict=Verdict.FAIL, check=failure.check, message=message)
        if self.failures and whole.check in ("relation", "repeatable"):  # The wrong output explains that.
            whole = replace(whole, verdict=Verdict.PASS, check=None, message="")
        if trial and trial.doubts and whole.verdict is Verdict.PASS:
            return replace(whole, verdict=Verdict.INCONCLUSIVE, message=trial.doubts[0])
        return whole


class _Exacting(Trial):
    """Checks the bits of the outputs that should be exact, and leaves the budgets to the witness."""

    def conforms(self, call: Call, outputs: Outputs | None = None, **_: object) -> Outputs:
        return outputs or ()


def testify(subject: Subject, case: Case, dtype: str, seed: int) -> Testimony:
    """Run the case's whole procedure as `judge` does."""
    witness = _Witness(subject, case, dtype, seed)
    names: list[str] = []

    def watched(trial: Trial, call: Call) -> None:
        witness.goldens, witness.notes, witness.doubts = trial.goldens, trial.notes, trial.doubts
        names.extend(spec.name for spec in subject.op.outputs(call))
        case.procedure(witness, call)

    whole = judge(subject, replace(case, procedure=watched), dtype, seed)
    return Testimony({name: witness.result(name, whole) for name in names}, witness.answers)
