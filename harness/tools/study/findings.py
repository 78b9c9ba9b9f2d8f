"""What a study finds, as data and as tables."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from goldref.conformance.delta_rule.regimes import Regime, Workload
from goldref.conformance.delta_rule.settings import Setting
from goldref.judge.budget import Budget, Target
from goldref.judge.comparison import Comparison
from goldref.reference.formats import FLOAT32, Array
from goldref.terminal import table

#: In place of a precision's name, for a kernel that has no such keyword.
AS_IS = "as is"

_NO_LIMIT = Budget(math.inf, np.array(math.inf), math.inf)
_HEADINGS = {"qk_norm": "qk-norm", "chunk_size": "chunk"}
_TIE_CAUSES = "Either the kernel ignores the difference, or these inputs do not show it."

#: A line of a table, as (heading, text).
Cells = list[tuple[str, str]]


class Error(NamedTuple):
    """How far an output is from the exact one. An output that is not finite has an infinite NMSE and a cosine of 0."""

    nmse: float
    #: 1 - cosine.
    cosine_distance: float

    @property
    def cosine(self) -> float:
        return 1 - self.cosine_distance

    @classmethod
    def between(cls, output: Array, exact: Array) -> "Error":
        if not (np.isfinite(output).all() and np.isfinite(exact).all()):
            return cls(math.inf, 1.0)
        target = Target("", exact, FLOAT32)
        comparison = Comparison(target, output, target.errors(output), _NO_LIMIT)
        return cls(comparison.nmse, comparison.cosine_distance)

    @classmethod
    def worst(cls, *errors: "Error") -> "Error":
        return cls(*map(max, zip(*errors, strict=True)))


@dataclass
class Row:
    """One setting in one regime. Each figure is the worst over the seeds.

    Attributes:
        errors: By output: "out", "final_state", and the gradients "d_q" to "d_initial_state".
        max_s: The largest magnitude in S, the strictly lower triangle of a chunk's system (I + S) A = I.
        max_state: The largest magnitude in the exact final state.
        residual: The largest magnitude in (I + S) A - I. None for a real kernel, which does not return its A.
        chain: The state's error after each segment of the long horizon, if this row was run over it.
        failure: Why the kernel gave no answer, if it gave none.
        digest: A hash of its outputs, over all seeds.
        same_bits: By axis, the values that gave the same outputs, if that leaves this setting unmeasured.
    """

    regime: Regime
    setting: Setting
    errors: dict[str, Error] = field(default_factory=dict)
    max_s: float = 0.0
    max_state: float = 0.0
    residual: float | None = None
    chain: list[Error] = field(default_factory=list)
    failure: str = ""
    digest: int = 0
    same_bits: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def axes(self) -> dict[str, Any]:
        return self.regime._asdict() | self.setting._asdict()

    @property
    def gradients(self) -> Error | None:
        """The worst of them."""
        errors = [error for name, error in self.errors.items() if name.startswith("d_")]
        return Error.worst(*errors) if errors else None

    @property
    def worst(self) -> Error:
        """Over the outputs, the gradients and the long horizon."""
        return Error(math.inf, 1.0) if self.failure else Error.worst(*self.errors.values(), *self.chain)

    @property
    def drift(self) -> float | None:
        """The state's NMSE at the end of the long horizon, over that after its first segment."""
        return self.chain[-1].nmse / self.chain[0].nmse if self.chain and self.chain[0].nmse else None


class Goal(NamedTuple):
    min_cosine: float
    max_nmse: float | None
    max_residual: float | None

    def is_met_by(self, row: Row) -> bool:
        limits = ((row.worst.nmse, self.max_nmse), (row.residual, self.max_residual))
        within = all(limit is None or (value is not None and value <= limit) for value, limit in limits)
        return within and not row.same_bits and row.worst.cosine_distance <= 1 - self.min_cosine

    def __str__(self) -> str:
        limits = {"cosine >=": self.min_cosine, "NMSE <=": self.max_nmse, "residual <=": self.max_residual}
        return ", ".join(f"{name} {limit}" for name, limit in limits.items() if limit is not None)


@dataclass(frozen=True)
class Study:
    """What `goldref.study` returns. Printed, it gives every row, then the cheapest precision for each regime."""

    subject: str
    workload: Workload
    seeds: range
    target: Goal
    #: Among rows that differ in nothing else, the cheapest precision comes first.
    rows: tuple[Row, ...] = field(repr=False)

    def select(self, **wanted: Any) -> list[Row]:
        """The rows with these values of qk_norm, decay, correlation, inverse, chunk_size, precision or storage."""
        if unknown := wanted.keys() - self.rows[0].axes:
            raise TypeError(f"no axis {', '.join(unknown)}; use {', '.join(self.rows[0].axes)}")
        return [row for row in self.rows if wanted.items() <= row.axes.items()]

    def cheapest(self, **wanted: Any) -> str | None:
        """The first precision that meets the target in all the rows that `select` gives, or None if none does."""
        rows = self.select(**wanted)
        if not rows:
            raise LookupError(f"the study has no row with {wanted}")
        for precision in dict.fromkeys(row.setting.precision for row in rows):
            if all(self.target.is_met_by(row) for row in rows if row.setting.precision == precision):
                return precision or AS_IS
        return None

    def values(self, axis: str) -> list[Any]:
        """The values that were swept along one axis, in order."""
        return list(dict.fromkeys(row.axes[axis] for row in self.rows))

    def groups(self, *ignored: str) -> list[dict[str, Any]]:
        """The arguments of `select` for each set of rows that differ only in these axes."""
        keys = (tuple((axis, x) for axis, x in row.axes.items() if axis not in ignored) for row in self.rows)
        return [dict(key) for key in dict.fromkeys(keys)]

    @property
    def verdicts(self) -> dict[tuple[Regime, str | None], dict[int | None, str | None]]:
        """The cheapest precision, by regime and inverse, then by chunk size."""
        sizes, keys = self.values("chunk_size"), dict.fromkeys((x.regime, x.setting.inverse) for x in self.rows)
        return {(x, y): {n: self.cheapest(**x._asdict(), inverse=y, chunk_size=n) for n in sizes} for x, y in keys}

    def as_dict(self) -> dict[str, Any]:
        """The fields of the JSON."""
        head = {"subject": self.subject, **self.workload._asdict(), "seeds": list(self.seeds)}
        rows = [_fields(row) | {"meets_target": self.target.is_met_by(row)} for row in self.rows]
        cheapest = [group | {"precision": self.cheapest(**group)} for group in self.groups("precision")]
        return head | {"target": self.target._asdict(), "rows": rows, "cheapest": cheapest}

    def __str__(self) -> str:
        tokens, heads, head_dim, dtype = self.workload
        sizes = f"{dtype}, T = {tokens}, H = {heads}, K = V = {head_dim}, worst of {len(self.seeds)} seed(s)"
        parts = [f"delta_rule on {self.subject}: {sizes}", _table([(x.axes, self._cells(x)) for x in self.rows])]
        if chained := [row for row in self.rows if row.chain]:
            parts.append(f"The state over {max(len(row.chain) for row in chained) * tokens:,} tokens:")
            parts.append(_table([(row.axes, _chain_cells(row)) for row in chained]))
        parts += dict.fromkeys(f"no answer: {row.failure}" for row in self.rows if row.failure)
        ties = (f"{axis} {' = '.join(map(str, same))}" for row in self.rows for axis, same in row.same_bits.items())
        parts += dict.fromkeys(f"not measured: {tie}, bit for bit. {_TIE_CAUSES}" for tie in ties)
        return "\n\n".join([*parts, self.summary()])

    def _cells(self, row: Row) -> Cells:
        cells = _error_cells(out=row.errors.get("out"), state=row.errors.get("final_state"), grad=row.gradients)
        cells += [("max|S|", f"{row.max_s:.2f}"), ("residual", _text(row.residual, "{:.1e}"))]
        meets = "yes" if self.target.is_met_by(row) else _unless_tied([row], "no")
        return [*cells, ("max state", f"{row.max_state:.3g}"), ("meets", meets)]

    def summary(self) -> str:
        """The last table alone."""

        def cell(**wanted: Any) -> tuple[str, str]:
            verdict = self.cheapest(**wanted) or _unless_tied(self.select(**wanted), "none")
            return f"chunk {_label(wanted['chunk_size'])}", verdict

        sizes, groups = self.values("chunk_size"), self.groups("chunk_size", "precision")
        lines = [(group, [cell(**group, chunk_size=size) for size in sizes]) for group in groups]
        return f"The cheapest precision with {self.target}:\n\n{_table(lines)}"


def _unless_tied(rows: list[Row], otherwise: str) -> str:
    return "not measured" if any(row.same_bits for row in rows) else otherwise


def _fields(row: Row) -> dict[str, Any]:
    def figures(error: Error) -> dict[str, float]:
        return {"nmse": error.nmse, "cosine": error.cosine}

    errors = {"errors": {name: figures(x) for name, x in row.errors.items()}, "chain": list(map(figures, row.chain))}
    plain = {name: getattr(row, name) for name in ("drift", "max_s", "max_state", "residual", "failure", "same_bits")}
    return row.axes | errors | plain


def _table(lines: list[tuple[dict[str, Any], Cells]]) -> str:
    """Each line is the values of its axes, then its figures. Storage has a column only if it was swept."""
    shown = [axis for axis, value in lines[0][0].items() if axis != "storage" or value]
    headings = [*(_HEADINGS.get(axis, axis) for axis in shown), *(heading for heading, _ in lines[0][1])]
    rows = ([*(_label(axes[axis]) for axis in shown), *(text for _, text in cells)] for axes, cells in lines)
    return table(headings, rows, labels=len(shown))


def _label(value: object) -> str:
    return AS_IS if value is None else ("off", "on")[value] if isinstance(value, bool) else str(value)


def _chain_cells(row: Row) -> Cells:
    return [*_error_cells(first=row.chain[0], last=row.chain[-1]), ("drift", _text(row.drift, "{:.2g}x"))]


def _error_cells(**errors: Error | None) -> Cells:
    columns = {"{} NMSE": "{0.nmse:.1e}", "cosine": "{0.cosine:.7f}"}
    return [(heading.format(name), _text(x, form)) for name, x in errors.items() for heading, form in columns.items()]


def _text(value: object, form: str) -> str:
    return "-" if value is None else form.format(value)
