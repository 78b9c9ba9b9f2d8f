"""The one planner: which cases each kernel gets, in which dtypes."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product
from typing import NamedTuple

from goldref.errors import UsageError
from goldref.judge.subject import Subject
from goldref.kernels.backend import Device
from goldref.ops.case import Case
from goldref.ops.op import Op
from goldref.run.options import Options
from goldref.run.shard import digest


class KernelCase(NamedTuple):
    """One kernel on one case in one dtype."""

    subject: Subject
    case: Case
    dtype: str
    backward: bool = False

    @property
    def way(self) -> Subject:
        """The pass that it judges."""
        return self.subject.backward if self.backward else self.subject

    @property
    def name(self) -> str:
        return f"{self.subject.name}-{self.dtype}-{self.case.name}"


@dataclass(frozen=True)
class Plan:
    """The tests of this shard, in the order in which they are best run.

    Attributes:
        left_out: By kernel and dtype, how many more cases would cost too much to emulate or to compile.
        digest, count: Of the tests before sharding, and so equal in all shards of one run.
    """

    tests: Iterable[KernelCase]
    left_out: Counter[tuple[Subject, str]] = field(default_factory=Counter)
    digest: str = ""
    count: int = 0


def plan(
    subjects: Sequence[Subject],
    options: Options,
    *,
    among: Iterable[Op] = (),
    in_step: bool = False,
    identity: str = "",
) -> Plan:
    """Raises UsageError if a pattern matches no case of the kernels' ops, nor of those that the run is `among`.

    Args:
        in_step: Give every kernel the same cases, one kernel right after another.
        identity: What else tells these kernels from others of the same names.
    """
    ways = {x: [x, x.backward] if _has_gradients(x, options) else [x] for x in subjects}
    ops = dict.fromkeys(way.op for passes in ways.values() for way in passes)
    if options.cases:
        require_matches([case for op in (*ops, *among) for case in op.cases(options.tier)], options)
    # A dtype that a kernel does not declare is planned only if all are, so that the run can say why nothing passed.
    pairs = list(product(subjects, options.dtypes))
    pairs = [(x, dtype) for x, dtype in pairs if dtype in x.dtypes or in_step] or pairs
    tests, left_out = list[KernelCase](), Counter[tuple[Subject, str]]()
    for op in ops:
        own = [(x, dtype) for x, dtype in pairs if any(way.op is op for way in ways[x])]
        for test, is_due in _tests(op, own, options, in_step):
            if is_due:
                tests.append(test)
            else:
                left_out[test.subject, test.dtype] += 1
    if options.gradients and options.cases and not any(test.backward for test in tests):
        raise UsageError("gradients were asked for, but no pattern matches a case of theirs; add 'gradients-*'")
    names = (f"{x.name} {x.case.id} {x.subject.declarations} {x.subject.executor.interface.import_path}" for x in tests)
    own_share = [x for x in tests if options.shard.holds(x.case.id, x.dtype)]
    return Plan(own_share, left_out, digest([identity, *names]), len(tests))


def require_matches(cases: Sequence[Case], options: Options) -> None:
    for pattern in options.cases or ():
        if not any(_matches(case, [pattern]) and set(case.dtypes) & set(options.dtypes) for case in cases):
            ops = list(dict.fromkeys(case.op for case in cases))
            which = f"{' or '.join(options.dtypes)} case of {ops[0]}" if len(ops) == 1 else "case"
            lister = f"goldref cases {ops[0]}" if len(ops) == 1 else "goldref cases"
            raise UsageError(f"no {which} in the {options.tier} tier matches {pattern!r}; `{lister}` lists them.")


def selected(cases: Iterable[Case], options: Options) -> list[Case]:
    return [case for case in cases if options.cases is None or _matches(case, options.cases)]


def _matches(case: Case, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(case.id, pattern) or fnmatchcase(case.name, pattern) for pattern in patterns)


def _has_gradients(subject: Subject, options: Options) -> bool:
    return subject.differentiable if options.gradients is None else options.gradients


def _tests(
    op: Op, pairs: Sequence[tuple[Subject, str]], options: Options, in_step: bool
) -> Iterator[tuple[KernelCase, bool]]:
    """Each test, and whether it can be afforded. A case that is asked for by name always can."""
    cases, is_named = selected(op.cases(options.tier), options), options.cases is not None
    dtypes = list(dict.fromkeys(dtype for _, dtype in pairs))
    due = {x: _emulated(op, cases, dtypes, options.tier, x.executor.device()) for x in dict(pairs) if not is_named}
    # Kernels vary fastest, so that those which share a case share its reference and budget too.
    for dtype, case, subject in product([x for x in options.dtypes if x in dtypes], cases, dict(pairs)):
        deciding = list(dict(pairs)) if in_step else [subject]
        if dtype in case.dtypes and (subject, dtype) in pairs and (is_named or any(x.takes_on(case) for x in deciding)):
            compiles = options.tier != "quick" or all(re.fullmatch(x.quick_cases, case.name) for x in deciding)
            is_due = is_named or (compiles and all(case in due[x][dtype] for x in deciding))
            yield KernelCase(subject, case, dtype, op.is_backward), is_due


def _emulated(op: Op, cases: list[Case], dtypes: list[str], tier: str, device: Device) -> dict[str, set[Case]]:
    """By dtype, the cases that the device can afford: all of them, unless it is an emulator."""
    is_thrifty = tier == "quick" and device.emulated
    cases = [x for x in cases if not (x.is_shape_variant and is_thrifty) or _matches(x, device.shape_variants)]
    shares = {dtype: [case for case in cases if dtype in case.dtypes] for dtype in dtypes}
    if tier == "quick" and op.name in device.rotated:
        shares = one_dtype_per_case(cases, dtypes)
    return {dtype: set(affordable(share, device.max_work.get(op.name, math.inf))) for dtype, share in shares.items()}


def _cheapest_by_kind(cases: Sequence[Case]) -> dict[str, Case]:
    return {case.kind: case for case in sorted(cases, key=lambda case: -case.work)}


def affordable(cases: Sequence[Case], max_work: float) -> list[Case]:
    """The cases within `max_work`, and beyond it the cheapest of any kind that would otherwise have none."""
    cheapest = _cheapest_by_kind(cases)
    return [case for case in cases if case.work <= max_work or case is cheapest[case.kind]]


def one_dtype_per_case(cases: Sequence[Case], dtypes: Sequence[str]) -> dict[str, list[Case]]:
    """By dtype, its share of `cases`.

    The dtypes take turns within each kind, so every case runs once. A dtype that gets no turn at a kind takes that
    kind's cheapest case as well.
    """
    taken: Counter[tuple[str, str]] = Counter()
    turn: dict[Case, str] = {}
    for case in cases:
        if choices := [dtype for dtype in dtypes if dtype in case.dtypes]:
            turn[case] = min(choices, key=lambda dtype: taken[case.kind, dtype])
            taken[case.kind, turn[case]] += 1

    def share(dtype: str) -> list[Case]:
        possible = [case for case in cases if dtype in case.dtypes]
        spares = [case for kind, case in _cheapest_by_kind(possible).items() if not taken[kind, dtype]]
        return [case for case in possible if turn[case] == dtype or case in spares]

    return {dtype: share(dtype) for dtype in dtypes}
