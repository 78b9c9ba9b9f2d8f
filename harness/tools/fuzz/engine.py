"""A search beyond the tiers: random levels of the op's factors, and cases moved to random sizes and layouts."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any, TypeVar, Unpack

import numpy as np

from goldref.conformance.invariants import viewed
from goldref.declare import Declarations, KernelLike, backend_of, loaded
from goldref.diagnosis.context import DiagnosisContext
from goldref.diagnosis.finding import Diagnosis
from goldref.diagnosis.time_limit import DEFAULT_SECONDS
from goldref.errors import UsageError
from goldref.judge.layouts import LAYOUTS
from goldref.judge.subject import Subject
from goldref.judge.verdict import Result, Verdict
from goldref.ops.case import Case, Sizes, conforms
from goldref.ops.draw import Draw
from goldref.ops.factors import Factors
from goldref.ops.registry import OpLike, load_op
from goldref.reference.arithmetic import Arithmetic
from goldref.results.model import Document
from goldref.results.text import headline, remarks, warnings
from goldref.run.journal import Journal, run
from goldref.run.options import Options, Paths
from goldref.run.plan import KernelCase, Plan, plan
from goldref.run.runner import Runner

Item = TypeVar("Item")

_MOST_WORK = 3e6
#: Sizes below this may grow eightfold, and longer ones only twofold.
_LONG = 256
_BATCHES = ((), (1,), (2,), (3,), (2, 1), (1, 3), (2, 3))


@dataclass(frozen=True)
class Search:
    """What a search found. It stops at the first failure.

    Attributes:
        reproducer: A script that shows the failure at its smallest, if one call shows it.
    """

    seed: int
    counts: Counter[str]
    failure: Result | None
    diagnoses: list[Diagnosis]
    reproducer: str | None
    source: Document

    @property
    def passed(self) -> bool:
        return self.source.passed

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [headline(self.source, f"seed {self.seed}: "), *warnings(self.source), *remarks(self.source.runs[0])]
        lines += [f"diagnosis: {found}" for found in self.diagnoses]
        return "\n".join([*lines, *([f"{self.failure.case_id}: {self.failure.message}"] if self.failure else [])])


def fuzz(
    op: OpLike,
    kernel: KernelLike,
    *,
    dtype: str = "float32",
    seed: int | None = None,
    seconds: float = 60.0,
    cases: int | None = None,
    gradients: bool = False,
    diagnosis_seconds: float = DEFAULT_SECONDS,
    strict: bool = False,
    known_failures: Paths = None,
    report: Paths = None,
    **declarations: Unpack[Declarations],
) -> Search:
    """Judge random cases until one fails, `seconds` have passed or `cases` are done. Diagnose and shrink a failure.

    The same seed gives the same cases in the same order. Without one, a fresh seed is taken. See `check` for the rest.
    """
    if not seconds > 0 or (cases is not None and cases < 1):
        raise UsageError(f"seconds is {seconds} and cases is {cases}; a limit must be above 0")
    chosen: dict[str, Any] = {"gradients": gradients, "strict": strict, "known_failures": known_failures}
    chosen["diagnosis_seconds"] = diagnosis_seconds
    op = load_op(op)
    options = Options.of([op.dtype_for(dtype)], seed=fresh_seed() if seed is None else seed, report=report, **chosen)

    def until_done(pool: Sequence[KernelCase]) -> Iterator[KernelCase]:
        deadline = time.monotonic() + seconds
        for test in islice(_random_tests(pool, options.seed), cases):
            yield test
            if journal.sheets[0].results[-1].outcome == Verdict.FAIL or time.monotonic() > deadline:
                return

    with Journal(options, backend_of(kernel, declarations)) as journal, loaded(op, kernel, **declarations) as subject:
        pool = _pool(plan([subject], options).tests)
        run(Plan(until_done(pool)), Runner(options), journal, illustrate=True, curves=False)
    (sheet,) = journal.sheets
    script = next((found.reproducer for found in sheet.diagnoses if found.reproducer), None)
    failure = next(iter(sheet.failures), None)
    return Search(options.seed, sheet.counts, failure, list(sheet.diagnoses), script, journal.document)


def fresh_seed() -> int:
    return secrets.randbelow(2**32)


def _pick(draw: Draw, items: Sequence[Item]) -> Item:
    return items[int(draw.integers(low=0, high=len(items) - 1))]


def _random_size(draw: Draw, size: Any) -> Any:
    chance = draw.uniform()
    if isinstance(size, tuple):
        return _pick(draw, _BATCHES) if chance < 0.5 else size
    if not isinstance(size, int) or isinstance(size, bool) or not size or chance < 0.4:
        return size
    power = 1 << int(draw.integers(low=0, high=size.bit_length() + 2 * (size < _LONG)))
    return max(1, power + _pick(draw, (-1, 0, 1))) if chance < 0.6 else int(draw.integers(low=1, high=power))


def _is_affordable(sizes: Sizes) -> bool:
    try:
        return sizes.valid and sizes.work <= _MOST_WORK
    except ValueError:  # Batch shapes that do not broadcast.
        return False


def _pool(tests: Iterable[KernelCase]) -> list[KernelCase]:
    """The aimed cases that are cheap, and that need no feature which the kernel lacks."""
    cheap = [x for x in tests if not x.case.is_generated and x.case.work <= _MOST_WORK]
    return [x for x in cheap if not x.way.lacking(x.case.options)] or cheap


def _random_tests(pool: Sequence[KernelCase], seed: int) -> Iterator[KernelCase]:
    due = [test for test in pool if test.backward] or pool  # So that no search ends without a gradient case.
    for number in count(1):
        draw = Draw(f"fuzz {number}", seed, pool[0].dtype)
        test, other = _pick(draw, due), _pick(draw, pool).case
        subject, factors = test.way, test.way.op.factors
        case = _crossed(draw, subject, factors) if factors and draw.uniform() < 0.6 else test.case
        # A generated case that is left as it is keeps a name that `--case` takes.
        if case and (not case.is_generated or draw.uniform() < 0.5):
            case = _moved(draw, subject, replace(case, name=f"fuzz-{number}-{case.name}"), other)
        is_due = case and test.dtype in case.dtypes and subject.takes_on(case)
        if case and is_due and _is_well_formed(subject, subject.fitted(case), test.dtype, seed):
            yield test._replace(case=subject.fitted(case))
            due = pool


def _crossed(draw: Draw, subject: Subject, factors: Factors) -> Case | None:
    """A case with a random level of some of the factors, as far as they go together."""
    case: Case | None = None
    share = draw.uniform(low=0.2, high=0.8)
    for factor in (factors.factors[n] for n in draw.permutation(len(factors.factors))):
        levels = [x for x in factor.levels if not subject.lacking(x.keywords)]
        if levels and draw.uniform() < share:
            case = factors.case({**(case.levels if case else {}), factor.name: _pick(draw, levels).name}) or case
    return case


def _moved(draw: Draw, subject: Subject, base: Case, other: Case) -> Case | None:
    """`base` at random sizes, perhaps as views and with the options of the `other` case too."""
    sizes = base.sizes._make(_random_size(draw, size) for size in base.sizes)
    features = {name: x for name, x in other.options.items() if name in subject.op.features}
    options = {**features, **base.options} if draw.uniform() < 0.6 else base.options
    # A procedure's claim, such as exactness, holds only at its own sizes. The budget holds on any input.
    is_viewed = subject.has_views and draw.uniform() < 0.25
    procedure = viewed(*(_pick(draw, LAYOUTS) for _ in range(5))) if is_viewed else conforms
    case = replace(base, sizes=sizes, options=options, procedure=procedure, golden=False, repeats=1, levels={})
    return case if _is_affordable(sizes) else None


def _is_well_formed(subject: Subject, case: Case, dtype: str, seed: int) -> bool:
    """Options from two cases may not fit each other, as a state for three sequences does not fit a batch of one."""
    if (call := DiagnosisContext(subject, dtype, seed).build(case)) is None:
        return False
    try:
        subject.op.validate(call)
        exact = subject.op.reference(Arithmetic(), call)
    except (LookupError, TypeError, ValueError):
        return False
    has_nan = any(np.isnan(x).any() for x in exact) and any(np.isnan(call.wide(name)).any() for name in call.arrays)
    # Which outputs a NaN must reach is settled only for the cases that are made for it.
    return not has_nan and [x.shape for x in exact] == [spec.shape for spec in subject.op.outputs(call)]
