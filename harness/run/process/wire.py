"""Messages between goldref and its worker: a line of JSON, then the bytes of any arrays in it."""

import json
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from goldref.reference.formats import Array

#: Anything may print while the interpreter starts, before the worker has taken the pipe for itself.
_MARK = b"goldref "


def send(pipe: IO[bytes], message: Mapping[str, Any]) -> None:
    arrays: list[Array] = []

    def plain(x: Any) -> Any:
        if isinstance(x, np.ndarray):
            arrays.append(np.asarray(x, x.dtype.name, order="C"))
            return {"$array": [x.shape, x.dtype.name]}
        if isinstance(x, Mapping):
            return {key: plain(item) for key, item in x.items()}
        if isinstance(x, tuple | list | range):
            return {"$tuple": list(map(plain, x))} if isinstance(x, tuple) else list(map(plain, x))
        return x.item() if isinstance(x, np.generic) else x

    pipe.write(b"\n" + _MARK + json.dumps(plain(message), default=vars).encode() + b"\n")
    for x in arrays:
        pipe.write(x.reshape(-1).view(np.uint8).data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Iterator[dict[str, Any]]:
    """Until the pipe closes. Raises EOFError or ValueError if the sender died in the middle of a message."""

    def restored(fields: dict[str, Any]) -> Any:
        if "$array" not in fields:
            return tuple(fields["$tuple"]) if "$tuple" in fields else fields
        x = np.empty(*fields["$array"])
        if pipe.readinto(x.reshape(-1).view(np.uint8).data) != x.nbytes:  # type: ignore[attr-defined]
            raise EOFError
        return x

    return (json.loads(line.removeprefix(_MARK), object_hook=restored) for line in pipe if line.startswith(_MARK))
