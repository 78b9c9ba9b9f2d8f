"""Builds C++ into shared objects, cached on disk under a hash of everything that decides their code."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from platformdirs import user_cache_path

from goldref.kernels.backend import BackendUnavailableError

_FLAGS = (
    "-std=c++17",
    "-O2",
    "-march=native",  # For fused multiply-add as an instruction.
    "-ffp-contract=fast",  # Metal may fuse a product into a sum, so the kernels must bear it.
    "-fno-math-errno",
    "-fno-exceptions",
    "-fno-strict-aliasing",
    "-fcf-protection=none",  # A shadow stack would not follow the fibers.
    "-fvisibility=hidden",  # Otherwise g++ shares an inline function's statics among all loaded objects.
    "-Werror=narrowing",
    "-fPIC",
)


class CompileError(RuntimeError):
    """The C++ compiler rejected a source. The message is its own."""


class Compiler:
    """The C++ compiler that $CXX names, or else `c++`."""

    def __init__(self, cache: Path | None = None) -> None:
        self._command = shlex.split(os.environ.get("CXX") or "c++")
        if shutil.which(self._command[0]) is None:
            raise BackendUnavailableError(
                f"Emulating Metal needs a C++17 compiler, and `{self._command[0]}` was not found. "
                "Install g++ or clang++ (on Debian, `apt install g++`), or name one in $CXX."
            )
        self._cache = cache or user_cache_path("goldref") / "metal"
        try:
            self.version = self._run("", "--version").partition("\n")[0]
            # The predefined macros spell out the compiler and the CPU's features, so machines may share a cache.
            self._target = sorted(self._run("", *_FLAGS, "-dM", "-E", "-x", "c++", "-").splitlines())
        except CompileError as error:
            raise BackendUnavailableError(f"Emulating Metal needs a working g++ or clang++: {error}") from error

    def build(self, name: str, source: str) -> Path:
        """The shared object for `source`, which must include no file of ours: only its text is hashed."""
        digest = hashlib.sha256(repr((self._command, _FLAGS, self._target, source)).encode()).hexdigest()
        library = self._cache / f"{name}-{digest[:24]}.so"
        if library.exists():
            return library
        self._cache.mkdir(parents=True, exist_ok=True)
        with library.with_suffix(".lock").open("w") as lock:
            # The lock spares other workers the same build; the rename keeps them from loading half a file.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                unfinished = library.with_suffix(".part")
                self._run(source, *_FLAGS, "-shared", "-o", str(unfinished), "-x", "c++", "-")
                unfinished.replace(library)
        return library

    def _run(self, source: str, *arguments: str) -> str:
        result = subprocess.run([*self._command, *arguments], input=source, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise CompileError(f"{self._command[0]} exited with status {result.returncode}\n{result.stderr}")
        return result.stdout
