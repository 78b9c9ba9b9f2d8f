"""Files of genuine faults in kernels, which a run reports without going red."""

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from goldref.errors import UsageError, require_choice
from goldref.reference.formats import DTYPES
from goldref.registry import OPS

FORMAT_VERSION = 1
SHIPPED = Path(str(files("goldref.conformance") / "known_failures.toml"))

_FIELDS = {"kernel": str, "op": str, "dtypes": list, "cases": list, "library": str, "versions": str, "reason": str}
_OPTIONAL = {"dtypes": list(DTYPES), "library": "", "versions": ""}


@dataclass(frozen=True)
class KnownFailure:
    """One fault: `cases` are glob patterns for case names, and `versions` is a range such as ">=2.13,<2.14".

    Without a `library`, as for a kernel that lives beside the file, it always applies.
    """

    kernel: str
    op: str
    dtypes: list[str]
    cases: list[str]
    library: str
    versions: str
    reason: str

    @property
    def is_in_range(self) -> bool:
        try:
            return not self.library or SpecifierSet(self.versions).contains(version(self.library), prereleases=True)
        except PackageNotFoundError:
            return False

    def covers(self, kernel: str, dtype: str, case_id: str) -> bool:
        prefix = f"{self.op}/"  # Reports print it, so a pattern that was copied from one has it.
        matches = any(fnmatchcase(case_id, prefix + pattern.removeprefix(prefix)) for pattern in self.cases)
        return kernel == self.kernel and dtype in self.dtypes and matches

    def __str__(self) -> str:
        scope = ", ".join(filter(None, [self.library + self.versions, "/".join(self.dtypes)]))
        return f"{self.kernel} {self.op} ({scope}): {self.reason}"


def read_known_failures(path: Path) -> list[KnownFailure]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if document.get("version") != FORMAT_VERSION:
            raise UsageError(
                f"version is {document.get('version')!r}; start the file with `version = {FORMAT_VERSION}`"
            )
        for key in document:
            require_choice("key", key, ("version", "failure"))
        entries = document.get("failure", [])
        if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
            raise UsageError("head each entry with [[failure]]")
        return [_parse(number, entry) for number, entry in enumerate(entries, start=1)]
    except UnicodeDecodeError as error:
        raise UsageError(f"cannot read the known failures in {path}: save it as UTF-8, as TOML requires") from error
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the known failures in {path}: {error}") from error


def _parse(number: int, entry: dict[str, object]) -> KnownFailure:
    try:
        for key in entry:
            require_choice("key", key, _FIELDS)
        for key, kind in _FIELDS.items():
            if (key in entry or key not in _OPTIONAL) and not _is_text(entry.get(key), kind):
                raise UsageError(f"give `{key}` as a {'list of strings' if kind is list else 'string'}")
        failure = KnownFailure(**_OPTIONAL | entry)  # type: ignore[arg-type]
        if failure.versions and not failure.library:
            raise UsageError("give `library`, to say whose `versions` these are")
        require_choice("op", failure.op, OPS)
        for dtype in failure.dtypes:
            require_choice("dtype", dtype, DTYPES)
        SpecifierSet(failure.versions)
    except UsageError as error:
        raise UsageError(f"entry {number}: {error}") from error
    except InvalidSpecifier as error:
        raise UsageError(f'entry {number}: versions is {entry["versions"]!r}; give a range such as ">=2,<3"') from error
    return failure


def _is_text(value: object, kind: type) -> bool:
    texts = value if isinstance(value, list) else [value]
    return isinstance(value, kind) and bool(texts) and all(isinstance(text, str) and text for text in texts)
