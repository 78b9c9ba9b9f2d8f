"""References and budgets kept on disk between runs. No verdict depends on it: whatever is amiss is recomputed."""

import hashlib
import os
import platform
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from platformdirs import user_cache_path
from safetensors.numpy import load, save

from goldref.errors import UsageError
from goldref.reference.formats import Array

FORMAT_VERSION = 1

_DEFAULT_MEGABYTES = 1024
_SUFFIX = ".goldref-cache"
_BLOCK = 4096
#: Trimming leaves this share of the limit, and is due whenever a process has written another twentieth of it.
_KEPT, _BETWEEN_TRIMS = 0.75, 0.05
_is_off = ContextVar("is_off", default=False)


@dataclass
class DiskCache:
    """Named arrays by key. An entry is a CRC-32, of its name and what follows, and then safetensors."""

    folder: Path
    most_bytes: int
    _until_trim: float = 0.0

    def _path(self, key: object) -> Path:
        return self.folder / (hashlib.sha256(f"{_code_digest()} {key!r}".encode()).hexdigest() + _SUFFIX)

    def get(self, key: object) -> dict[str, Array] | None:
        path = self._path(key)
        try:
            with path.open("rb") as file:
                checksum, content = file.read(4), file.read()
        except OSError:
            return None
        if checksum != _checksum(path, content):
            return None
        with suppress(OSError):
            os.utime(path)
        return load(content)

    def put(self, key: object, arrays: Mapping[str, Array]) -> None:
        allowance = self.most_bytes * _BETWEEN_TRIMS
        if sum(x.nbytes for x in arrays.values()) > allowance:
            return
        path, content = self._path(key), save(dict(arrays))
        # Under a name of its own until it is whole, so that other workers never read half an entry.
        partial = path.with_stem(uuid.uuid4().hex)
        with suppress(OSError):  # A full or read-only disk costs only time.
            self.folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(_checksum(path, content) + content)
            partial.replace(path)
        self._until_trim -= len(content) + _BLOCK
        if self._until_trim < 0:
            self._until_trim = allowance
            self._trim()

    def _trim(self) -> None:
        """Delete the entries that have gone unused for longest, and nothing else that the folder may hold."""
        entries = []
        for path in self.folder.glob(f"*{_SUFFIX}"):
            with suppress(OSError):  # Another worker is trimming too.
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size + _BLOCK, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.most_bytes * _KEPT:
                with suppress(OSError):
                    path.unlink()


@contextmanager
def without_disk_cache() -> Iterator[None]:
    """For calls that will not come again, and would push out those that will."""
    token = _is_off.set(True)
    try:
        yield
    finally:
        _is_off.reset(token)


def disk_cache() -> DiskCache | None:
    """The one that GOLDREF_CACHE_DIR and GOLDREF_CACHE_MB describe, or None if its size is 0."""
    if _is_off.get():
        return None
    return _opened(os.environ.get("GOLDREF_CACHE_DIR"), os.environ.get("GOLDREF_CACHE_MB") or str(_DEFAULT_MEGABYTES))


@cache
def _opened(folder: str | None, megabytes: str) -> DiskCache | None:
    if not megabytes.isdecimal():
        raise UsageError(f"GOLDREF_CACHE_MB is {megabytes!r}; give a whole number of megabytes, or 0 for no cache")
    path = Path(folder).expanduser().absolute() if folder else user_cache_path("goldref") / "budgets"
    return DiskCache(path, int(megabytes) << 20) if int(megabytes) else None


def _checksum(path: Path, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(4)


@cache
def _code_digest() -> str:
    """Of all that turns a call into a reference and a budget, so that an edit or an upgrade never meets old entries."""
    libraries = [version(name) for name in ("numpy", "ml_dtypes", "gguf")]
    digest = hashlib.sha256(f"{FORMAT_VERSION} {platform.machine()} {libraries}".encode())
    for package in ("reference", "ops", "judge", "conformance"):
        for path in sorted(Path(str(files(f"goldref.{package}"))).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
