"""What is expected of one call: the exact outputs, and draws of an honest kernel's errors, made as they are needed."""

from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property

import numpy as np

from goldref.judge.budget import Budget, Errors, Target
from goldref.judge.call import Call, Outputs
from goldref.judge.comparison import Comparison
from goldref.judge.subject import Subject
from goldref.reference.arithmetic import Arithmetic, PeakArithmetic, TroughArithmetic
from goldref.reference.formats import Array
from goldref.reference.precision import OUTPUT, Site
from goldref.reference.rounded import RoundedArithmetic

#: Makes a property of the outputs, such as their spectrum, to be judged in their place.
Observation = Callable[[Call, Outputs], dict[str, Array]]

#: The full budget envelops this many draws, taken from the op's forms in turn.
DRAWS = 48
_FIRST_DRAWS = 2
# More draws only widen a budget, so an output well inside it needs no more. Nor does one so far outside, after so
# many rounds of the forms, that the remaining draws could not rescue it.
_COMFORTABLE = 0.5
_HOPELESS = ((0.5, 4096.0), (1, 64.0), (3, 8.0))
_CACHED = 6


class Expectation:
    def __init__(
        self, subject: Subject, call: Call, observe: Observation | None = None, golden: Outputs | None = None
    ) -> None:
        self._op, self._call, self._observe = subject.op, call, observe
        self._precision, self._conventions = subject.precision, subject.conventions
        self._forms = (subject.form,) if subject.form else subject.op.forms
        exact = golden or self._run(Arithmetic())
        specs = self._op.outputs(call)
        dtypes = {spec.name: spec.dtype for spec in specs}
        self.targets = [
            Target(name, x, self._precision.site_format(OUTPUT, dtypes.get(name, call.dtype)))
            for name, x in self._named(exact).items()
        ]
        self._honest: list[list[Errors]] = [[target.floor()] for target in self.targets]

    def _run(self, ar: Arithmetic, form: str | None = None) -> Outputs:
        return self._op.reference(ar, self._call, self._conventions, form)

    def _named(self, outputs: Outputs) -> dict[str, Array]:
        if self._observe:
            return self._observe(self._call, outputs)
        return {spec.name: x for spec, x in zip(self._op.outputs(self._call), outputs, strict=True)}

    def budgets(self, draws: int = DRAWS) -> list[Budget]:
        """One for each target, from the first `draws` draws, however many have been made."""
        for draw in range(len(self._honest[0]) - 1, draws):
            form = self._forms[draw % len(self._forms)]
            # Numbered so that each form meets both orders of summation.
            rounds, position = divmod(draw, len(self._forms))
            number = 2 * draw + (rounds + position) % 2
            outputs = self._named(self._run(RoundedArithmetic(self._precision, self._call.dtype, number), form))
            for target, honest in zip(self.targets, self._honest, strict=True):
                honest.append(target.errors(outputs[target.name]))
        pairs = zip(self.targets, self._honest, strict=True)
        return [Budget.enveloping(target, honest[: draws + 1]) for target, honest in pairs]

    def compare(self, outputs: Outputs, most_draws: int = DRAWS) -> list[Comparison]:
        """Measure float64 `outputs`, drawing until the verdict is settled."""
        named = self._named(outputs)
        measured = [(target, named[target.name], target.errors(named[target.name])) for target in self.targets]
        round_size = max(len(self._forms), 4)
        for draws in range(_FIRST_DRAWS, most_draws + 1):
            comparisons = [Comparison(*x, budget) for x, budget in zip(measured, self.budgets(draws), strict=True)]
            ratio = max((comparison.ratio for comparison in comparisons if not comparison.is_vacuous), default=0.0)
            if ratio <= _COMFORTABLE or any(draws >= rounds * round_size and ratio > far for rounds, far in _HOPELESS):
                break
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
        """The outputs when everything is rounded just as declared, which leaves representable values alone."""
        outputs = self._run(RoundedArithmetic(self._precision, self._call.dtype, draw=None))
        with np.errstate(invalid="ignore"):
            return tuple(target.format.round(x) for target, x in zip(self.targets, outputs, strict=True))


_recent: OrderedDict[tuple[object, ...], Expectation] = OrderedDict()


def expect(
    subject: Subject, call: Call, observe: Observation | None = None, golden: Outputs | None = None
) -> Expectation:
    """The Expectation for `call`, shared with the latest others that were made under the same declarations."""
    declarations = (repr(subject.precision), tuple(sorted(subject.conventions.items())), subject.form)
    key = (subject.op.name, call.fingerprint, declarations, observe, golden is None)
    if key not in _recent:
        _recent[key] = Expectation(subject, call, observe, golden)
    _recent.move_to_end(key)
    if len(_recent) > _CACHED:
        _recent.popitem(last=False)
    return _recent[key]
