"""A backend of small matmul kernels, which the `toy` fixture installs. TOY_KERNELS names those that it offers."""

import ctypes
import os
import sys
import time
from pathlib import Path

import numpy as np

import goldref
from goldref.kernels.backend import BackendUnavailableError

_state = {"is_poisoned": False}


def good(a, b):
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype)


def doubled(a, b):
    return 2 * good(a, b)


def declining(a, b):
    raise NotImplementedError("not today")


def raising(a, b):
    raise RuntimeError("<b>&\x00\x1b[31m\ud800 ]]>")


def _segfault():
    ctypes.string_at(0)


def _spin_in_c():
    sum(range(10**15))  # Never lets go of the GIL.


def _poison():
    _state["is_poisoned"] = True
    raise RuntimeError("an illegal memory access was encountered")


def _unless_poisoned(a, b, mishaps):
    if _state["is_poisoned"]:
        _poison()
    mishaps.get(a.shape[-2], list)()
    return good(a, b)


def wild(a, b):
    """A mishap for each of four values of M."""
    return _unless_poisoned(a, b, {3: _segfault, 4: lambda: os._exit(0), 5: _spin_in_c, 7: _poison})


def crashing(a, b):
    return _unless_poisoned(a, b, {3: _segfault})


def poisonous_at_once(a, b):
    return _unless_poisoned(a, b, {2: _poison})


def quietly_poisonous(a, b):
    _state["is_poisoned"] |= a.shape[-2] == 3
    return good(a, b) * (np.nan if _state["is_poisoned"] else 1)


def fragile(a, b):
    """Wrong everywhere, and it crashes on one row, which shrinking is sure to try."""
    return 2 * _unless_poisoned(a, b, {1: _segfault})


def crashing_under_inquiry(a, b):
    if Path("called").exists():
        _segfault()
    Path("called").touch()
    return doubled(a, b)


def noisy(a, b):
    print('goldref {"answer": null}')
    os.write(1, b'\ngoldref {"refusal": "\xff"}\nhalf a line')
    assert sys.stdin.read() == ""
    return good(a, b)


def stalling(a, b):
    if a.shape[-2] == 4:
        Path("pid").write_text(str(os.getpid()))
        Path("pid").rename("stalled")
        time.sleep(600)
    return good(a, b)


class Toy(goldref.Backend):
    name = "toy"

    def open(self, *, emulate, worker=0):
        if os.environ.get("TOY_UNPLUGGED") and not emulate:
            raise BackendUnavailableError("no toy is plugged in; pass --emulate")
        if os.environ.get("TOY_EXCLUSIVE"):
            import fcntl

            # As with a TPU, a second process cannot open it until the first has ended.
            fcntl.flock(os.open("lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        settings = {name: os.environ[name] for name in ["OPENBLAS_NUM_THREADS"] if name in os.environ}
        return goldref.Device("beads", "fingers", emulate, {}, settings, rotated=("matmul",) * emulate)

    def self_test(self):
        pass

    def kernels(self):
        dtypes = tuple(os.environ.get("TOY_DTYPES", "float32").split())
        names = os.environ.get("TOY_KERNELS", "good").split()
        return [goldref.Kernel(name, "matmul", globals()[name], dtypes=dtypes) for name in names]
