"""One failing case at other sizes, without the passes and the edges that luck or rounding makes."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from goldref.diagnosis.context import Failure, symptom
from goldref.diagnosis.size_relations import Condition, Scan, joined, on_one_size
from goldref.diagnosis.size_rules import clause_of, scan_size
from goldref.diagnosis.variations import at_sizes, outcome, severity
from goldref.judge.constants import COMFORTABLE, MANY_ROWS
from goldref.judge.verdict import Result, Verdict
from goldref.ops.case import Case, Sizes

#: Rounding grows by degrees. An error that grows so many times in one step has taken another path.
_JUMP = 4.0
#: A pass with so much of its budget spent may have the fault too.
_NEARLY_FAILING = 0.7
#: Many faults need two or three of something before they can show at all. That is no fault of those sizes.
_DEGENERATE = 4
#: Before the others are varied, a size above the first is brought down as far as it fails, but not below the second.
_COSTLY, _ROOMY = 1024, 64
_EDGES_REDRAWN, _PASSES_REDRAWN = 6, 12
#: How many random inputs it takes to tell that a size passed by luck, fails often, or never fails.
_AGAIN, _OFTEN, _NEVER = 2, 8, 32


class SizeSearch:
    def __init__(self, failure: Failure, case: Case) -> None:
        self.context, self.case, self._symptom = failure.context, case, symptom(failure.result)
        self._results: dict[Sizes, Result | None] = {}
        # Among many rows, a right kernel's worst ends just under the share at which the draws stop.
        is_long = any(isinstance(x, int) and x >= MANY_ROWS for x in case.sizes or ())
        self._clear = COMFORTABLE if is_long else _NEARLY_FAILING

    def _fails(self, result: Result | None) -> bool | None:
        if result and result.verdict is Verdict.FAIL:
            return symptom(result) == self._symptom or None
        return False if self.is_clear_pass(result) else None

    def is_clear_pass(self, result: Result | None) -> bool:
        return bool(result and result.verdict is Verdict.PASS and severity(result) < self._clear)

    def test(self, sizes: Sizes) -> bool | None:
        if sizes not in self._results:
            self._results[sizes] = outcome(self.context, at_sizes(self.case, sizes))
        return self._fails(self._results[sizes])

    def scan(self, base: Sizes, name: str, *also: Any) -> Scan:
        """Without the passes that the error reaches by degrees, or that other random inputs move."""
        others = [x for x in base if isinstance(x, int) and x] if isinstance(getattr(base, name), int) else []
        scan = Scan(name, base, scan_size(base, name, self.test, (*also, *others)))
        if isinstance(getattr(base, name), tuple):
            size = getattr(base, name)
            return scan._replace(
                seen={x: fails for x, fails in scan.seen.items() if fails or self._jumps(scan, size, x)}
            )
        runs = [list(run) for _, run in groupby(sorted(scan.seen), key=scan.seen.__getitem__)]
        kept, edges = dict(scan.seen), []
        for index, run in enumerate(runs):
            if not scan.seen[run[0]]:
                sides = [(x[-1], run[0]) for x in runs[:index][-1:]] + [(x[0], run[-1]) for x in runs[index + 1 :][:1]]
                edges += (abrupt := [side for side in sides if self._jumps(scan, *side)])
                kept = kept if abrupt else {x: fails for x, fails in kept.items() if x not in run}
        sizes = list(dict.fromkeys(x for edge in edges for x in edge))[:_EDGES_REDRAWN]
        redrawn = (outcome(self.context, at_sizes(self.case, scan.at(x)), reseed=2) for x in sizes)
        moved = sum(self._fails(result) is (not scan.seen[x]) for x, result in zip(sizes, redrawn, strict=True))
        if moved <= len(sizes) // _EDGES_REDRAWN:
            return self._without_lucky_passes(scan._replace(seen=kept))
        return self._with_blurred_edge(scan) or scan.within(self.test)  # type: ignore[arg-type]

    def _redrawn(self, sizes: Sizes, times: int) -> Iterator[bool | None]:
        """Whether it fails there on other random inputs."""
        case = at_sizes(self.case, sizes)
        return (self._fails(outcome(self.context, case, reseed)) for reseed in range(1, times + 1))

    def _without_lucky_passes(self, scan: Scan) -> Scan:
        """One size at which the inputs happen to hide the fault is enough to break a pattern."""
        clause = clause_of(scan.name, dict(scan.seen))
        if not clause or clause.form != "listed":
            return scan
        doubtful = [size for size, fails in scan.seen.items() if not fails and size > clause.smallest]
        lucky = (size for size in doubtful[:_PASSES_REDRAWN] if any(self._redrawn(scan.at(size), _AGAIN)))
        return scan._replace(seen={**scan.seen, **dict.fromkeys(lucky, True)})

    def _with_blurred_edge(self, scan: Scan) -> Scan | None:
        """Just past a limit, only some inputs reach what lies beyond it, as few tokens choose the 129th expert.

        A fault that is merely rare would not go from never to often as the size doubles.
        """
        first = min(size for size, fails in scan.seen.items() if fails)
        limit = (1 << (first - 1).bit_length()) // 2
        if limit < _ROOMY or self.test(scan.at(limit)) is not False or any(self._redrawn(scan.at(limit), _NEVER)):
            return None
        if sum(map(bool, self._redrawn(scan.at(2 * limit), _OFTEN))) <= _OFTEN / 2:
            return None
        seen = {size: fails for size, fails in scan.seen.items() if fails or size < limit}
        return scan._replace(seen={**seen, limit: False}, limit=limit)

    def _jumps(self, scan: Scan, failing: Any, passing: Any) -> bool:
        wrong, right = (self._results.get(scan.at(x)) for x in (failing, passing))
        if isinstance(failing, int):
            between = (self._results.get(scan.at(x)) for x in self._tried(scan) if (x - failing) * (x - passing) < 0)
            if any(x and x.verdict is Verdict.PASS for x in between):
                return False
        return bool(wrong and right and is_jump(wrong, right))

    def _tried(self, scan: Scan) -> list[int]:
        return [size for x in self._results if scan.at(size := getattr(x, scan.name)) == x]

    def conditions(self) -> list[Condition]:
        base, scans = self.case.sizes, []
        for name in sorted(base._fields, key=lambda x: -size if isinstance(size := getattr(base, x), int) else 0):
            scans.append(scan := self.scan(base, name))
            if isinstance(size := getattr(base, name), int) and size > _COSTLY:
                base = scan.at(min(x for x, fails in scan.seen.items() if fails and x >= _ROOMY))
        related, scans = joined(scans, self.test)
        single = (on_one_size(scan) for scan in sorted(scans, key=lambda x: base._fields.index(x.name)))
        return [*related, *(x for x in single if x and self.is_telling(x))]

    def is_telling(self, condition: Condition) -> bool:
        """Whether the sizes that pass are real work. A softmax over one key is exact in any kernel."""
        assert condition.clause
        passing = [size for size, fails in condition.clause.seen.items() if not fails]
        usual = getattr(self.context.plain.sizes, condition.clause.dimension, None)
        return isinstance(passing[0], tuple) or max(passing) >= _DEGENERATE or usual in passing


def is_jump(wrong: Result, right: Result | None) -> bool:
    return bool(right and right.verdict is Verdict.PASS and severity(wrong) >= _JUMP * min(severity(right), 1))
