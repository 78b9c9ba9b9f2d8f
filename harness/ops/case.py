"""A case: inputs aimed at one kind of fault, and the procedure that judges a kernel on them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from goldref.ops.call import Call
from goldref.ops.draw import Draw
from goldref.reference.formats import DTYPES

if TYPE_CHECKING:
    from goldref.judge.trial import Trial

#: The kinds of fault that cases hunt.
KINDS = (
    "ordinary",
    "hidden-precision",
    "narrow-accumulator",
    "range",
    "mask-sentinel",
    "unstable",
    "option",
    "mapping",
    "state-carry",
    "epsilon",
    "tail",
    "strides",
    "routing",
    "stale-memory",
    "index-overflow",
    "race",
    "schedule",
)
#: Each tier includes those before it. No case is of the first: it is chosen from the second, for each kernel.
TIERS = ("smoke", "quick", "full", "huge")

#: An op's NamedTuple of sizes, with the properties `work` (multiply-adds) and `valid`.
Sizes = Any
Family = Callable[[Draw, Sizes], Call]
Procedure = Callable[["Trial", Call], None]


def includes(tier: str, other: str) -> bool:
    return TIERS.index(other) <= max(TIERS.index(tier), TIERS.index("quick"))


def conforms(trial: "Trial", call: Call) -> None:
    """The outputs are within the budget."""
    trial.conforms(call)


@dataclass(frozen=True, eq=False)
class Case:
    """One test of one op.

    Attributes:
        family: Makes the inputs, at any valid sizes.
        options: Keywords laid over the family's; a callable makes its value from the draw and the sizes.
        golden: Whether the expected output is a stored mpmath snapshot. Such a case ignores the seed.
        repeats: How many times the procedure multiplies the sizes' work.
        refitted: Whether it has been moved from the sizes that its procedure was written for.
        is_shape_variant: Whether it is another case at other sizes, which an emulator's quick tier leaves out.
        levels: Of a generated case, by factor, those that are not plain.
        adapt: Makes its call one that a kernel's declared signature takes.
    """

    op: str
    name: str
    kind: str
    family: Family
    sizes: Sizes
    options: Mapping[str, Any] = field(default_factory=dict)
    procedure: Procedure = conforms
    dtypes: tuple[str, ...] = tuple(DTYPES)
    tier: str = "quick"
    golden: bool = False
    repeats: int = 1
    refitted: bool = False
    is_shape_variant: bool = False
    levels: Mapping[str, str] = field(default_factory=dict)
    adapt: Callable[[Call], Call] | None = None

    @property
    def id(self) -> str:
        return f"{self.op}/{self.name}"

    @property
    def work(self) -> int:
        return self.sizes.work * self.repeats

    @property
    def is_generated(self) -> bool:
        return bool(self.levels)

    def matches(self, patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(self.id, pattern) or fnmatchcase(self.name, pattern) for pattern in patterns)

    def build(self, dtype: str, seed: int) -> Call:
        draw = Draw(self.id, 0 if self.golden else seed, dtype, self.options)
        call = self.family(draw, self.sizes)
        call = call.with_(**{name: x(draw, self.sizes) if callable(x) else x for name, x in self.options.items()})
        return self.adapt(call) if self.adapt else call

    def resized(self, **sizes: Any) -> "Case":
        return replace(self, sizes=self.sizes._replace(**sizes), golden=False)


@dataclass(frozen=True)
class CaseMaker:
    """Writes an op's cases one to a line: a keyword is a field of Case, one of the op's sizes, or else an option."""

    op: str
    family: Family
    sizes: Sizes
    kind: str = "ordinary"

    def hunting(self, kind: str) -> "CaseMaker":
        return replace(self, kind=kind)

    def __call__(self, name: str, family: Family | None = None, /, **keywords: Any) -> Case:
        def take(names: Iterable[str]) -> dict[str, Any]:
            return {name: keywords.pop(name) for name in names if name in keywords}

        sizes = self.sizes._replace(**take(self.sizes._fields))
        traits = take(("procedure", "dtypes", "tier", "golden", "repeats"))
        return Case(self.op, name, self.kind, family or self.family, sizes, keywords, **traits)
