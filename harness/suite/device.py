"""Opening a backend's device in this process."""

from goldref.kernels.backend import Device
from goldref.registry import load_backend
from goldref.reports.text import describe as describe


def open_device(name: str, *, emulate: bool, worker: int = 0) -> Device:
    backend = load_backend(name)
    device = backend.open(emulate=emulate, worker=worker)
    backend.self_test()
    return device
