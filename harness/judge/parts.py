"""Parts of a large call: where their rows lie in the whole, and draws on them alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goldref.judge.budget import Target
from goldref.judge.constants import FIRST_DRAWS, MARGIN, SAMPLE_DRAWS, SCREENING_QUANTILE
from goldref.judge.draws import Draws
from goldref.judge.subject import Subject
from goldref.judge.tiling import Tiling, starts
from goldref.ops.call import Call, Outputs
from goldref.ops.split import Box, Region, Run
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array, widen


def flat(arrays: Sequence[Array]) -> Array:
    return arrays[0].reshape(-1) if len(arrays) == 1 else np.concatenate([x.reshape(-1) for x in arrays])


def targets_of(subject: Subject, tiling: Tiling, exact: Sequence[Outputs]) -> list[Target]:
    """For each output, its parts end to end, with their rows in pieces."""
    targets, formats = [], subject.formats(tiling.split.call)
    for spec, *arrays in zip(subject.op.outputs(tiling.split.call), *exact, strict=True):
        bases = np.cumsum([0, *(x.size for x in arrays[:-1])])
        pieces = [
            np.arange(base, base + x.size, x.shape[-1])[:, None] + starts(x.shape[-1], tiling.piece)
            for base, x in zip(bases, arrays, strict=True)
        ]
        targets.append(Target(spec.name, flat(arrays), formats[spec.name], flat(pieces)))
    return targets


class Cut:
    """A box of the call, with what the kernel returned for it."""

    def __init__(self, subject: Subject, tiling: Tiling, box: Box, outputs: Outputs) -> None:
        self.box, self._split, self._shapes = box, tiling.split, [x.shape for x in outputs]
        self._regions: tuple[Region, ...] = self._split.regions(box)
        given = tuple(widen(x[region]) for x, region in zip(outputs, self._regions, strict=True))
        self.call, self.outputs = subject.interpret(self._split.cut(box), given)

    def run(self, ar: Arithmetic, form: str | None = None) -> Outputs:
        return self._split.reference(ar, self.box, self.call, form)

    def places(self, output: int, elements: Array) -> Array:
        """The flat indices in the whole output of these flat indices in the box's."""
        (*leading, width), (*rows, columns) = self._shapes[output], self._regions[output]
        axes = np.indices(leading, sparse=True)
        row = np.ravel_multi_index([np.broadcast_to(axis, leading)[*rows] for axis in axes], leading) if rows else 0
        across = range(*columns.indices(width))
        return np.ravel(row)[elements // len(across)] * width + across.start + elements % len(across)


class Parts(Draws):
    """Several parts, drawn on as if they were one call."""

    is_patient = True

    def __init__(self, subject: Subject, tiling: Tiling, runs: Sequence[Run]) -> None:
        self._runs, self._check_time = runs, subject.executor.check_time
        targets = targets_of(subject, tiling, [run(Arithmetic(), None) for run in runs])
        self._names = [target.name for target in targets]
        # A box may have none of an output, such as the final state.
        super().__init__(subject, tiling.split.call, [target for target in targets if target.exact.size])

    def _measured(self, ar: Arithmetic, form: str | None = None) -> dict[str, Array]:
        self._check_time()
        return dict(zip(self._names, map(flat, zip(*(run(ar, form) for run in self._runs), strict=True)), strict=True))

    def position(self, name: str) -> int:
        """Among its targets, and their budgets."""
        return [target.name for target in self.targets].index(name)


class Estimate(NamedTuple):
    """The sample's limits for one output, relative to the exact values."""

    #: Of a typical row. The whole call's budget would allow every row at least this much.
    row: float = 0.0
    #: Of a row on the low side, in case the sample is not typical.
    low_row: float = 0.0
    total: float = 0.0
    gain: float = 0.0


class Sample:
    """Small calls that are like the large one, and the limits that draws on them suggest for it."""

    def __init__(self, subject: Subject, tiling: Tiling) -> None:
        def run(call: Call) -> Run:
            return lambda ar, form: subject.op.reference(ar, call, subject.conventions, form)

        self._parts = Parts(subject, tiling, list(map(run, tiling.sample_calls())))
        self._work = len(tiling.sample()) * tiling.part_cost.work
        self._draws = FIRST_DRAWS
        self.estimates = self._estimated(later_draws=0)

    @property
    def price(self) -> float:
        """The work of deepening it, to set against that of a part which takes the fewest draws."""
        return self._work * self._draws

    def deepen(self) -> bool:
        """Draw as often again, in every admitted arithmetic. False if it has had all its draws."""
        if self._draws >= SAMPLE_DRAWS:
            return False
        self._draws = min(2 * self._draws, SAMPLE_DRAWS)
        self.estimates = self._estimated(later_draws=self._draws)
        return True

    def _estimated(self, later_draws: int) -> dict[str, Estimate]:
        parts, estimates = self._parts, {}
        for position, budget in enumerate(parts.budgets(self._draws, later_draws)):
            target = parts.targets[position]
            estimates[target.name] = Estimate(gain=MARGIN * target.floor().gain)
            # A draw that is not finite says nothing of other rows.
            if target.length and math.isfinite(budget.total):
                live = target.row_lengths > 0
                shares = parts.own_limits(position)[live] / target.row_lengths[live]
                typical, low = np.quantile(shares, [0.5, SCREENING_QUANTILE], method="lower").tolist()
                estimates[target.name] = Estimate(typical, low, budget.total / target.length, budget.gain)
        return estimates
