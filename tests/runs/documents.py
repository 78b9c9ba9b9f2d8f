"""Small reports, made to order."""

from goldref.judge.verdict import Result, Verdict
from goldref.kernels.backend import Device
from goldref.results.model import Document, KernelResults, Run

DEVICE = Device("beads", "fingers", False, {"numpy": "2.0"})


def entry(name, verdict="pass", error=1.0, kind="ordinary", **fields):
    """`error` is relative to a typical honest one."""
    measures = {"ratio": 0.1 * error, "nmse": 1e-14 * error**2}
    return Result(f"matmul/{name}", kind, "float32", Verdict(verdict), **measures | fields)


def sheet(*entries, kernel="tiled", **fields):
    return KernelResults(kernel, "matmul", "float32", "numpy", "precision default", entries, **fields)


def run(*entries, **fields):
    usual = {"backend": "toy", "device": DEVICE, "tier": "quick", "seed": 0, "sheets": (sheet(*entries),), "plan": "p"}
    return Run(**usual | fields)


def document(*entries, **fields):
    return Document((run(*entries, **fields),))
