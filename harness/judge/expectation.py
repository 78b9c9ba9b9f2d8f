"""What is expected of one call: the exact outputs, and draws of an honest kernel's errors, made as they are needed."""

import math
import zlib
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property

import numpy as np

from goldref.judge.budget import Budget, Errors, Target
from goldref.judge.cache import disk_cache
from goldref.judge.comparison import Comparison
from goldref.judge.constants import COMFORTABLE, FIRST_DRAWS, HOPELESS, ROUND
from goldref.judge.constants import DRAWS as DRAWS
from goldref.judge.subject import Subject
from goldref.ops.call import Call, Outputs
from goldref.reference.admitted import admitted
from goldref.reference.arithmetic import Arithmetic, PeakArithmetic, TroughArithmetic
from goldref.reference.formats import Array
from goldref.reference.precision import OUTPUT, Site

#: Makes a property of the outputs, such as their spectrum, to be judged in their place.
Observation = Callable[[Call, Outputs], dict[str, Array]]

#: HOPELESS, by draws, for a comparison that is cut short anyway because it is no verdict on the kernel.
_HOPELESS_IN_HASTE: list[tuple[float, float]] = [(1, 64.0), (2, 16.0), (4, 4.0)]
_CACHED = 6


class Expectation:
    def __init__(
        self, subject: Subject, call: Call, observe: Observation | None = None, golden: Outputs | None = None
    ) -> None:
        self._op, self._call, self._observe = subject.op, call, observe
        self._precision, self._conventions = subject.precision, subject.conventions
        self._forms = (subject.form,) if subject.form else subject.op.forms
        self._key = _identity(subject, call, observe, golden)
        # A closure's name does not say what it computes.
        self._disk = None if observe and "<" in observe.__qualname__ else disk_cache()
        stored = (self._disk and self._disk.get(self._key)) or {}
        exact = _stored_exact(stored) or self._named(golden or self._run(Arithmetic()))
        dtypes = {spec.name: spec.dtype for spec in self._op.outputs(call)}
        self.targets = [
            Target(name, x, self._precision.site_format(OUTPUT, dtypes.get(name, call.dtype)))
            for name, x in exact.items()
        ]
        self._series = admitted(self._precision, call.dtype)
        #: For each series and target, the errors of the target's own rounding, and then those of each draw.
        floors = {x.name: x.floor() for x in self.targets}
        self._honest = [
            [_stored_errors(stored, f"{series} {name}") or [floor] for name, floor in floors.items()]
            for series in range(len(self._series))
        ]
        self._stored_draws = self._draws

    @property
    def _draws(self) -> int:
        return sum(len(honest[0]) - 1 for honest in self._honest)

    def _store(self) -> None:
        if self._disk and self._draws > self._stored_draws:
            arrays = {}
            for index, target in enumerate(self.targets):
                arrays[f"exact {index:03} {target.name}"] = np.ascontiguousarray(target.exact)
                for series, honest in enumerate(self._honest):
                    arrays[f"rows {series} {target.name}"] = np.ascontiguousarray([x.rows for x in honest[index]])
                    arrays[f"gains {series} {target.name}"] = np.array([x.gain for x in honest[index]])
            self._disk.put(self._key, arrays)
            self._stored_draws = self._draws

    def _run(self, ar: Arithmetic, form: str | None = None) -> Outputs:
        return self._op.reference(ar, self._call, self._conventions, form)

    def _named(self, outputs: Outputs) -> dict[str, Array]:
        if self._observe:
            return self._observe(self._call, outputs)
        return {spec.name: x for spec, x in zip(self._op.outputs(self._call), outputs, strict=True)}

    def _drawn(self, series: int, draws: int) -> list[list[Errors]]:
        """For each target, the errors in one series' share of `draws` draws, however many have been made."""
        arithmetic, precision, stride = self._series[series]
        share, made = math.ceil(draws / stride), self._honest[series]
        for draw in range(len(made[0]) - 1, share):
            form = self._forms[draw % len(self._forms)]
            # Numbered so that each form meets both orders of summation.
            rounds, position = divmod(draw, len(self._forms))
            number = 2 * draw + (rounds + position) % 2
            outputs = self._named(self._run(arithmetic(precision, self._call.dtype, number), form))
            for target, honest in zip(self.targets, made, strict=True):
                honest.append(target.errors(outputs[target.name]))
        return [honest[: share + 1] for honest in made]

    def budgets(self, draws: int = DRAWS, later_draws: int | None = None) -> list[Budget]:
        """One for each target, from `draws` draws of every series, or `later_draws` of those after the first."""
        counts = [draws] + [draws if later_draws is None else later_draws] * (len(self._series) - 1)
        by_target = zip(self.targets, *(self._drawn(*x) for x in enumerate(counts)), strict=True)
        return [Budget.enveloping(target, [x for part in parts for x in part]) for target, *parts in by_target]

    def compare(self, outputs: Outputs, most_draws: int = DRAWS, only: str | None = None) -> list[Comparison]:
        """Measure float64 `outputs`, or `only` the one of that name, drawing until the verdict is settled."""
        named = self._named(outputs)
        measured = [(target, named[target.name], target.errors(named[target.name])) for target in self.targets]
        round_size = max(len(self._forms), ROUND)
        first, hopeless = 1, _HOPELESS_IN_HASTE
        if most_draws == DRAWS:
            first, hopeless = FIRST_DRAWS, [(rounds * round_size, far) for rounds, far in HOPELESS]

        def against(budgets: list[Budget]) -> tuple[list[Comparison], float]:
            found = [Comparison(*x, budget) for x, budget in zip(measured, budgets, strict=True)]
            found = [comparison for comparison in found if only in (None, comparison.target.name)]
            return found, max((comparison.ratio for comparison in found if not comparison.is_vacuous), default=0.0)

        later_draws = 0
        for draws in range(first, most_draws + 1):
            comparisons, ratio = against(self.budgets(draws, later_draws))
            # The later series are costly, and most passes do without them. No failure does.
            if ratio > (1 if draws < 2 * round_size else COMFORTABLE) and len(self._series) > 1:
                comparisons, ratio = against(self.budgets(later_draws := draws))
            if ratio <= COMFORTABLE or any(draws >= enough and ratio > far for enough, far in hopeless):
                break
        self._store()
        return comparisons

    @cached_property
    def peaks(self) -> dict[Site, float]:
        """The largest exact magnitude at each site."""
        ar = PeakArithmetic()
        self._run(ar)
        return ar.peaks

    @cached_property
    def troughs(self) -> dict[Site, float]:
        """At each site, the largest exact magnitude in its smallest row."""
        ar = TroughArithmetic()
        self._run(ar)
        return ar.troughs

    def undithered(self) -> Outputs:
        """The outputs when rounded just as declared, which leaves representable values alone. NaN if series differ."""
        runs = [self._run(series.arithmetic(series.precision, self._call.dtype, None)) for series in self._series]
        with np.errstate(invalid="ignore"):
            rounded = (target.format.round(np.stack(x)) for target, *x in zip(self.targets, *runs, strict=True))
            return tuple(np.where((x == x[0]).all(axis=0), x[0], np.nan) for x in rounded)


def _identity(subject: Subject, call: Call, observe: Observation | None, golden: Outputs | None) -> tuple[object, ...]:
    """All that an Expectation depends on, in terms that another process would repeat."""
    declarations = (repr(vars(subject.precision)), tuple(sorted(subject.conventions.items())), subject.form)
    observed = observe and f"{observe.__module__}.{observe.__qualname__}"
    stored = tuple(zlib.crc32(x.tobytes()) for x in golden or ())
    return (type(subject.op).__qualname__, call.fingerprint, declarations, observed, stored)


def _stored_exact(stored: dict[str, Array]) -> dict[str, Array]:
    return {name.split(" ", 2)[2]: stored[name] for name in sorted(stored) if name.startswith("exact ")}


def _stored_errors(stored: dict[str, Array], name: str) -> list[Errors]:
    return list(map(Errors, stored[f"rows {name}"], stored[f"gains {name}"].tolist())) if stored else []


_recent: OrderedDict[tuple[object, ...], Expectation] = OrderedDict()


def expect(
    subject: Subject, call: Call, observe: Observation | None = None, golden: Outputs | None = None
) -> Expectation:
    """The Expectation for `call`, shared with the latest others that were made under the same declarations."""
    key = (*_identity(subject, call, observe, golden), observe)
    if key not in _recent:
        _recent[key] = Expectation(subject, call, observe, golden)
    _recent.move_to_end(key)
    if len(_recent) > _CACHED:
        _recent.popitem(last=False)
    return _recent[key]
