"""What is expected of one call: the exact outputs and their budgets, kept in memory and on disk."""

import zlib
from collections import OrderedDict
from collections.abc import Callable

import numpy as np

from goldref.judge import constants
from goldref.judge.budget import Budget, Errors, Target
from goldref.judge.cache import disk_cache
from goldref.judge.comparison import Comparison
from goldref.judge.constants import DRAWS as DRAWS
from goldref.judge.draws import CheckTime, Draws
from goldref.judge.many_rows import ManyRows
from goldref.judge.subject import Subject
from goldref.judge.tiling import Tiling
from goldref.ops.call import Call, Outputs
from goldref.ops.split import SeparateRows
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import Array
from goldref.reference.precision import OUTPUT

#: Makes a property of the outputs, such as their spectrum, to be judged in their place.
Observation = Callable[[Call, Outputs], dict[str, Array]]

_CACHED = 6
_SHORT_ROW, _LUCKY_ROWS = 4, 256


class Expectation(Draws):
    def __init__(
        self, subject: Subject, call: Call, observe: Observation | None = None, golden: Outputs | None = None
    ) -> None:
        self._op, self._call, self._observe = subject.op, call, observe
        self._conventions, self.has_rare_errors = subject.conventions, subject.op.has_rare_errors(call)
        self._key = _identity(subject, call, observe, golden)
        # A closure's name does not say what it computes.
        self._disk = None if observe and "<" in observe.__qualname__ else disk_cache()
        stored = (self._disk and self._disk.get(self._key)) or {}
        exact = _stored_exact(stored) or self._named(golden or self._run(Arithmetic()))
        formats, observed = subject.formats(call), subject.precision.site_format(OUTPUT, call.dtype)
        targets = [Target(name, x, formats.get(name, observed)) for name, x in exact.items()]
        super().__init__(subject, call, targets)
        for series, honest in enumerate(self._honest if stored else ()):
            honest[:] = [_stored_errors(stored, f"{series} {target.name}") for target in self.targets]
        self._stored_draws = self._draws
        self._many_rows = None if observe else _many_rows(subject, call, targets)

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

    def _measured(self, ar: Arithmetic, form: str | None = None) -> dict[str, Array]:
        return self._named(self._run(ar, form))

    def _named(self, outputs: Outputs) -> dict[str, Array]:
        if self._observe:
            return self._observe(self._call, outputs)
        return {spec.name: x for spec, x in zip(self._op.outputs(self._call), outputs, strict=True)}

    def compare(
        self,
        outputs: Outputs,
        most_draws: int = DRAWS,
        only: str | None = None,
        check_time: CheckTime = None,
    ) -> list[Comparison]:
        """Measure float64 `outputs`, or `only` the one of that name, drawing until the verdict is settled."""
        most_draws = DRAWS if any(map(_has_lucky_rows, self.targets)) else most_draws
        named = self._named(outputs)
        measured = [(target, named[target.name], target.errors(named[target.name])) for target in self.targets]
        if self._many_rows and (budget := self._many_rows.budget_that_passes(measured[0][2], most_draws, check_time)):
            return [Comparison(*measured[0], budget)]

        def against(budgets: list[Budget]) -> tuple[list[Comparison], float]:
            found = [Comparison(*x, budget) for x, budget in zip(measured, budgets, strict=True)]
            found = [comparison for comparison in found if only in (None, comparison.target.name)]
            return found, max((comparison.ratio for comparison in found if not comparison.is_vacuous), default=0.0)

        comparisons = self.settle(against, most_draws, check_time=check_time)
        self._store()
        return comparisons

    def undithered(self) -> Outputs:
        """The outputs when rounded just as declared, which leaves representable values alone. NaN if series differ."""
        runs = [self._run(series.arithmetic(series.precision, self._call.dtype, None)) for series in self._series]
        with np.errstate(invalid="ignore"):
            rounded = (target.format.round(np.stack(x)) for target, *x in zip(self.targets, *runs, strict=True))
            return tuple(np.where((x == x[0]).all(axis=0), x[0], np.nan) for x in rounded)


def _has_lucky_rows(target: Target) -> bool:
    """Whether a few draws would all miss the error of some row, so that even a hasty comparison needs them all."""
    return target.exact.shape[-1] <= _SHORT_ROW and target.row_lengths.size >= _LUCKY_ROWS


def _many_rows(subject: Subject, call: Call, targets: list[Target]) -> ManyRows | None:
    if len(targets) > 1 or targets[0].exact.ndim < 2 or targets[0].exact.shape[-2] < constants.MANY_ROWS:
        return None
    split = subject.op.split(call, subject.conventions)
    return ManyRows(subject, split.pick, targets[0]) if isinstance(split, SeparateRows) else None


def _identity(subject: Subject, call: Call, observe: Observation | None, golden: Outputs | None) -> tuple[object, ...]:
    """All that an Expectation depends on, in terms that another process would repeat."""
    declarations = (repr(vars(subject.precision)), tuple(sorted(subject.conventions.items())), subject.form)
    observed = observe and f"{observe.__module__}.{observe.__qualname__}"
    stored = tuple(zlib.crc32(x.tobytes()) for x in golden or ())
    return (subject.op.identity(call), call.fingerprint, declarations, observed, stored)


def _stored_exact(stored: dict[str, Array]) -> dict[str, Array]:
    return {name.split(" ", 2)[2]: stored[name] for name in sorted(stored) if name.startswith("exact ")}


def _stored_errors(stored: dict[str, Array], name: str) -> list[Errors]:
    return list(map(Errors, stored[f"rows {name}"], stored[f"gains {name}"].tolist()))


_recent: OrderedDict[tuple[object, ...], Expectation] = OrderedDict()


def expect(
    subject: Subject, call: Call, observe: Observation | None = None, golden: Outputs | None = None
) -> Expectation:
    """The Expectation for `call`, shared with the latest others that were made under the same declarations."""
    (tiling := Tiling(subject.op, call, subject.conventions)).require_affordable(whole=True)
    if tiling.is_large:  # Several of these would not fit in memory.
        _recent.clear()
    key = (*_identity(subject, call, observe, golden), observe)
    if key not in _recent:
        _recent[key] = Expectation(subject, call, observe, golden)
    _recent.move_to_end(key)
    if len(_recent) > _CACHED:
        _recent.popitem(last=False)
    return _recent[key]
