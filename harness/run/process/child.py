"""One child process: questions go in, and out comes an answer or an account of how it ended."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

from goldref.judge.verdict import FailureError
from goldref.run import local

_TICK = 0.1
#: For the child to end by itself, once it is over time or has been dismissed.
_GRACE = 10.0
_OUTPUT_SHOWN, _OUTPUT_KEPT = 1 << 16, 1 << 24
_FRAMES_SHOWN = 3
#: How faulthandler starts a dump, and writes a frame.
_DUMP = "Fatal Python error: "
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_CLOSED = object()
#: Waits for a line, or for its pipe to close however goldref ends, and then kills the child's process group.
_REAPER = 'read line; kill -s KILL -- "-$0" 2>/dev/null'


class LostError(Exception):
    """The child gave no answer, and is gone.

    Attributes:
        check: "crash", "timeout", or "error" for an exception in goldref's own code.
        ending: How it ended, without the details.
    """

    def __init__(self, check: str, ending: str, *details: str) -> None:
        super().__init__("\n  ".join([ending, *details]))
        self.check, self.ending = check, ending

    def failure(self) -> FailureError:
        failure = FailureError(self.check, str(self))
        failure.ending = self.ending
        return failure


class Child:
    """`receive` gives the answers that come out of its standard output."""

    def __init__(self, command: Sequence[str], receive: Callable[[IO[bytes]], Iterable[Any]], folder: str) -> None:
        # A file, so that printing never blocks the child, and all that it printed is there when its answer comes.
        self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        # In sessions of their own: Ctrl-C is for goldref, and must not look like a crash.
        apart: dict[str, Any] = {"stdin": subprocess.PIPE, "start_new_session": True}
        try:
            self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._output, cwd=folder, **apart)
        except OSError:
            self._output.close()
            raise
        reaper = ["sh", "-c", _REAPER, str(self._process.pid)]
        self._reaper = subprocess.Popen(reaper, **apart) if os.name == "posix" else None
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._listener = threading.Thread(target=self._listen, args=[self._process.stdout, receive], daemon=True)
        self._listener.start()

    @property
    def is_running(self) -> bool:
        return not self._output.closed

    def _listen(self, pipe: IO[bytes], receive: Callable[[IO[bytes]], Iterable[Any]]) -> None:
        with pipe, suppress(EOFError, ValueError):
            for answer in receive(pipe):
                self._answers.put(answer)
        self._answers.put(_CLOSED)

    def ask(self, send: Callable[[IO[bytes]], object], seconds: float, limit: float) -> Any:
        """`seconds` is what is left of the time `limit`."""
        try:
            assert self._process.stdin
            with suppress(OSError):  # It has died since its last answer, which the wait will find.
                send(self._process.stdin)
                self._process.stdin.flush()
            answer = self._wait(time.monotonic() + seconds, limit)
        except BaseException:
            self.kill()
            raise
        self._relay()
        return answer

    def _wait(self, deadline: float, limit: float) -> Any:
        has_ended = False
        while not has_ended:
            # A process that the kernel forked may hold the pipe open. One more tick lets the last answer through.
            has_ended = self._process.poll() is not None
            with suppress(Empty):
                if (answer := self._answers.get(timeout=_TICK)) is _CLOSED:
                    break
                return answer
            if time.monotonic() > deadline and not has_ended:
                # Python then prints where it had got to, even from a loop in C that holds the GIL.
                self._process.send_signal(signal.SIGABRT if os.name == "posix" else signal.SIGTERM)
                raise self._account(f"it ran past the time limit of {limit:g} s")
            if os.fstat(self._output.fileno()).st_size > _OUTPUT_KEPT:
                self._output.truncate(0)
        raise self._account()

    def _account(self, lateness: str = "") -> LostError:
        self._await_end()
        before, _, stack = self._take_output().partition(_DUMP)
        _show(before)
        details = [*_frames(stack), *(f"last printed: {x[-300:]}" for x in before.strip().splitlines()[-1:])]
        ending = lateness or f"its process {_ending(self._process.poll())}"
        return LostError("timeout" if lateness else "crash", ending, *details)

    def _await_end(self) -> None:
        with suppress(subprocess.TimeoutExpired):  # A process can be stuck inside a driver.
            self._process.wait(_GRACE)

    def _take_output(self) -> str:
        size = self._output.seek(0, os.SEEK_END)
        self._output.seek(max(0, size - _OUTPUT_SHOWN))
        text = self._output.read(_OUTPUT_SHOWN).decode(errors="backslashreplace")
        self._output.truncate(0)
        return "[...]" * (size > _OUTPUT_SHOWN) + text

    def _relay(self) -> None:
        _show(self._take_output())

    def dismiss(self) -> None:
        """Let it end by itself, so that its libraries let go of the device and write what they keep for the end."""
        try:
            self._close_questions()
            self._await_end()
        finally:
            self.kill()

    def kill(self) -> None:
        """With whatever it started, such as a compiler. It has let go of the device when this returns."""
        if not self.is_running:
            return
        self._reaper.communicate(b"\n") if self._reaper else self._process.kill()
        self._await_end()
        self._close_questions()
        self._listener.join(_TICK)
        self._relay()
        self._output.close()

    def _close_questions(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()


def _show(printed: str) -> None:
    if printed:
        print(printed, end="" if printed.endswith("\n") else "\n", file=sys.stderr)


def _ending(status: int | None) -> str:
    if status is None:
        return "closed its pipe to goldref"
    if status >= 0:
        return f"exited with status {status}"
    names = {int(known): known.name for known in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def _frames(stack: str) -> list[str]:
    """The kernel's own, innermost first. The main thread is the last that faulthandler dumps."""
    frames = _FRAME.findall(stack.rpartition("most recent call first")[2])
    own = next((frames[:i] for i, (file, *_) in enumerate(frames) if file == local.__file__), frames)
    return [f"at {file}:{line} in {function}" for file, line, function in own[:_FRAMES_SHOWN]]
