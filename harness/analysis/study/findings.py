"""What a study finds, as data and as tables."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from goldref.analysis.study.inputs import Regime, Workload
from goldref.analysis.study.runners import Setting
from goldref.judge.budget import Budget, Target
from goldref.judge.comparison import Comparison
from goldref.reference.formats import FLOAT32, Array
from goldref.terminal import table

#: In place of a precision's name, for a kernel that has no such keyword.
AS_IS = "as is"

_NO_LIMIT = Budget(math.inf, np.array(math.inf), math.inf)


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
        residual: The largest magnitude in (I + S) A - I. None for a real kernel, which does not show its A.
        chain: The state's error after each segment of the long horizon, if this row was run over it.
        failure: Why the kernel gave no answer, if it gave none.
    """

    regime: Regime
    setting: Setting
    errors: dict[str, Error] = field(default_factory=dict)
    max_s: float = 0.0
    max_state: float = 0.0
    residual: float | None = None
    chain: list[Error] = field(default_factory=list)
    failure: str = ""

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
        return within and row.worst.cosine_distance <= 1 - self.min_cosine

    def __str__(self) -> str:
        limits = {"cosine >=": self.min_cosine, "NMSE <=": self.max_nmse, "residual <=": self.max_residual}
        return ", ".join(f"{name} {limit}" for name, limit in limits.items() if limit is not None)


@dataclass(frozen=True, repr=False)
class Study:
    """What `goldref.study` returns. Printed, it gives every row, then the cheapest precision for each regime."""

    subject: str
    workload: Workload
    seeds: range
    target: Goal
    #: Within one regime, inverse and chunk size, the cheapest precision comes first.
    rows: tuple[Row, ...]

    def select(self, **wanted: Any) -> list[Row]:
        """The rows with these values of qk_norm, decay, correlation, inverse, chunk_size or precision."""
        if unknown := wanted.keys() - {*Regime._fields, *Setting._fields}:
            raise TypeError(f"no axis {', '.join(unknown)}; use {', '.join(Regime._fields + Setting._fields)}")
        return [row for row in self.rows if wanted.items() <= _axes(row).items()]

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
        """Those that were swept along one axis, in order."""
        return list(dict.fromkeys(_axes(row)[axis] for row in self.rows))

    @property
    def verdicts(self) -> dict[tuple[Regime, str | None], dict[int | None, str | None]]:
        """The cheapest precision, by regime and inverse, then by chunk size."""
        return {
            (regime, inverse): {
                size: self.cheapest(**regime._asdict(), inverse=inverse, chunk_size=size)
                for size in self.values("chunk_size")
            }
            for regime, inverse in dict.fromkeys((row.regime, row.setting.inverse) for row in self.rows)
        }

    def as_dict(self) -> dict[str, Any]:
        """The fields of the JSON."""
        cheapest = [
            {**regime._asdict(), "inverse": inverse, "chunk_size": size, "precision": precision}
            for (regime, inverse), by_size in self.verdicts.items()
            for size, precision in by_size.items()
        ]
        head = {"subject": self.subject, **self.workload._asdict(), "seeds": list(self.seeds)}
        rows = [_fields(row) | {"meets_target": self.target.is_met_by(row)} for row in self.rows]
        return head | {"target": self.target._asdict(), "rows": rows, "cheapest": cheapest}

    def __repr__(self) -> str:
        return f"<Study of {self.subject}: {len(self.rows)} rows>"

    def __str__(self) -> str:
        tokens, heads, head_dim, dtype = self.workload
        sizes = f"{dtype}, T = {tokens}, H = {heads}, K = V = {head_dim}, worst of {len(self.seeds)} seed(s)"
        parts = [f"delta_rule on {self.subject}: {sizes}", self._measurements()]
        if chained := [row for row in self.rows if row.chain]:
            parts += [f"The state over {max(len(row.chain) for row in chained) * tokens:,} tokens:", _chains(chained)]
        parts += dict.fromkeys(f"no answer: {row.failure}" for row in self.rows if row.failure)
        return "\n\n".join([*parts, self.summary()])

    def _measurements(self) -> str:
        def cells(row: Row) -> list[str]:
            errors = (row.errors.get("out"), row.errors.get("final_state"), row.gradients)
            figures = [cell for error in errors for cell in _error_cells(error)]
            peaks = [f"{row.max_s:.2f}", _short(row.residual), f"{row.max_state:.3g}"]
            return [*_labels(*row.regime, *row.setting), *figures, *peaks, "yes" * self.target.is_met_by(row) or "no"]

        measures = [heading for name in ("out", "state", "grad") for heading in (f"{name} NMSE", "cosine")]
        return table((*_AXES, *measures, "max|S|", "residual", "max state", "meets"), map(cells, self.rows), labels=6)

    def summary(self) -> str:
        """The last table alone."""
        sizes = [f"chunk {size or AS_IS}" for size in self.values("chunk_size")]
        rows = [
            [*_labels(*regime, inverse), *(precision or "none" for precision in by_size.values())]
            for (regime, inverse), by_size in self.verdicts.items()
        ]
        return f"The cheapest precision with {self.target}:\n\n{table((*_AXES[:4], *sizes), rows, labels=4)}"


_AXES = ("qk-norm", "decay", "correlation", "inverse", "chunk", "precision")


def _axes(row: Row) -> dict[str, Any]:
    return row.regime._asdict() | row.setting._asdict()


def _fields(row: Row) -> dict[str, Any]:
    def figures(error: Error) -> dict[str, float]:
        return {"nmse": error.nmse, "cosine": error.cosine}

    errors = {"errors": {name: figures(x) for name, x in row.errors.items()}, "chain": list(map(figures, row.chain))}
    plain = {name: getattr(row, name) for name in ("drift", "max_s", "max_state", "residual", "failure")}
    return _axes(row) | errors | plain


def _chains(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        ends = [*_error_cells(row.chain[0]), *_error_cells(row.chain[-1])]
        return [*_labels(*row.regime, *row.setting), *ends, "-" if row.drift is None else f"{row.drift:.2g}x"]

    return table((*_AXES, "first NMSE", "cosine", "last NMSE", "cosine", "drift"), map(cells, rows), labels=6)


def _labels(qk_norm: bool, *others: object) -> list[str]:
    return ["on" if qk_norm else "off", *(AS_IS if x is None else str(x) for x in others)]


def _error_cells(error: Error | None) -> list[str]:
    return ["-", "-"] if error is None else [_short(error.nmse), f"{error.cosine:.7f}"]


def _short(value: float | None) -> str:
    return "-" if value is None else f"{value:.1e}"
