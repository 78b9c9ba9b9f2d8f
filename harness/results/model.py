"""What a run found, and whether that is a success.

The JSON format is these classes, field for field, so a new field needs a default.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from goldref.diagnosis.finding import Curve, Diagnosis
from goldref.judge.verdict import ADVISORY, KNOWN, Result, Verdict
from goldref.kernels.backend import Device
from goldref.results.modules import ModuleResult

#: The backend of kernels that belong to none.
LOCAL = "local"
PASSED, FAILED, PARTIAL, NOTHING_PASSED = "passed", "failed", "partial", "nothing passed"
#: The outcomes that show that something was compared, and fail no run.
_ACCEPTED = (Verdict.PASS, KNOWN, ADVISORY)


@dataclass(frozen=True)
class KernelResults:
    """One kernel of one op in one dtype.

    Attributes:
        caveats: What a reader must know first.
        left_out: How many more cases it would have had, were it not for their cost.
        modules: For an audit, where the kernel is a model and each result is a module's.
    """

    kernel: str
    op: str
    dtype: str
    framework: str
    declarations: str
    results: tuple[Result, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    curves: tuple[Curve, ...] = ()
    caveats: tuple[str, ...] = ()
    left_out: int = 0
    modules: tuple[ModuleResult, ...] = ()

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
    def failures(self) -> list[Result]:
        return [entry for entry in self.results if entry.outcome == Verdict.FAIL]

    @property
    def worst_ratio(self) -> float | None:
        return max((x.ratio for x in self.results if x.ratio is not None and not x.advisory), default=None)

    @property
    def untested(self) -> str:
        """Why its passes, if it has any, show nothing; or "" if they do."""
        for backward in sorted({x.backward for x in self.results}) or [False]:
            results = [x for x in self.results if x.backward == backward]
            ordinary = [x for x in results if x.kind == "ordinary" and not x.lacks]
            if not any(x.outcome in _ACCEPTED for x in ordinary or results):
                return f"no {'ordinary ' * bool(ordinary)}{'gradient ' * backward}case passed"
        return ""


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
    sheets: tuple[KernelResults, ...]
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

    @property
    def is_whole(self) -> bool:
        return len(self.shards) == self.shard_count

    @property
    def untested(self) -> list[str]:
        """What has no pass to show. One kernel's passes do not make up for another's having none."""
        # A shard, or a selection that was made for a backend's other kernels, may have nothing that one kernel takes.
        due = (x for x in self.sheets if self.backend == LOCAL or any(y.kind == "ordinary" for y in x.results))
        found = [f"{x.title}: {x.untested}" for x in due if x.untested and not x.failures] * self.is_whole
        is_judged = any(self.counts[outcome] for outcome in (*_ACCEPTED, Verdict.FAIL))
        return found or [f"{self.title}: no case passed"] * (not is_judged)


@dataclass(frozen=True)
class Change:
    """One difference from a baseline.

    Attributes:
        kind: "new failure", "grew", "lost" (it was judged, and now is not), "fixed" or "not compared".
    """

    kind: str
    where: str
    text: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.where}: {self.text}"


@dataclass(frozen=True)
class Document:
    """All that one report file holds.

    Attributes:
        gaps: Why merged shards do not add up to whole runs.
        remarks: What else merging noticed.
        changes: None if it was compared with no baseline.
        gated: Whether it is a success as long as nothing is worse than in that baseline.
    """

    runs: tuple[Run, ...]
    gaps: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    changes: tuple[Change, ...] | None = None
    gated: bool = False

    @property
    def counts(self) -> Counter[str]:
        return sum((run.counts for run in self.runs), Counter())

    @property
    def warnings(self) -> list[str]:
        """Why it is partial, if it is."""
        return [*(f"{run.title}: stopped before it had finished" for run in self.runs if run.partial), *self.gaps]

    @property
    def untested(self) -> list[str]:
        return [text for run in self.runs for text in run.untested] if self.runs else ["it holds no run"]

    @property
    def status(self) -> str:
        """One of "failed", "partial", "nothing passed" and "passed"; the first that applies."""
        if self.counts[Verdict.FAIL] or any(run.errors for run in self.runs):
            return FAILED
        return PARTIAL if self.warnings else NOTHING_PASSED if self.untested else PASSED

    @property
    def passed(self) -> bool:
        """The one definition of success."""
        if self.gated:
            is_worse = any(change.kind in ("new failure", "lost") for change in self.changes or ())
            return not (is_worse or self.warnings or self.untested or any(run.errors for run in self.runs))
        # Every case may fall to the other shards.
        is_idle = bool(self.runs) and not any(run.sheets or run.is_whole for run in self.runs)
        return self.status == PASSED or (self.status == NOTHING_PASSED and is_idle)

    def sheets(self) -> Iterator[tuple[Run, KernelResults]]:
        return ((run, sheet) for run in self.runs for sheet in run.sheets)
