"""Draws of an honest kernel's errors, made as they are needed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from goldref.judge.budget import Budget, Errors, Target
from goldref.judge.constants import COMFORTABLE, DRAWS, FIRST_DRAWS, HOPELESS, MARGIN, NARROW, ROUND
from goldref.judge.subject import Subject
from goldref.ops.call import Call
from goldref.reference.admitted import admitted
from goldref.reference.arithmetic import Arithmetic, PeakArithmetic, TroughArithmetic
from goldref.reference.formats import Array
from goldref.reference.precision import Role, Site

Found = TypeVar("Found")
#: Raises once a diagnosis is out of time. With a narrow accumulator, the draws of one long sum take minutes.
CheckTime = Callable[[], None] | None

#: HOPELESS, by draws, for a comparison that is cut short anyway because it is no verdict on the kernel.
_HOPELESS_IN_HASTE: list[tuple[float, float]] = [(1, 64.0), (2, 16.0), (4, 4.0)]


class Draws(ABC):
    #: Whether two rounds of the first series come before any other, as suits rows so many that some draws are lucky.
    is_patient = False
    #: Whether a draw that is yet to come may dwarf the others, so that no error fails early.
    has_rare_errors = False

    def __init__(self, subject: Subject, call: Call, targets: list[Target]) -> None:
        self.targets, self._dtype = targets, call.dtype
        self._stored = {
            name: Site(f"stored {name}", Role.OUTPUT, dtype=x) for name, x in subject.calling.stored(call).items()
        }
        self._forms = (subject.form,) if subject.form else subject.op.forms
        self._series = admitted(subject.precision, call.dtype, narrow=subject.op.has_narrow_operands)
        floors = [target.floor() for target in targets]
        #: For each series and target, the errors of the target's own rounding, and then those of each draw.
        self._honest = [[[floor] for floor in floors] for _ in self._series]

    @abstractmethod
    def _measured(self, ar: Arithmetic, form: str | None = None) -> dict[str, Array]:
        """What the formula gives for each target, by name."""

    def _as_stored(self, ar: Arithmetic, form: str | None = None) -> dict[str, Array]:
        """The same in the dtypes that the kernel declares. Each has a site of its own, which nothing else can name."""
        measured = self._measured(ar, form).items()
        with np.errstate(all="ignore"):
            return {name: ar.store(self._stored[name], x) if name in self._stored else x for name, x in measured}

    def _drawn(self, series: int, draws: int) -> list[list[Errors]]:
        """For each target, the errors in one series' share of `draws` draws, however many have been made."""
        arithmetic, precision, stride = self._series[series]
        share, made = math.ceil(draws / stride), self._honest[series]
        for draw in range(len(made[0]) - 1, share):
            form = self._forms[draw % len(self._forms)]
            # Numbered so that each form meets both orders of summation.
            rounds, position = divmod(draw, len(self._forms))
            number = 2 * draw + (rounds + position) % 2
            outputs = self._as_stored(arithmetic(precision, self._dtype, number), form)
            for target, honest in zip(self.targets, made, strict=True):
                honest.append(target.errors(outputs[target.name]))
        return [honest[: share + 1] for honest in made]

    def budgets(self, draws: int = DRAWS, later_draws: int | None = None) -> list[Budget]:
        """One for each target, from `draws` draws of every series, or `later_draws` of those after the first."""
        counts = [draws] + [draws if later_draws is None else later_draws] * (len(self._series) - 1)
        by_target = zip(self.targets, *(self._drawn(*x) for x in enumerate(counts)), strict=True)
        return [Budget.enveloping(target, [x for part in parts for x in part]) for target, *parts in by_target]

    def own_limits(self, position: int) -> Array:
        """Of each row, from the draws so far, before any row is given a typical row's share."""
        return MARGIN * np.max([errors.rows for series in self._honest for errors in series[position]], axis=0)

    def settle(
        self,
        against: Callable[[list[Budget]], tuple[Found, float]],
        most_draws: int,
        enough: float = COMFORTABLE,
        most_rounds: float = math.inf,
        check_time: CheckTime = None,
    ) -> Found:
        """Draw until the ratio that `against` finds is small `enough`, or hopeless. Returns what else it found."""
        round_size = max(len(self._forms), ROUND)
        first, hopeless = 1, _HOPELESS_IN_HASTE
        if most_draws == DRAWS:
            steps = () if self.has_rare_errors else (*HOPELESS, (most_rounds, 1.0))
            first, hopeless = FIRST_DRAWS, [(rounds * round_size, far) for rounds, far in steps]
        later_draws = 0
        for draws in range(1, most_draws + 1):
            if check_time:
                check_time()
            found, ratio = against(budgets := self.budgets(draws, later_draws))
            if draws < first and not (ratio <= enough and self._are_narrow(budgets)):
                continue
            last_chance = min((far for many, far in hopeless if draws >= many), default=math.inf)
            # The later series are costly, and most passes do without them. No failure does.
            early = last_chance if self.is_patient and draws < most_draws else 1
            if ratio > (early if draws < 2 * round_size else enough) and len(self._series) > 1:
                found, ratio = against(self.budgets(later_draws := draws))
            if ratio <= enough or ratio > last_chance:
                break
        return found

    def _are_narrow(self, budgets: list[Budget]) -> bool:
        """Whether they are so far from accepting zeros that the next draw would not make the result inconclusive."""
        return all(x.total <= NARROW * target.length for x, target in zip(budgets, self.targets, strict=True))

    @cached_property
    def peaks(self) -> dict[Site, float]:
        """The largest exact magnitude at each site."""
        ar = PeakArithmetic()
        self._as_stored(ar)
        return ar.peaks

    @cached_property
    def troughs(self) -> dict[Site, float]:
        """At each site, the largest exact magnitude in its smallest row."""
        ar = TroughArithmetic()
        self._measured(ar)
        return ar.troughs
