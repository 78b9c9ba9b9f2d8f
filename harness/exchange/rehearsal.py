"""Finding the calls that a case will make, without a kernel.

The case's procedure runs with its checks switched off, and each call is answered with random marks. Where a mark comes
back as an argument, the case carries state from one call to the next.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from goldref.exchange.program import Program
from goldref.judge.call import Call, Outputs
from goldref.judge.case import Case
from goldref.judge.draw import Draw
from goldref.judge.expectation import Observation
from goldref.judge.op import OutputSpec
from goldref.judge.trial import Trial, judge
from goldref.judge.verdict import FailureError, UnsupportedError, Verdict
from goldref.reference.formats import DTYPES, Array


class Step(NamedTuple):
    """One call, in the kernel's conventions."""

    call: Call
    outputs: tuple[OutputSpec, ...]
    #: By argument, the earlier step and the output of it that is handed on.
    carried: Mapping[str, tuple[int, str]]

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.call, self.carried)


def fingerprint(call: Call, carried: Collection[str]) -> str:
    """Of all that does not depend on the kernel."""
    return call.without(*carried).fingerprint


def rehearse(program: Program, case: Case, dtype: str, seed: int) -> list[Step]:
    """Raises UnsupportedError if the case cannot be put into files."""
    steps = _steps(program, case, dtype, seed, marking=0)
    if len(steps) > 1:
        again = _steps(program, case, dtype, seed, marking=1)
        if [(x.fingerprint, x.carried) for x in steps] != [(x.fingerprint, x.carried) for x in again]:
            raise UnsupportedError("its later inputs are computed from earlier outputs")
    return steps


def _steps(program: Program, case: Case, dtype: str, seed: int, marking: int) -> list[Step]:
    steps: list[Step] = []
    marks: dict[tuple[int, str], Array] = {}

    def answer(call: Call, specs: tuple[OutputSpec, ...]) -> Outputs:
        optional = {name: x for name, x in call.tensors.items() if name in call.options}
        carried = {name: at for name, x in optional.items() for at, mark in marks.items() if np.array_equal(x, mark)}
        # Equal calls get equal marks, as they would from a kernel.
        draw = Draw(call.fingerprint, marking, dtype)
        outputs = tuple(draw.uniform(*spec.shape, low=1, high=2).astype(DTYPES[spec.dtype]) for spec in specs)
        marks.update({(len(steps), spec.name): x for spec, x in zip(specs, outputs, strict=True)})
        steps.append(Step(call, specs, carried))
        return outputs

    def unchecked(trial: Trial, call: Call) -> None:
        case.procedure(_Rehearsal(trial.subject, trial.case, dtype, seed), call)

    # A procedure with a check of its own may fail the marks, once it has made its calls.
    result = judge(replace(program, answer=answer), replace(case, procedure=unchecked), dtype, seed)
    if result.verdict is Verdict.UNSUPPORTED:
        raise UnsupportedError(result.message)
    return steps


class _Rehearsal(Trial):
    def conforms(
        self, call: Call, outputs: Outputs | None = None, *, observe: Observation | None = None, context: str = ""
    ) -> Outputs:
        return self.run(call) if outputs is None else outputs

    def exactly(self, call: Call, *, only: Collection[str] | None = None) -> None:
        self.run(call)

    def same_bits(self, call: Call, other: Call, claim: str, align: Callable[[Outputs, Outputs], Outputs]) -> None:
        """Marks break every relation, so this also makes the reruns that tell a broken one from drifting bits."""
        with suppress(FailureError):
            super().same_bits(call, other, claim, align)
