"""Time each of a backend's kernels that conforms, beside its framework's own op."""

import argparse
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from goldref.analysis.bench import Bench, Measurement, Timing
from goldref.commands.kernel_arguments import add_backend_arguments
from goldref.commands.output import add_output_arguments, write_json
from goldref.errors import UsageError, require_choice
from goldref.judge.benchmark import SIZES
from goldref.judge.verdict import Verdict
from goldref.kernels.backend import Kernel
from goldref.reference.formats import DTYPES
from goldref.registry import OPS, load_backend, load_op
from goldref.suite.device import describe, open_device
from goldref.suite.known_failures import SHIPPED, read_known_failures
from goldref.terminal import table

_FORMAT_VERSION = 1
_HEADINGS = ("op", "kernel", "verdict", "ms", "baseline ms", "speed", "error/budget", "NMSE", "baseline NMSE")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_backend_arguments(parser)
    parser.add_argument("--op", action="append", choices=OPS, help="time only this op; may be repeated")
    parser.add_argument("--kernel", action="append", metavar="NAME", help="time only this kernel; may be repeated")
    parser.add_argument("--dtype", choices=DTYPES, help="of the inputs (default: float32 on cpu, else bfloat16)")
    parser.add_argument("--size", choices=SIZES, help="of the inputs (default: small on cpu, else large)")
    parser.add_argument("--seed", default=0, type=int, help="of the inputs (default: 0)")
    add_output_arguments(parser, plot=False)


def run(arguments: argparse.Namespace) -> int:
    name, on_cpu = arguments.backend, arguments.backend == "cpu"
    if arguments.emulate:
        raise UsageError(
            "an emulator's times say nothing of the hardware's, so bench does not take --emulate; "
            f"`pytest --backend={name} --emulate` judges the kernels without timing them."
        )
    settings = {
        "dtype": arguments.dtype or ("float32" if on_cpu else "bfloat16"),
        "size": arguments.size or ("small" if on_cpu else "large"),
        "seed": arguments.seed,
    }
    device, backend = open_device(name, emulate=False), load_backend(name)
    kernels = backend.kernels()
    chosen = _chosen(kernels, arguments, settings["dtype"])
    print(*describe(name, device), ", ".join(f"{key} {value}" for key, value in settings.items()), sep="\n")

    measurements, inputs = [], {}
    for op in dict.fromkeys(kernel.op for kernel in chosen):
        bench = Bench(kernels, backend.baselines(), op=op, **settings)
        inputs[op] = str(bench.call)
        print(f"{op}: {inputs[op]}", flush=True)
        measurements += [_excused(bench.measure(kernel), settings["dtype"]) for kernel in chosen if kernel.op == op]

    print("", table(_HEADINGS, map(_row, measurements), labels=3), sep="\n")
    for measurement in measurements:
        if measurement.message:
            print(f"\n{measurement.op} {measurement.kernel}: {measurement.message}")
    if arguments.json:
        results = [_record(measurement) for measurement in measurements]
        fields = {"backend": name, "device": asdict(device), **settings, "inputs": inputs, "results": results}
        write_json(arguments.json, "bench", _FORMAT_VERSION, fields)
    verdicts = {measurement.verdict for measurement in measurements if not measurement.known_failure}
    return 0 if Verdict.PASS in verdicts and Verdict.FAIL not in verdicts else 1


def _chosen(kernels: Sequence[Kernel], arguments: argparse.Namespace, dtype: str) -> list[Kernel]:
    ops = arguments.op or [op for op in OPS if load_op(op).benchmark]
    able = [kernel for op in dict.fromkeys(ops) for kernel in kernels if kernel.op == op and dtype in kernel.dtypes]
    if not able:
        raise UsageError(f"{arguments.backend} has no {dtype} kernel of {' or '.join(ops)}; name another dtype or op")
    for name in arguments.kernel or ():
        require_choice(f"{arguments.backend} {dtype} kernel", name, dict.fromkeys(kernel.name for kernel in able))
    if arguments.kernel:
        return [kernel for kernel in able if kernel.name in arguments.kernel]
    return [kernel for kernel in able if kernel.tier == "quick"]


def _excused(x: Measurement, dtype: str) -> Measurement:
    """Marked as a known failure if each case that it failed is one. It still does not conform, so it is not timed."""
    known = [entry for entry in read_known_failures(SHIPPED) if entry.is_in_range]
    entries = [next((e for e in known if e.covers(x.kernel, dtype, case)), None) for case in x.failed_cases]
    if not entries or None in entries:
        return x
    reasons = dict.fromkeys(entry.reason for entry in entries if entry)
    return replace(x, known_failure=True, message=f"known failure: {'; '.join(reasons)}")


def _row(x: Measurement) -> tuple[str, ...]:
    def cell(value: float | None, style: str) -> str:
        return "-" if value is None else format(value, style)

    timings = (x.timing, x.baseline)
    times = (cell(timing.seconds * 1e3 if timing else None, ".3f") for timing in timings)
    nmses = (cell(timing.nmse if timing else None, ".1e") for timing in timings)
    verdict = "known failure" if x.known_failure else x.verdict
    return (x.op, x.kernel, verdict, *times, cell(x.speed, "#.3g"), cell(x.error_over_budget, ".2g"), *nmses)


def _record(x: Measurement) -> dict[str, Any]:
    def figures(timing: Timing | None) -> dict[str, Any] | None:
        return {"seconds": timing.seconds, **asdict(timing)} if timing else None

    return asdict(x) | {"timing": figures(x.timing), "baseline": figures(x.baseline), "speed": x.speed}
