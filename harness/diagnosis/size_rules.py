"""At which sizes something happens, as a rule such as "K > 128 and K is not a multiple of 32"."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import pairwise, product
from typing import Any, Literal, NamedTuple

from goldref.diagnosis.bisection import bisect
from goldref.ops.case import Sizes

#: Whether it happens at these sizes; None if that cannot be told.
Test = Callable[[Sizes], bool | None]
#: About one size, in words and as a test.
Rule = tuple[str, Callable[[int], bool]]

_SCREEN = (1, 2, 16, 64, 128)
_SCAN = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 40, 48, 63, 64, 65, 80, 96, 127, 128, 129, 160)
_MODULI = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_BATCHES = ((), (1,), (2,), (3,), (2, 3))
#: Sizes are tried up to this many multiply-adds, or a few times those of the starting point.
AFFORDABLE = 2e6
#: From a size above this, fewer are tried.
_LONG = 4096
_LISTED = 5


class Clause(NamedTuple):
    """What one dimension has to do with it."""

    dimension: str
    text: str
    holds: Callable[[Any], bool]
    seen: Mapping[Any, bool]
    #: A threshold is only "at least so large". Sizes that follow no rule are listed.
    form: Literal["threshold", "bounded", "periodic", "listed"]

    @property
    def smallest(self) -> Any:
        return _smallest(self.seen)


def find_rule(start: Sizes, test: Test) -> list[Clause]:
    """Vary one dimension at a time from `start`, where `test` holds. Those that make no difference are left out."""
    clauses = (clause_of(name, scan_size(start, name, test)) for name in start._fields)
    return [clause for clause in clauses if clause]


def describe(rule: list[Clause]) -> str:
    return " and ".join(clause.text for clause in rule)


def scan_size(start: Sizes, name: str, test: Test, also: Iterable[Any] = ()) -> dict[Any, bool]:
    """Whether it happens at other values of one size: those `also` given, the usual edges, and next to each change."""
    size = getattr(start, name)
    seen: dict[Any, bool] = {size: True}

    def look(*values: Any) -> bool | None:
        for value in values:
            sizes = start._replace(**{name: value})
            try:
                possible = value not in seen and sizes.valid and sizes.work <= max(AFFORDABLE, 4 * start.work)
            except ValueError:  # Batch shapes that do not broadcast.
                possible = False
            if possible and (happens := test(sizes)) is not None:
                seen[value] = happens
        return seen.get(values[-1])

    if isinstance(size, tuple):
        look(*_BATCHES, *also)
    elif isinstance(size, int) and not isinstance(size, bool) and size:
        above = 1 << size.bit_length()
        look(*also, *_SCREEN, *([max(size - 1, 1), size + 1, above] if size <= _LONG else [above // 2, _LONG]))
        if not all(seen.values()):
            steps = (-1, 0, 1, 2, 4, 8, 16, 32, 64) if size <= _LONG else (0, 1)
            look(*_SCAN, *(above // 2 + step for step in steps if above // 2 + step > 0))
            look(*(x + step for x in (256, 512, 1024, 4096) if x < size for step in (-1, 0, 1)), size + 1)
            look(above + 1 if size <= _LONG else size)
            if below := [x for x in seen if x < _smallest(seen)]:
                _find_edge(look, _smallest(seen), max(below))
            look(*(_smallest(seen) + modulus for modulus in (_MODULI[:7] if _smallest(seen) <= _LONG else (31, 127))))
            changes = [(x, y) for x, y in pairwise(sorted(seen)) if seen[x] != seen[y]]
            if len(changes) <= 2 and seen[changes[-1][0]]:
                _find_edge(look, *changes[-1])
    return seen


def _find_edge(look: Callable[[int], bool | None], yes: int, no: int) -> None:
    """Kernels change at round numbers, and only round ones may be valid, so those are tried first."""

    def roundest(a: int, b: int) -> int | None:
        low, high = sorted((a, b))
        shift = (low ^ (high - 1)).bit_length() - 1
        return (high - 1) >> shift << shift if high - low > 1 else None

    if (low := min(yes, no)).bit_count() > 1 or look(low + 1) is not (low != yes):
        bisect(look, yes, no, roundest)


def _smallest(seen: Mapping[int, bool]) -> int:
    return min(size for size, happens in seen.items() if happens)


def clause_of(name: str, seen: dict[Any, bool]) -> Clause | None:
    if all(seen.values()):
        return None
    hits = sorted(size for size, happens in seen.items() if happens)
    if not isinstance(hits[0], tuple):
        for (pattern, fits), (bound, within) in product(_patterns(name, hits), _bounds(name, hits)):
            if all((fits(size) and within(size)) == happens for size, happens in seen.items()):
                text = " and ".join(filter(None, (bound, pattern)))
                form: Any = "periodic" if pattern else "threshold" if within(max(seen)) else "bounded"
                return Clause(name, text, lambda size: fits(size) and within(size), seen, form)  # noqa: B023  # The loop ends here.
    misses = sorted(size for size, happens in seen.items() if not happens)
    # The first few misses would often all be sizes that are simply too small.
    later = [size for size in misses if size > hits[0]]
    misses = later if later and len(misses) - len(later) >= _LISTED else misses
    text = f"{name} is {_listed(hits)} but not {_listed(misses)}"
    return Clause(name, text, lambda size: seen.get(size, False), seen, "listed")


def _patterns(name: str, hits: list[int]) -> Iterator[Rule]:
    def remainder(modulus: int, value: int, equal: bool) -> Callable[[int], bool]:
        return lambda size: (size % modulus == value) == equal

    yield "", lambda size: True
    for modulus in _MODULI:
        yield f"{name} is not a multiple of {modulus}", remainder(modulus, 0, equal=False)
        yield f"{name} is a multiple of {modulus}", remainder(modulus, 0, equal=True)
        yield f"{name} mod {modulus} = {hits[0] % modulus}", remainder(modulus, hits[0] % modulus, equal=True)
    yield f"{name} is not a power of two", lambda size: size.bit_count() > 1
    for modulus in _MODULI[2:]:
        low, high = (bound(size % modulus for size in hits) for bound in (min, max))
        yield f"{low} <= {name} mod {modulus} <= {high}", lambda size, m=modulus, a=low, b=high: a <= size % m <= b  # type: ignore[misc]


def _bounds(name: str, hits: list[int]) -> Iterator[Rule]:
    low, high = hits[0], hits[-1]
    yield "", lambda size: True
    yield at_least(name, low)
    if low == high:
        yield f"{name} = {low}", lambda size: size == low
    yield at_most(name, high)
    yield f"{low} <= {name} <= {high}", lambda size: low <= size <= high


def at_least(name: str, low: int) -> Rule:
    """Written at the round number, which is the one in the kernel's source."""
    return f"{name} > {low - 1}" if low % 2 and low > 3 else f"{name} >= {low}", lambda size: size >= low


def at_most(name: str, high: int) -> Rule:
    return f"{name} < {high + 1}" if high % 2 else f"{name} <= {high}", lambda size: size <= high


def spelled(sizes: Sizes, without: Container[str] = ()) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes._asdict().items() if size and name not in without)


def _listed(sizes: list[Any]) -> str:
    return ", ".join(map(str, sizes[:_LISTED])) + ", ..." * (len(sizes) > _LISTED)
