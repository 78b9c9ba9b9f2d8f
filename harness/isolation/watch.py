"""In the child: timing each call of a kernel, and telling the supervisor what to blame if it never returns."""

import faulthandler
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any

from goldref.judge.call import Call
from goldref.judge.subject import Subject
from goldref.judge.verdict import FailureError, UnsupportedError

_STDERR = 2


@dataclass
class Watch:
    """Only time inside the kernel counts, so a slow reference never fails an honest kernel.

    Attributes:
        seconds: What the current case has left; 0 for no limit.
        fatal: None while judging. In an inquiry, the calls to be left out, as `str` describes them.
            An inquiry makes hundreds of calls, so there each one has `seconds` to itself.
    """

    announce: Callable[..., None]
    seconds: float = 0.0
    fatal: Collection[str] | None = None
    _classes: dict[type[Subject], type[Subject]] = field(default_factory=dict)

    def over(self, subject: Subject) -> Subject:
        """`subject`, with every call watched. Diagnosis makes variants of it, and those are watched too."""
        base = type(subject)
        if base not in self._classes:

            def invoke(watched: Subject, call: Call) -> tuple[Any, ...]:
                with self._calling(call):
                    return base.invoke(watched, call)

            self._classes[base] = type(base.__name__, (base,), {"invoke": invoke})
        return self._classes[base](**{x.name: getattr(subject, x.name) for x in fields(subject) if x.init})

    @contextmanager
    def _calling(self, call: Call) -> Iterator[None]:
        inputs = str(call)
        if self.fatal and inputs in self.fatal:
            raise UnsupportedError("such a call has already ended a process")
        self.announce(calling=inputs)
        start = time.monotonic()
        if self.seconds:
            # Its thread needs no GIL, so it ends a loop in C too; and it prints where the kernel had got to.
            faulthandler.dump_traceback_later(self.seconds, file=_STDERR, exit=True)
        try:
            yield
        except KeyboardInterrupt:  # No terminal can signal this process, so it is the kernel's own doing.
            raise FailureError("exception", "it raised KeyboardInterrupt", call) from None
        finally:
            faulthandler.cancel_dump_traceback_later()
            if self.seconds and self.fatal is None:
                self.seconds = max(self.seconds - (time.monotonic() - start), 1e-3)
            self.announce(calling=None)
