"""The conditions that a fault may need, as an op declares them, and the case for any choice among them."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from goldref.ops.call import Call
from goldref.ops.case import Case, Family, Procedure, Sizes
from goldref.reference.formats import Array

if TYPE_CHECKING:
    from goldref.judge.trial import Trial

#: Every generated case's name is this and its levels, joined by "+".
PREFIX = "x-"
#: One size of each class but the ragged one, which is the plain level: 1, a vector, whole tiles, a few hundred, a few
#: thousand, and past a signed and an unsigned 16-bit count.
SIZE_CLASSES = (1, 4, 128, 333, 2309, 2**15 + 3, 2**16 + 3)

#: How many times the usual limit a case with a level of the full tier may cost.
_COSTLIER = 8
_VIEWS = ("transposed", "padded", "strided", "offset", "sliced", "batch-swapped", "permuted")
_DOUBLE_VIEWS = ("transposed-padded", "transposed-strided", "permuted-sliced")


class Role(Enum):
    SIZE = "size"
    #: An option or a weight format.
    OPTION = "option"
    STATE = "state"
    INPUT = "input"
    LAYOUT = "layout"


@dataclass(frozen=True, eq=False)
class Level:
    """One value of a factor: a change to the plain case.

    Attributes:
        name: Unique within the op.
        keywords: Sizes and options, as for CaseMaker. A callable size is a function of the other sizes.
        needs: Whether it means anything at these sizes.
        excludes: The names of the levels, or of whole factors, that it cannot go with.
        change: Applied to the case last of all, as a format wraps whatever family was chosen.
        layouts: By argument, the view that the kernel gets on a second call.
        hides: Whether, although only a size, it can hide a fault, as a single key hides every score, or is one that
            many kernels decline.
        full_only: Whether the quick tier leaves it out, as too costly or as implied by another level.
        allowance: How many times the usual limit a case with it may cost.
        appended: Whether it came after a release. It gets cases of its own, and leaves the others as they were.
    """

    name: str
    keywords: Mapping[str, Any] = field(default_factory=dict)
    family: Family | None = None
    kind: str | None = None
    dtypes: Collection[str] | None = None
    needs: Callable[[Sizes], bool] | None = None
    excludes: Collection[str] = ()
    change: Callable[[Case], Case] | None = None
    layouts: Mapping[str, str] = field(default_factory=dict)
    hides: bool = False
    full_only: bool = False
    allowance: float = 1
    appended: bool = False


def level(name: str, family: Family | None = None, /, **keywords: Any) -> Level:
    """A keyword is a field of Level, one of the op's sizes, or else an option."""
    traits = {x: keywords.pop(x) for x in Level.__dataclass_fields__ if x in keywords}
    return Level(name, keywords, family, **traits)


class Factor(NamedTuple):
    """A choice among `levels`, or none of them: the plain level, which leaves the case as it is."""

    name: str
    role: Role
    levels: Sequence[Level]


def size_factor(
    name: str,
    *further: Level,
    most: int = SIZE_CLASSES[-1],
    classes: Iterable[int] = SIZE_CLASSES,
    hiding: int = 0,
    costly: float = math.inf,
) -> Factor:
    """A size in each class up to `most`, and `further` levels such as its relations to other sizes.

    The quick tier has those below `costly`. If it has the class beyond 2^16, that stands for the one beyond 2^15 too.
    Sizes up to `hiding` can hide a fault.
    """
    sizes = [size for size in classes if size <= most]
    implied = range(2**15, 2**16 if any(2**16 < size < costly for size in sizes) else 0)

    def of(size: int) -> Level:
        kind, hides = "index-overflow" if size > 2**15 else None, size <= hiding
        return Level(f"{name}{size}", {name: size}, kind=kind, hides=hides, full_only=size >= costly or size in implied)

    return Factor(name, Role.SIZE, [*map(of, sizes), *further])


def layout_factor(name: str, *alike: str, rank: int, further: Sequence[Level] = ()) -> Factor:
    """The views that an array of this `rank` can be. Arrays that are `alike` follow it, in the calls that have them."""
    least = {"transposed": 2, "sliced": 3, "batch-swapped": 3, "permuted": 4}
    views = [x for x in (*_VIEWS, *_DOUBLE_VIEWS) if all(rank >= n for change, n in least.items() if change in x)]
    levels = [Level(f"{name}-{view}", layouts=dict.fromkeys((name, *alike), view)) for view in views]
    return Factor(f"layout of {name}", Role.LAYOUT, [*levels, *further])


def expanded(*names: str, dense: Sequence[str], needs: Callable[[Sizes], bool], excludes: Sequence[str] = ()) -> Level:
    """These arrays repeat one matrix with a stride of 0. A fast path for that may want the others to be `dense`."""
    layouts, others = dict.fromkeys(names, "broadcast"), [*excludes, *(f"layout of {x}" for x in dense)]
    return Level(f"{''.join(names)}-expanded", layouts=layouts, needs=needs, excludes=others)


@dataclass(frozen=True, eq=False)
class Factors:
    """An op's factors.

    Attributes:
        plain: The case with every factor at its plain level. Its sizes are small and ragged.
        tiny: Smaller sizes, which those at their plain level take in turn while a case is not `cheap`.
        cost: Of judging a case of some sizes, in any unit; by default their work.
        cheap: Sizes are combined freely up to this cost.
        most: Levels that together cost more are not a valid combination.
        least: Still smaller sizes, taken in the same way where a case would otherwise cost more than that.
    """

    plain: Case
    factors: Sequence[Factor]
    tiny: Mapping[str, Any] = field(default_factory=dict)
    cost: Callable[[Sizes], float] = lambda sizes: sizes.work
    cheap: float = 1e5
    most: float = 1e7
    least: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def by_name(self) -> dict[str, tuple[Factor, Level]]:
        found = [(level.name, (factor, level)) for factor in self.factors for level in factor.levels]
        if len(dict(found)) < len(found) or any("+" in name for name, _ in found):
            raise ValueError(f"the levels of {self.plain.op} need names of their own, with no '+'")
        return dict(found)

    def sizes(self, levels: Sequence[Level], *, shrinking: bool = True) -> Sizes | None:
        """None if the sizes that these levels set and need do not go together, or cost too much."""
        usual = self.plain.sizes
        given = [(name, x) for level in levels for name, x in level.keywords.items() if name in usual._fields]
        fixed = {name: x for name, x in given if not callable(x)}

        def derived(sizes: Sizes) -> Sizes | None:
            for name, x in given:
                sizes = sizes._replace(**{name: x(sizes)}) if callable(x) else sizes
            return sizes if sizes.valid and all(x.needs(sizes) for x in levels if x.needs) else None

        base = usual._replace(**fixed)
        sizes = derived(base)
        most = self.most * max((_COSTLIER if x.full_only else x.allowance for x in levels), default=1)
        for smaller_sizes, enough in ((self.tiny, self.cheap), (self.least, most)) if shrinking else ():
            for name, size in smaller_sizes.items():
                if sizes is None or self.cost(sizes) <= enough:
                    break
                if name not in fixed and (smaller := derived(base._replace(**{name: size}))):
                    base, sizes = base._replace(**{name: size}), smaller
        return sizes if sizes is not None and (not shrinking or self.cost(sizes) <= most) else None

    def clash(self, first: Level, second: Level) -> bool:
        """Whether two levels rule each other out at any sizes."""
        (factor, _), (other, _) = self.by_name[first.name], self.by_name[second.name]
        if (
            factor is other
            or {first.name, factor.name} & {*second.excludes}
            or {second.name, other.name} & {*first.excludes}
        ):
            return True
        return first.dtypes is not None and second.dtypes is not None and not {*first.dtypes} & {*second.dtypes}

    def case(self, chosen: Mapping[str, str]) -> Case | None:
        """The case with these levels, by factor, and the rest plain. None if they do not go together."""
        levels = [self.by_name[chosen[factor.name]][1] for factor in self.factors if factor.name in chosen]
        if any(self.clash(x, other) for index, x in enumerate(levels) for other in levels[:index]):
            return None
        return self.assemble(levels, sizes) if (sizes := self.sizes(levels)) else None

    def named(self, name: str) -> Case | None:
        """The case of this name, whether or not a tier has it."""
        words = [] if name == f"{PREFIX}plain" else name.removeprefix(PREFIX).split("+")
        case = self.case({self.by_name[word][0].name: word for word in words if word in self.by_name})
        return case if case and case.name == name else None

    def assemble(self, levels: Sequence[Level], sizes: Sizes, tier: str = "quick") -> Case:
        """The case of `levels` that go together, in the order of their factors, at the `sizes` that they give."""
        plain, factors = self.plain, [self.by_name[x.name][0] for x in levels]
        options = {name: x for level in levels for name, x in level.keywords.items() if name not in sizes._fields}
        kinds = [x.kind or _KINDS.get(factor.role) for factor, x in zip(factors, levels, strict=True)]
        case = replace(
            plain,
            name=PREFIX + ("+".join(x.name for x in levels) or "plain"),
            kind=next(filter(None, kinds), "tail"),
            family=next((x.family for x in levels if x.family), plain.family),
            sizes=sizes,
            options={**plain.options, **options},
            dtypes=tuple(dtype for dtype in plain.dtypes if all(x.dtypes is None or dtype in x.dtypes for x in levels)),
            tier=tier,
            levels={factor.name: x.name for factor, x in zip(factors, levels, strict=True)},
        )
        for change in filter(None, (x.change for x in levels)):
            case = change(case)
        layouts = {name: view for x in levels for name, view in x.layouts.items()}
        return replace(case, procedure=_then_viewed(case.procedure, layouts)) if layouts else case


_KINDS = {Role.OPTION: "option", Role.STATE: "state-carry", Role.INPUT: "range"}


def _first_repeated(x: Array) -> Array:
    """Its first matrix in place of each, along the innermost axis that counts them."""
    return x[..., :1, :, :].repeat(x.shape[-3], axis=-3) if x.ndim > 2 else x


def _then_viewed(procedure: Procedure, layouts: Mapping[str, str]) -> Procedure:
    """The views come second, so that a kernel that cannot take them is still judged on the other levels."""

    def copies_then_views(trial: "Trial", call: Call) -> None:
        procedure(trial, call)
        if trial.subject.has_views:
            views = {name: x for name, x in layouts.items() if name in call.tensors}
            repeated = {name: _first_repeated(call.tensors[name]) for name, x in views.items() if x == "broadcast"}
            trial.conforms(replace(call, arrays={**call.arrays, **repeated}, layouts=views))

    return copies_then_views
