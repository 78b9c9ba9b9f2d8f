"""What a kernel may round, and where: the default precision, and declarations that depart from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from goldref.reference.formats import FLOAT32, FLOAT_FORMATS, FORMATS, Format

#: A name in FORMATS, "input" for the dtype of the inputs, a count of significand bits, or a Format.
FormatSpec = str | int | Format
#: An output of integers or booleans is exact.
_INTEGERS = Format(53)


class Role(Enum):
    """What decides a site's format under the default precision."""

    INPUT = auto()  # An activation as it arrives: exact, unless a narrower format is declared.
    ACTIVATION = auto()  # May be stored in the input dtype.
    SCALAR = auto()  # May keep only the input dtype's significand, but has float32's range.
    INTERMEDIATE = auto()  # Of a traced function: in the dtype that eager execution gives it, or float32 if fused.
    WORKING = auto()  # float32.
    OUTPUT = auto()  # The input dtype.


@dataclass(frozen=True)
class Site:
    """A place in a formula where a kernel holds a value in a finite format."""

    name: str
    role: Role
    #: For a traced function: "file.py:12: text", and the value's own dtype, which replaces the role's.
    source: str = ""
    dtype: str | None = None

    def default_format(self, dtype: str) -> Format:
        if self.dtype is not None:
            return FLOAT_FORMATS[self.dtype]
        if self.role is Role.SCALAR:
            return Format(FORMATS[dtype].bits)
        return FLOAT32 if self.role is Role.WORKING else FLOAT_FORMATS.get(dtype, _INTEGERS)


OUTPUT = Site("output", Role.OUTPUT)


@dataclass(frozen=True)
class Precision:
    """How a kernel's rounding departs from the default.

    By default, float32 inputs keep everything in float32. With half inputs, the operands of matrix products and stored
    activations may be rounded to that type, while sums, scores, norms, gates and carried state are float32.
    The products of half types may run on tensor cores, which cut each product towards zero as they add it.

    A declared format changes the significand only. It never excuses an overflow; only a ceiling does. Nor an
    underflow; only a floor does.

    Attributes:
        operands: The format of both operands of every matrix product.
        activations: The format of every stored activation.
        accumulator: The format of running sums.
        accumulator_rounding: "nearest" or "truncate". A float32 accumulator that may truncate may also round to
            nearest, or cut each product as tensor cores do.
        accumulator_block: How many products are added exactly between two roundings of the accumulator.
        summation: "any" order, or "blocked" to be held to the smaller error of two-level sums.
        flush_subnormals: Whether float32 and bfloat16 subnormals become zero.
        sites: Formats by site name, such as {"scores": "input"}. They win over `activations`.
        ceilings: By site name, the largest magnitude that the kernel claims to handle.
        floors: By site name, the least that the largest magnitude in each row must be, unless the row is zero.
        partial_sums: The format in which the slices of a split-K product are stored and added.
        fused: Whether a traced function's intermediates are float32, but for the operands of its matrix products.
        fp8_promotion: That FP8 products are added by Ada's or Hopper's tensor cores, whose sums keep 13 bits, and after
            how many products such a sum moves to float32, or "never". It also ends where its scales do.
    """

    operands: FormatSpec | None = None
    activations: FormatSpec | None = None
    accumulator: FormatSpec = "float32"
    accumulator_rounding: str = "nearest"
    accumulator_block: int = 1
    summation: str = "any"
    flush_subnormals: bool = False
    sites: Mapping[str, FormatSpec] = field(default_factory=dict)
    ceilings: Mapping[str, float] = field(default_factory=dict)
    floors: Mapping[str, float] = field(default_factory=dict)
    partial_sums: FormatSpec | None = None
    fused: bool = False
    fp8_promotion: int | str | None = None

    def __post_init__(self) -> None:
        for spec in (self.operands, self.activations, self.accumulator, self.partial_sums, *self.sites.values()):
            if spec is not None:
                _parse_format(spec, "float32")
        for name, choices in (("accumulator_rounding", ("nearest", "truncate")), ("summation", ("any", "blocked"))):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}; choose from {', '.join(choices)}")
        if self.accumulator_block < 1:
            raise ValueError(f"accumulator_block is {self.accumulator_block}; it counts products, so use 1 or more")
        if self.fp8_promotion not in (None, "never") and not (
            type(self.fp8_promotion) is int and self.fp8_promotion > 0
        ):
            raise ValueError(f"fp8_promotion is {self.fp8_promotion!r}; give a count of products, or 'never'")

    @classmethod
    def of(cls, declared: "PrecisionSpec") -> "Precision":
        """One Precision from a preset's name, a Precision, a dict of its fields, or several, of which the later win.

        A text such as "accumulator=float16" or "sites.scores=bfloat16" sets one field, as a flag must.
        """
        if declared is None:
            return cls()
        if isinstance(declared, Precision):
            return declared
        if isinstance(declared, Mapping):
            return cls(**declared)
        if isinstance(declared, str):
            if "=" in declared:
                return cls._of_setting(*map(str.strip, declared.split("=", 1)))
            if declared not in PRESETS:
                raise ValueError(f"unknown precision {declared!r}; use a Precision or one of {', '.join(PRESETS)}")
            return PRESETS[declared]
        merged = cls()
        for part in map(cls.of, declared):
            tables = {name: {**vars(merged)[name], **vars(part)[name]} for name in ("sites", "ceilings", "floors")}
            merged = replace(merged, **part._declared() | tables)  # type: ignore[arg-type]
        return merged

    @classmethod
    def _of_setting(cls, name: str, text: str) -> "Precision":
        table, _, key = name.partition(".")
        defaults = vars(cls())
        if table not in defaults or isinstance(defaults[table], dict) != bool(key):
            names = (f"{x}.SITE" if isinstance(default, dict) else x for x, default in defaults.items())
            raise ValueError(f"unknown setting {name!r}; use one of {', '.join(names)}")
        value: Any = float(text) if table in ("ceilings", "floors") else int(text) if text.isdecimal() else text
        if isinstance(defaults[table], bool):
            if text not in ("True", "False"):
                raise ValueError(f"{name} is {text!r}; give True or False")
            value = text == "True"
        return cls.of({table: {key: value} if key else value})

    def words(self) -> list[str]:
        """Texts from which `of` makes it again: a preset's name, or else its settings."""
        if str(self) in PRESETS:
            return [str(self)]
        tables = {name: x if isinstance(x, Mapping) else {"": x} for name, x in self._declared().items()}
        return [f"{name}{key and '.'}{key}={x}" for name, table in tables.items() for key, x in table.items()]

    def _declared(self) -> dict[str, object]:
        default = vars(Precision())
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != default[f.name]}

    def __repr__(self) -> str:
        return f"Precision({', '.join(f'{name}={value!r}' for name, value in self._declared().items())})"

    def __str__(self) -> str:
        return next((name for name, preset in PRESETS.items() if preset == self), repr(self))

    def site_format(self, site: Site, dtype: str) -> Format:
        spec = self.sites.get(site.name)
        if spec is None and site.role in (Role.INPUT, Role.ACTIVATION):
            spec = self.activations
        if spec is None and site.role is Role.INTERMEDIATE:
            spec = FLOAT32 if self.fused else self.activations if site.dtype == dtype else None
        return self._within(site.default_format(dtype), spec, dtype)

    def operand_format(self, dtype: str) -> Format | None:
        return None if self.operands is None else self._within(FLOAT32, self.operands, dtype)

    def accumulator_format(self, dtype: str) -> Format:
        truncates = self.accumulator_rounding == "truncate"
        return _changed(self._within(FLOAT32, self.accumulator, dtype), truncates=truncates, flushes=False)

    def partial_sum_format(self, dtype: str) -> Format:
        return self._within(FORMATS[dtype], self.partial_sums or "float32", dtype)

    def _within(self, default: Format, spec: FormatSpec | None, dtype: str) -> Format:
        """The declared significand, with no less range than the default has."""
        if spec is None and not self.flush_subnormals:
            return default
        chosen = default if spec is None else _parse_format(spec, dtype)
        min_exponent = min(chosen.min_exponent, default.min_exponent)
        flushes = chosen.flushes or (self.flush_subnormals and min_exponent == FLOAT32.min_exponent)
        return _changed(chosen, min_exponent=min_exponent, flushes=flushes)


#: Every draw asks again for the same few formats.
_changed = lru_cache(maxsize=256)(replace)

PrecisionSpec = Precision | str | Mapping[str, Any] | Iterable["PrecisionSpec"] | None


def _parse_format(spec: FormatSpec, dtype: str) -> Format:
    if isinstance(spec, Format):
        return spec
    if isinstance(spec, int) and 2 <= spec <= FLOAT32.bits:
        return Format(spec)
    if spec == "input" or spec in FORMATS:
        return FORMATS[dtype if spec == "input" else spec]
    raise ValueError(f"unknown format {spec!r}; use 2 to 24 significand bits, or one of input, {', '.join(FORMATS)}")


PRESETS = {
    "default": Precision(),
    "tf32": Precision(operands="tf32"),
    "bf16x1": Precision(operands="bfloat16"),
    "bf16x3": Precision(operands="bfloat16-pair"),
    "bf16x6": Precision(operands="bfloat16-triple"),
    "f16-planes": Precision(activations="float16"),
    "q8-activations": Precision(activations="q8"),
    "weight-only": Precision(sites={"quantised": "input"}),
    "tensor-core": Precision(accumulator_rounding="truncate", accumulator_block=4),
    "tf32x3": Precision(operands="tf32-pair", accumulator_rounding="truncate", accumulator_block=4),
    "reduced-split-k": Precision(partial_sums="input"),
    "blocked-sums": Precision(summation="blocked"),
    "flush-subnormals": Precision(flush_subnormals=True),
    "half-scores": Precision(sites={"scores": "input"}),
    "fused": Precision(fused=True),
    "fp8-promoted": Precision(fp8_promotion=128),
    "fp8-fast-accum": Precision(fp8_promotion="never"),
}
