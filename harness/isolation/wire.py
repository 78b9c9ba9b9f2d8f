"""Messages between a supervisor and its child: one JSON object to a line."""

import json
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import IO, Any

from goldref.errors import UsageError
from goldref.golden.store import GoldenError
from goldref.kernels.backend import BackendUnavailableError

#: Errors whose message is meant for the user. Each crosses to the supervisor as a UsageError.
REFUSALS = (UsageError, BackendUnavailableError, GoldenError)

#: Anything may print while the interpreter starts, before the child has taken the pipe for itself.
_MARK = b"goldref "


def send(pipe: IO[bytes], **message: Any) -> None:
    pipe.write(b"\n" + _MARK + json.dumps(message, default=_plain).encode() + b"\n")
    pipe.flush()


def receive(pipe: IO[bytes]) -> Iterator[dict[str, Any]]:
    """Until the pipe closes. A sender that dies may leave half a line."""
    return (json.loads(line.removeprefix(_MARK)) for line in pipe if line.startswith(_MARK) and line.endswith(b"\n"))


def _plain(value: Any) -> Any:
    return vars(value) if is_dataclass(value) else value.item() if hasattr(value, "item") else dict(value)
