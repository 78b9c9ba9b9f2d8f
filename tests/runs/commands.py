"""Running goldref as its users do, and reading what it wrote."""

import os
import subprocess
import sys
import time
from pathlib import Path

from goldref.results.storage import read_report

PYTEST = [sys.executable, "-P", "-m", "pytest", "-p", "no:cacheprovider"]
GOLDREF = [sys.executable, "-P", "-c", "import sys, goldref.cli; sys.exit(goldref.cli.main())"]


def edges(*rows):
    """The names of small matmul cases, by their M."""
    names = {2: "N15-K64", 3: "N16-K65", 4: "N17-K127", 5: "N31-K128", 7: "N32-K129", 8: "N33-K1", 9: "N63-K2"}
    return [f"edge-M{m}-{names[m]}" for m in rows]


def suite_command(*flags, rows=(2, 3)):
    chosen = f"({' or '.join(edges(*rows))}) and not integers and not draw"
    return [*PYTEST, "--pyargs", "goldref.conformance.matmul", "--backend=toy", "-k", chosen, *flags]


def check_arguments(kernel, *flags, rows=(2, 3)):
    return ["check", f"toy:{kernel}", "--op=matmul", *(f"--case={name}" for name in edges(*rows)), *flags]


def run(command, **environment):
    """Its output has standard error too."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, env=os.environ | environment, text=True, timeout=300, check=False, **streams)


def suite(kernels, *flags, rows=(2, 3), **environment):
    return run(suite_command(*flags, rows=rows), TOY_KERNELS=kernels, **environment)


def sheets(name="report.json"):
    return {sheet.kernel: sheet for _, sheet in read_report(Path(name)).sheets()}


def checks(sheet):
    """By M, the check that the case failed, or else its verdict."""
    return {int(x.case_id.split("-")[1][1:]): x.check or x.verdict for x in sheet.results}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
