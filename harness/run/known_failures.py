"""Files of genuine faults in kernels, which a run reports without going red."""

import tomllib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from goldref.diagnosis.finding import KINDS
from goldref.errors import UsageError, require_choice
from goldref.files import parsed
from goldref.judge.calling import require_convention
from goldref.judge.verdict import CHECKS, Result, Verdict
from goldref.ops.call import Call
from goldref.ops.condition import Condition
from goldref.ops.op import Op
from goldref.ops.registry import OPS, load_op, require_op
from goldref.reference.formats import DTYPES
from goldref.reference.precision import Precision
from goldref.results.model import KernelResults

FORMAT_VERSION = 1
SHIPPED = Path(str(files("goldref.conformance") / "known_failures.toml"))


@dataclass(frozen=True)
class KnownFailure:
    """One fault. It excuses only the failures that fit all that it says.

    Attributes:
        op: Its name. For a user's own that not every run defines, anything and a colon before it: "ops.py:name".
        cases: Glob patterns for case names.
        versions: Of the `library`, such as ">=2.13,<2.14". Without a library, the entry always applies.
        checks, diagnoses: The checks that the fault fails, and the kinds of diagnosis that it gets; None for any.
        precision: The declaration under which its failures go, for a kernel that rounds more than it says.
        conventions: Likewise, for a kernel whose fault is what another library does on purpose.
        when: Conditions on sizes and options, of which some call of the case must meet one. Unlike a list of names,
            they hold whichever combinations are generated.
    """

    kernel: str
    op: str
    cases: list[str]
    reason: str
    dtypes: list[str] = field(default_factory=lambda: list(DTYPES))
    library: str = ""
    versions: str = ""
    checks: list[str] | None = None
    diagnoses: list[str] | None = None
    precision: str | dict[str, Any] | None = None
    conventions: dict[str, str] | None = None
    when: list[dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        if ":" not in self.op:
            require_op(self.op)
        named = {"dtype": self.dtypes, "check": self.checks, "diagnosis": self.diagnoses}
        for (what, names), choices in zip(named.items(), (DTYPES, CHECKS, KINDS), strict=True):
            for name in names or ():
                require_choice(what, name, choices)
        if self.versions and not self.library:
            raise UsageError("give `library`, to say whose `versions` these are")
        try:
            SpecifierSet(self.versions)
            Precision.of(self.precision)
        except InvalidSpecifier as error:
            raise UsageError(f'versions is {self.versions!r}; give a range such as ">=2,<3"') from error
        except (AttributeError, TypeError) as error:
            raise UsageError(f"precision is {self.precision!r}: {error}") from error
        if (self.when or self.conventions) and self.op in OPS:  # Any other op is checked once its kernel has failed.
            op = load_op(self.op)
            self.meets(op, [])
            for name, choice in (self.conventions or {}).items():
                require_convention(op, name, choice)

    @cached_property
    def is_in_range(self) -> bool:
        try:
            return not self.library or SpecifierSet(self.versions).contains(version(self.library), prereleases=True)
        except PackageNotFoundError:
            return False

    def covers(self, kernel: str, dtype: str, case_id: str) -> bool:
        prefix = f"{self.op.rpartition(':')[2]}/"  # Reports print it, so a pattern that was copied from one has it.
        is_own = kernel == self.kernel and dtype in self.dtypes
        return is_own and any(fnmatchcase(case_id, prefix + pattern.removeprefix(prefix)) for pattern in self.cases)

    def may_excuse(self, kernel: str, result: Result) -> bool:
        """Whether it does, but for `when`, which takes the record, and the keys that take further calls."""
        is_its_check = result.outcome == Verdict.FAIL and result.check in (self.checks or CHECKS)
        return is_its_check and self.covers(kernel, result.dtype, result.case_id) and self.is_in_range

    def meets(self, op: Op, calls: Sequence[Call]) -> bool:
        conditions = [Condition(op, spec) for spec in self.when or ()]
        return not conditions or any(condition.holds(call) for condition in conditions for call in calls)

    def __str__(self) -> str:
        scope = ", ".join(filter(None, [self.library + self.versions, "/".join(self.dtypes)]))
        return f"{self.kernel} {self.op} ({scope}): {self.reason}"


def read_known_failures(*paths: Path) -> list[KnownFailure]:
    return [entry for path in paths for entry in _read(path)]


def _read(path: Path) -> Iterator[KnownFailure]:
    where = f"cannot read the known failures in {path}"
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if (found := document.get("version")) != FORMAT_VERSION:
            raise UsageError(f"version is {found!r}; start the file with `version = {FORMAT_VERSION}`")
        _require_keys(document, ("version", "failure"))
        entries = document.get("failure", [])
        if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
            raise UsageError("head each entry with [[failure]]")
        for number, entry in enumerate(entries, start=1):
            where = f"cannot read the known failures in {path}: entry {number}"
            _require_keys(entry, [x.name for x in fields(KnownFailure)])
            if empty := [key for key, value in entry.items() if not value]:
                raise UsageError(f"`{empty[0]}` is empty")
            yield parsed(KnownFailure, entry)
    except UnicodeDecodeError as error:
        raise UsageError(f"{where}: save it as UTF-8, as TOML requires") from error
    except (OSError, ValueError) as error:
        raise UsageError(f"{where}: {error}") from error


def _require_keys(table: dict[str, Any], keys: Collection[str]) -> None:
    for key in table:
        require_choice("key", key, keys)


def account(known: Sequence[KnownFailure], sheets: Sequence[KernelResults]) -> tuple[list[str], list[str]]:
    """A line for each entry that met a failure, and one for each that is stale."""
    lines, stale = [], []
    for entry in known:
        covered = [x for s in sheets for x in s.results if entry.covers(s.kernel, s.dtype, x.case_id)]
        outcomes = Counter(x.outcome for x in covered)
        if not entry.is_in_range:
            lines += [f"known failure, but not for the version installed: {entry}"] * bool(outcomes[Verdict.FAIL])
        elif count := sum(x.known == entry.reason for x in covered):
            lines.append(f"known failure, {count} of {len(covered)} cases: {entry}")
        elif outcomes[Verdict.PASS]:
            stale.append(f"STALE known failure, it excused none of its {len(covered)} cases in this run: {entry}")
    return lines, stale
