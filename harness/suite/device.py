"""Opening a backend's device, in this process or, as `python -m`, in a child that lets go of it again."""

import json
import subprocess
import sys
from dataclasses import asdict

from goldref.kernels.backend import BackendUnavailableError, Device
from goldref.registry import load_backend
from goldref.reports.text import describe as describe


def open_device(name: str, *, emulate: bool, worker: int = 0) -> Device:
    backend = load_backend(name)
    device = backend.open(emulate=emulate, worker=worker)
    backend.self_test()
    return device


def probe_device(name: str, *, emulate: bool) -> Device:
    """What `open_device` would return. A TPU belongs to one process, and that must be the worker, not its parent."""
    load_backend(name)
    # -P keeps the checkout's folders off the path, where `kernels` would shadow a package of that name.
    command = [sys.executable, "-P", "-m", __name__, name, *["emulate"] * emulate]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    if child.returncode:
        raise BackendUnavailableError(child.stderr.strip() or f"opening {name} ended with status {child.returncode}")
    return Device(**json.loads(child.stdout.splitlines()[-1]))


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(open_device(sys.argv[1], emulate=len(sys.argv) > 2))))
    except BackendUnavailableError as error:
        sys.exit(str(error))
