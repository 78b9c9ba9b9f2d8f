"""The child's main program: make a Station, then answer questions until the pipe closes."""

import faulthandler
import os
import sys
import threading
import time
import traceback
from functools import cache, partial
from pkgutil import resolve_name
from typing import IO, Any, get_type_hints

from goldref.isolation.station import Station
from goldref.isolation.watch import Watch
from goldref.isolation.wire import REFUSALS, receive, send
from goldref.reports.storage import rebuild

hints = cache(get_type_hints)


def serve() -> None:
    questions, answers = _take_the_pipes()
    faulthandler.enable(all_threads=False)
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    watch = Watch(partial(send, answers))
    station: Station | None = None
    for question in receive(questions):
        reply: dict[str, Any]
        try:
            if station is None:
                sys.path[:] = question["path"]
                station = resolve_name(question["station"])(**question["keywords"])
                station.watched = watch.over
                reply = {"answer": None}
            else:
                watch.seconds, watch.fatal = question["seconds"], question["fatal"]
                method = getattr(Station, question["method"])
                arguments = {name: rebuild(hints(method)[name], x) for name, x in question["arguments"].items()}
                reply = {"answer": getattr(station, method.__name__)(**arguments)}
        except REFUSALS as error:
            reply = {"refusal": str(error)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        send(answers, **reply)


def _take_the_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Move them where no print, from Python or from C, and no read of standard input can reach them."""
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return questions, answers


def _end_with(parent: int) -> None:
    """A supervisor that is killed cannot stop a kernel that is still running."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


if __name__ == "__main__":
    serve()
