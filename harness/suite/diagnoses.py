"""The causes of a run's failures, found in this process or, as `python -m`, in a child that opens the device."""

import json
import subprocess
import sys
from collections import defaultdict
from typing import Any

from goldref.conformance.gradients import backward_of
from goldref.declare import declare
from goldref.diagnosis.diagnose import diagnose
from goldref.judge.verdict import Result, Verdict
from goldref.registry import load_backend
from goldref.reports.storage import rebuild
from goldref.suite.device import open_device

#: A Result's fields, with the kernel's name and declarations.
Record = dict[str, Any]


def diagnose_records(backend: str, seed: int, records: list[Record]) -> list[str]:
    """One line for each cause. The backend must be open."""
    groups: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for record in records:
        if record["verdict"] in list(Verdict):
            result = rebuild(Result, record)
            groups[record["kernel"], result.case_id.partition("/")[0], result.dtype].append(result)
    kernels = {(kernel.name, kernel.op): kernel for kernel in load_backend(backend).kernels()}
    lines = []
    for (name, op, dtype), results in sorted(groups.items()):
        kernel = kernels[name, op]
        subject = declare(op, kernel)
        # Workers finish in any order, and the same failures should get the same diagnosis.
        results.sort(key=lambda result: result.case_id)
        for found in diagnose(subject, dtype, seed, results, backward_of(subject) if kernel.differentiable else None):
            lines.append(f"diagnosis: {name} {op} {dtype}, {len(found.case_ids)} failed: {found}")
    return lines


def diagnose_in_child(backend: str, emulate: bool, seed: int, records: list[Record]) -> list[str]:
    """For xdist's controller, which has no device. A kernel that crashes the child costs only the diagnosis."""
    request = json.dumps([backend, emulate, seed, records])
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.run(command, input=request, capture_output=True, text=True, check=False)
    if child.returncode:
        return [f"no diagnosis: its process ended with status {child.returncode}", *child.stderr.splitlines()[-1:]]
    return json.loads(child.stdout.splitlines()[-1])


if __name__ == "__main__":
    name, emulated, *rest = json.load(sys.stdin)
    open_device(name, emulate=emulated)
    print("\n" + json.dumps(diagnose_records(name, *rest)))
