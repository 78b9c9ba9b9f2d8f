"""A shortcut to a pass for a call that is small, but has very many rows.

Among so many, the first draws are always lucky in some, and would call for more draws of the whole call. Rows do not
depend on each other, so only a sample is drawn on, and then the rows that its limits leave in doubt.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from goldref.judge import constants
from goldref.judge.budget import Budget, Errors, Target
from goldref.judge.draws import CheckTime, Draws
from goldref.judge.subject import Subject
from goldref.ops.call import Call
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array

#: The call that has only these indices along its output's last axis but one.
Pick = Callable[[Array], Call]


def _worst(rows: Array) -> Array:
    """At each index that can be picked, over the batch and the heads."""
    return rows.reshape(-1, rows.shape[-1]).max(axis=0)


class _Picked(Draws):
    """Draws on some of a call's rows, which give each the very errors that a draw on the whole call would."""

    def __init__(self, subject: Subject, pick: Pick, whole: Target, indices: Array) -> None:
        self._subject, self._pick, self._whole = subject, pick, whole
        self._choose(indices)
        super().__init__(subject, self._call, self.targets)

    def _choose(self, indices: Array) -> None:
        self.indices, self._call = indices, self._pick(indices)
        self.targets = [Target(self._whole.name, self._whole.exact[..., indices, :], self._whole.format)]

    def _measured(self, ar: Arithmetic, form: str | None = None) -> dict[str, Array]:
        return {self._whole.name: self._subject.op.reference(ar, self._call, self._subject.conventions, form)[0]}

    def keep(self, wanted: Array) -> None:
        """Draw on only these from now on. The gains of earlier draws then mean nothing."""
        self._choose(self.indices[wanted])
        for (honest,) in self._honest:
            honest[:] = [errors._replace(rows=errors.rows[..., wanted]) for errors in honest]


class ManyRows:
    def __init__(self, subject: Subject, pick: Pick, target: Target) -> None:
        self._subject, self._pick, self._target = subject, pick, target
        # A kernel is often called again, on views of the same inputs, and gives the same answer.
        self._latest: tuple[object, Budget | None] = None, None

    @cached_property
    def _sample(self) -> _Picked:
        """Of the rows that are not zero, one at random from each of so many equal stretches."""
        live, count = np.flatnonzero(_worst(self._target.row_lengths)), constants.SAMPLED_ROWS
        places = (np.arange(count) + np.random.default_rng(0).random(count)) * len(live) // count
        return _Picked(self._subject, self._pick, self._target, live[np.unique(places.astype(int))])

    def budget_that_passes(self, errors: Errors, most_draws: int, check_time: CheckTime) -> Budget | None:
        """None if there may be a fault. Draws on the whole call must then decide."""
        if self._latest[0] != (key := (errors.rows.tobytes(), errors.gain, most_draws)):
            is_measured = self._target.length and np.isfinite(errors.gain)
            budget = self._from_sample(errors, most_draws, check_time) if is_measured else None
            self._latest = key, budget and self._with_doubtful_rows(budget, errors, most_draws, check_time)
        return self._latest[1]

    def _from_sample(self, errors: Errors, most_draws: int, check_time: CheckTime) -> Budget | None:
        target, (part,) = self._target, self._sample.targets
        floor, live = target.floor(), part.row_lengths > 0
        growth, total = floor.total / part.floor().total, errors.total
        sampled = float(np.linalg.norm(errors.rows[..., self._sample.indices]))

        def against(budgets: list[Budget]) -> tuple[tuple[Budget, float], float]:
            (budget,) = budgets
            # A sample's gain is partly chance, and more rows average that part out.
            chance = 2 * np.linalg.norm(budget.rows * part.row_lengths) / part.length**2
            gain = max(constants.MARGIN * floor.gain, budget.gain / growth, budget.gain - float(chance))
            budget = replace(budget, gain=gain)
            ratio = max(max(sampled, total / growth) / budget.total, abs(errors.gain) / budget.gain)
            return (budget, ratio), ratio

        budget, ratio = self._sample.settle(against, most_draws, check_time=check_time)
        if ratio > 1 or budget.accepts_zeros(part):
            return None
        # A budget gives no row less than a typical row's share, so the least share that it gives is that one.
        typical = np.min(budget.rows[live] / part.row_lengths[live])
        rows = np.maximum(constants.MARGIN * floor.rows, typical * target.row_lengths)
        return Budget(budget.total * growth, rows, budget.gain)

    def _with_doubtful_rows(
        self, budget: Budget, errors: Errors, most_draws: int, check_time: CheckTime
    ) -> Budget | None:
        """Widens the limits of `budget` in place."""
        limits = budget.rows

        def ratios(indices: Array | slice) -> Array:
            return _worst(errors.rows[..., indices] / limits[..., indices])

        if len(doubtful := np.flatnonzero(ratios(slice(None)) > constants.COMFORTABLE)):
            picked = _Picked(self._subject, self._pick, self._target, doubtful)

            def against(_: list[Budget]) -> tuple[float, float]:
                limits[..., picked.indices] = np.maximum(limits[..., picked.indices], picked.own_limits(0))
                if (worst := (left := ratios(picked.indices)).max()) > constants.COMFORTABLE:
                    picked.keep(left > constants.COMFORTABLE)
                return worst, worst

            if picked.settle(against, most_draws, check_time=check_time) > 1:
                return None
        return budget if np.isfinite(limits).all() and not budget.accepts_zeros(self._target) else None
