"""A search beyond the fixed cases: one case's inputs, another's options, and random sizes and layouts."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import Any, TypeVar, Unpack

import numpy as np

from goldref.api import whole_seed
from goldref.conformance.invariants import viewed
from goldref.declare import Declarations, KernelLike, declare
from goldref.diagnosis.diagnose import causes
from goldref.diagnosis.finding import Diagnosis
from goldref.diagnosis.inquiry import Inquiry
from goldref.diagnosis.reproducer import reproduce
from goldref.errors import UsageError, require_choice
from goldref.judge.case import Case, Sizes, conforms
from goldref.judge.draw import Draw
from goldref.judge.layouts import LAYOUTS
from goldref.judge.trial import judge
from goldref.judge.verdict import Result, Verdict
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import DTYPES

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
    counts: Counter[Verdict]
    failure: Result | None = None
    diagnoses: list[Diagnosis] = field(default_factory=list)
    reproducer: str | None = None

    @property
    def passed(self) -> bool:
        """No failure, and at least one pass."""
        return self.failure is None and self.counts[Verdict.PASS] > 0

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        counts = ", ".join(f"{self.counts[verdict]} {verdict}" for verdict in Verdict if self.counts[verdict])
        outcome = "PASSED" if self.passed else "FAILED" if self.failure else "NOTHING PASSED"
        lines = [f"{outcome}: seed {self.seed}: {counts}", *(f"diagnosis: {found}" for found in self.diagnoses)]
        return "\n".join([*lines, *([f"{self.failure.case_id}: {self.failure.message}"] if self.failure else [])])


def fuzz(
    op: str,
    kernel: KernelLike,
    *,
    dtype: str = "float32",
    seed: int | None = None,
    seconds: float = 60.0,
    cases: int | None = None,
    **declarations: Unpack[Declarations],
) -> Search:
    """Judge random cases until one fails, `seconds` have passed or `cases` are done. Diagnose and shrink a failure.

    The same seed gives the same cases in the same order. Without one, a fresh seed is taken.
    """
    subject = declare(op, kernel, **declarations)
    require_choice("dtype", dtype, DTYPES)
    if not seconds > 0 or (cases is not None and cases < 1):
        raise UsageError(f"seconds is {seconds} and cases is {cases}; a limit must be above 0")
    seed = fresh_seed() if seed is None else whole_seed(seed)
    inquiry, deadline = Inquiry(subject, dtype, seed), time.monotonic() + seconds
    counts: Counter[Verdict] = Counter()
    for case in islice(_random_cases(inquiry), cases):
        result = judge(subject, case, dtype, seed)
        counts[result.verdict] += 1
        if result.verdict is Verdict.FAIL:
            failed, script = replace(inquiry, results=[result], drawn=[case]), None
            with suppress(UsageError):
                script = reproduce(failed.witnesses)
            return Search(seed, counts, result, causes(failed), script)
        if time.monotonic() > deadline:
            break
    return Search(seed, counts)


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


def _random_cases(inquiry: Inquiry) -> Iterator[Case]:
    subject = inquiry.subject
    pool = [x for x in subject.op.cases() if inquiry.dtype in x.dtypes and x.work <= _MOST_WORK and subject.takes_on(x)]
    for number in count(1):
        draw = Draw(f"fuzz {number}", inquiry.seed, inquiry.dtype)
        base, other = _pick(draw, pool), _pick(draw, pool)
        sizes = base.sizes._make(_random_size(draw, size) for size in base.sizes)
        features = {name: x for name, x in other.options.items() if name in subject.op.features}
        options = {**features, **base.options} if draw.uniform() < 0.6 else base.options
        # A procedure's claim, such as exactness, holds only at its own sizes. The budget holds on any input.
        is_viewed = subject.arrays.has_views and draw.uniform() < 0.25
        procedure = viewed(*(_pick(draw, LAYOUTS) for _ in range(5))) if is_viewed else conforms
        name = f"fuzz-{number}-{base.name}"
        case = replace(base, name=name, sizes=sizes, options=options, procedure=procedure, golden=False, repeats=1)
        if _is_affordable(sizes) and _is_well_formed(inquiry, case := subject.fitted(case)):
            yield case


def _is_well_formed(inquiry: Inquiry, case: Case) -> bool:
    """Options from two cases may not fit each other, as a state for three sequences does not fit a batch of one."""
    if (call := inquiry.build(case)) is None:
        return False
    try:
        exact = inquiry.subject.op.reference(Arithmetic(), call)
    except (LookupError, TypeError, ValueError):
        return False
    has_nan = any(np.isnan(call.wide(name)).any() for name in call.arrays)
    # Which outputs a NaN must reach is settled only for the cases that are made for it.
    return not has_nan and [x.shape for x in exact] == [spec.shape for spec in inquiry.subject.op.outputs(call)]
