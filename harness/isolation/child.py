"""One child process: questions go in, and out comes an answer or an account of how it ended."""

import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

from goldref.errors import UsageError
from goldref.isolation.wire import receive, send

_TICK = 0.1
#: For the child to end by itself, once it is over time or has been dismissed.
_GRACE = 10.0
_OUTPUT_SHOWN, _OUTPUT_KEPT = 1 << 16, 1 << 24
_FRAMES_SHOWN = 3
#: How faulthandler starts a dump, and writes a frame.
_DUMP = re.compile(r"Fatal Python error: |(?P<timeout>Timeout \([^)]*\)!)")
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


class LostError(Exception):
    """The child gave no answer, and is gone.

    Attributes:
        check: "crash", "timeout", or "error" for an exception in goldref's own code.
        inputs: The call that the kernel was in, if it was in one.
    """

    def __init__(self, check: str, message: str, inputs: str | None = None) -> None:
        super().__init__(message)
        self.check, self.inputs = check, inputs


class Child:
    def __init__(self) -> None:
        # A file, so that printing never blocks the child, and all that it printed is there when its answer comes.
        self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._process = subprocess.Popen(
            # -P keeps a checkout's folders off the path, where `kernels` would shadow a package of that name.
            [sys.executable, "-P", "-u", "-m", "goldref.isolation.serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            start_new_session=True,  # Ctrl-C is for the supervisor, and must not look like a crash.
        )
        self._messages: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self._listener = threading.Thread(target=self._listen, args=[self._process.stdout], daemon=True)
        self._listener.start()

    @property
    def is_running(self) -> bool:
        return not self._output.closed

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe, suppress(ValueError):
            for message in receive(pipe):
                self._messages.put(message)
        self._messages.put({"closed": True})

    def ask(self, question: dict[str, Any], *, in_call: float = math.inf, outside: float = math.inf) -> Any:
        """The limits are in seconds: for one call of a kernel, and for any stretch of other work."""
        try:
            assert self._process.stdin
            with suppress(OSError):  # It has died since its last answer, which the wait will find.
                send(self._process.stdin, **question)
            reply = self._wait(in_call, outside)
            if "error" in reply:
                raise LostError("error", reply["error"].strip())
        except BaseException:
            self.kill()
            raise
        self._relay()
        if "refusal" in reply:
            raise UsageError(reply["refusal"])
        return reply["answer"]

    def _wait(self, in_call: float, outside: float) -> dict[str, Any]:
        inputs: str | None = None
        since, has_ended = time.monotonic(), False
        while True:
            try:
                message = self._messages.get(timeout=_TICK)
            except Empty:
                is_late = time.monotonic() - since > (in_call + _GRACE if inputs else outside)
                if has_ended or is_late:
                    raise self._account(inputs, in_call, outside, is_late=not has_ended) from None
                # A process that the kernel forked may hold the pipe open. One more tick lets the last message through.
                has_ended = self._process.poll() is not None
                if os.fstat(self._output.fileno()).st_size > _OUTPUT_KEPT:
                    self._output.truncate(0)
                continue
            if "closed" in message:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_GRACE)
                raise self._account(inputs, in_call, outside, is_late=False)
            if "calling" not in message:
                return message
            inputs, since = message["calling"], time.monotonic()

    def _account(self, inputs: str | None, in_call: float, outside: float, *, is_late: bool) -> LostError:
        status, printed = self._process.poll(), self._take_output()
        dump = next(reversed(list(_DUMP.finditer(printed))), None)
        if is_late or (dump and dump["timeout"]):
            check, text = "timeout", f"it ran past the time limit of {in_call if inputs else outside:g} s"
        else:
            check, text = "crash", f"its process {_ending(status)}"
        before, stack = (printed[: dump.start()], printed[dump.start() :]) if dump else (printed, "")
        _show(before)
        lines = [text, *_frames(stack), *(f"last printed: {x[-300:]}" for x in before.strip().splitlines()[-1:])]
        return LostError(check, "\n  ".join(lines), inputs)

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
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE)
        finally:
            self.kill()

    def kill(self) -> None:
        """With whatever it started, such as a compiler. It has let go of the device when this returns."""
        if not self.is_running:
            return
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL) if hasattr(os, "killpg") else self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # A process can be stuck inside a driver.
            self._process.wait(_GRACE)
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
    own = next((frames[:i] for i, (*_, function) in enumerate(frames) if function == "invoke"), frames)
    return [f"at {file}:{line} in {function}" for file, line, function in own[:_FRAMES_SHOWN]]
