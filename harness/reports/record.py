"""What a report holds. The JSON format is these classes, field for field, so a new field needs a default."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from goldref.diagnosis.finding import Diagnosis
from goldref.judge.verdict import Result, Verdict
from goldref.kernels.backend import Device

#: The outcome of a failure that a known-failures file accounts for.
KNOWN = "known"
OUTCOMES: tuple[str, ...] = (Verdict.PASS, Verdict.FAIL, KNOWN, Verdict.INCONCLUSIVE, Verdict.UNSUPPORTED)


@dataclass(frozen=True)
class Entry(Result):
    """A Result in a report. `known` is the reason that a known-failures file gives for it."""

    known: str | None = None

    @property
    def outcome(self) -> str:
        return KNOWN if self.known else self.verdict


@dataclass(frozen=True)
class HeatMap:
    """Where one failing output is wrong. Its last axis runs across, and all the others run down.

    Attributes:
        cell: How many rows and columns of the output one cell stands for.
        levels: A digit for each cell's worst element: 0 is within its share of the row's budget, d is up to 4**d times
            that share, 8 is anything beyond, and 9 is finite where it should not be, or the reverse.
    """

    case_id: str
    output: str
    shape: tuple[int, ...]
    cell: tuple[int, int]
    levels: tuple[str, ...]


@dataclass(frozen=True)
class Finding(Diagnosis):
    """A Diagnosis in a report, with a script and a picture of one of its failures, where a single call shows one."""

    reproducer: str | None = None
    heat_map: HeatMap | None = None


@dataclass(frozen=True)
class Point:
    scale: float
    verdict: Verdict
    ratio: float | None = None


@dataclass(frozen=True)
class Curve:
    """Error over budget as one of the op's dials is turned."""

    dial: str
    meaning: str
    points: tuple[Point, ...]


@dataclass(frozen=True)
class Sheet:
    """One kernel of one op in one dtype."""

    kernel: str
    op: str
    dtype: str
    framework: str
    declarations: str
    results: tuple[Entry, ...] = ()
    diagnoses: tuple[Finding, ...] = ()
    curves: tuple[Curve, ...] = ()

    @property
    def key(self) -> tuple[str, str, str]:
        return (self.kernel, self.op, self.dtype)

    @property
    def title(self) -> str:
        return " ".join(self.key)

    @property
    def counts(self) -> Counter[str]:
        return Counter(entry.outcome for entry in self.results)

    @property
    def failures(self) -> list[Entry]:
        return [entry for entry in self.results if entry.outcome == Verdict.FAIL]

    @property
    def worst_ratio(self) -> float | None:
        return max((entry.ratio for entry in self.results if entry.ratio is not None), default=None)


@dataclass(frozen=True)
class Run:
    """One command's results, or those of several shards of it.

    Attributes:
        backend: "local" for kernels that belong to none.
        host: The versions of goldref and Python, and the platform.
        partial: Whether it stopped before it had finished.
        shards: Which of the `shard_count` it holds, counting from 1.
        plan: A digest of the tests that were selected before sharding, and so equal in all shards of one run.
        errors: By name, what went wrong besides kernels, such as a stale golden.
    """

    backend: str
    device: Device
    tier: str
    seed: int
    sheets: tuple[Sheet, ...]
    started: str = ""
    host: Mapping[str, str] = field(default_factory=dict)
    partial: bool = False
    shards: tuple[int, ...] = (1,)
    shard_count: int = 1
    plan: str = ""
    errors: Mapping[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.backend} (emulated)" if self.device.emulated else self.backend

    @property
    def title(self) -> str:
        shards = f", shard {'+'.join(map(str, self.shards))} of {self.shard_count}" if self.shard_count > 1 else ""
        return f"{self.label}, {self.tier} tier, seed {self.seed}{shards}"

    @property
    def counts(self) -> Counter[str]:
        return sum((sheet.counts for sheet in self.sheets), Counter())


@dataclass(frozen=True)
class Change:
    """One difference from a baseline.

    Attributes:
        kind: "new failure", "grew", "lost" (it passed, and now has no pass or failure), "fixed" or "not compared".
    """

    kind: str
    where: str
    text: str


@dataclass(frozen=True)
class Document:
    """All that one report file holds.

    Attributes:
        gaps: Why merged shards do not add up to whole runs.
        remarks: What else merging noticed.
        changes: None if it was compared with no baseline.
    """

    runs: tuple[Run, ...]
    gaps: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    changes: tuple[Change, ...] | None = None

    @property
    def counts(self) -> Counter[str]:
        return sum((run.counts for run in self.runs), Counter())

    @property
    def warnings(self) -> list[str]:
        """Why it is partial, if it is."""
        return [*(f"{run.title}: stopped before it had finished" for run in self.runs if run.partial), *self.gaps]

    @property
    def status(self) -> str:
        """One of "failed", "partial", "nothing passed" and "passed"; the first that applies."""
        if self.counts[Verdict.FAIL] or any(run.errors for run in self.runs):
            return "failed"
        if self.warnings:
            return "partial"
        # One backend's passes do not make up for another's having none.
        passing = {run.label for run in self.runs if run.counts[Verdict.PASS]}
        return "passed" if passing and all(run.label in passing for run in self.runs) else "nothing passed"

    def sheets(self) -> Iterator[tuple[Run, Sheet]]:
        return ((run, sheet) for run in self.runs for sheet in run.sheets)
