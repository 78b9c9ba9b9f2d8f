"""Time each of a backend's kernels that conforms, beside its framework's own op."""

import argparse
from dataclasses import asdict
from typing import Any

from goldref.errors import UsageError, require_choice
from goldref.judge.subject import Subject
from goldref.ops.benchmark import SIZES
from goldref.ops.case import TIERS
from goldref.ops.registry import OPS, load_op
from goldref.results.text import describe
from goldref.run.host import Host, Setup
from goldref.run.journal import Journal
from goldref.run.known_failures import SHIPPED
from goldref.run.runner import Runner
from goldref.terminal import table
from goldref.tools import flags
from goldref.tools.bench.engine import Bench, Measurement, Timing
from goldref.tools.output import add_outputs, conclude, write_outputs

_HEADINGS = ("op", "kernel", "verdict", "ms", "baseline ms", "speed", "error/budget", "NMSE", "baseline NMSE")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_flags(parser, *flags.PLACE, "seed", "case", "diagnosis-seconds", "strict", "known-failures", "report")
    parser.add_argument("--op", action="append", choices=OPS, help="time only this op; may be repeated")
    parser.add_argument("--kernel", action="append", metavar="NAME", help="time only this kernel; may be repeated")
    flags.add_flags(parser, "dtype", default=None, help="of the inputs (default: float32 on cpu, else bfloat16)")
    parser.add_argument("--size", choices=SIZES, help="of the inputs (default: small on cpu, else large)")
    add_outputs(parser, "json")


def run(arguments: argparse.Namespace) -> int:
    name, on_cpu = arguments.backend, arguments.backend == "cpu"
    if arguments.emulate:
        raise UsageError(
            "an emulator's times say nothing of the hardware's, so bench does not take --emulate; "
            f"`pytest --backend={name} --emulate` judges the kernels without timing them."
        )
    dtype = arguments.dtype or ("float32" if on_cpu else "bfloat16")
    settings = {"dtype": dtype, "size": arguments.size or ("small" if on_cpu else "large"), "seed": arguments.seed}
    options = flags.options(arguments, dtypes=dtype, known_failures=[SHIPPED, *(arguments.known_failures or ())])
    measurements, inputs, runner = list[Measurement](), {}, Runner(options)
    with Journal(options, name) as journal, Host(Setup.of(flags.declarations(arguments))) as host:
        chosen, device = _chosen(host, arguments, dtype), host.device()
        print(*describe(name, device), ", ".join(f"{key} {value}" for key, value in settings.items()), sep="\n")
        for op in dict.fromkeys(subject.op.name for subject in chosen):
            bench = Bench(op, settings["size"], next(iter(host.load("baseline", op=op)), None), runner, journal)
            inputs[op] = str(bench.call)
            print(f"{op}: {inputs[op]}", flush=True)
            measurements += [bench.measure(subject) for subject in chosen if subject.op.name == op]
        timed = [", ".join(map(" ".join, zip(_HEADINGS, _row(x), strict=True))) for x in measurements if x.timing]
        journal.note(*(f"bench: {line}" for line in timed), errors={} if timed else {"no kernel was timed": ""})

    fields = {"backend": name, "device": asdict(device), **settings, "inputs": inputs}
    write_outputs(arguments, fields | {"results": list(map(_record, measurements))})
    messages = [f"\n{x.op} {x.kernel}: {x.message}" for x in measurements if x.message]
    text = "\n".join(["", table(_HEADINGS, map(_row, measurements), labels=3), *messages])
    return conclude(arguments, journal.document, text)


def _chosen(host: Host, arguments: argparse.Namespace, dtype: str) -> list[Subject]:
    ops = list(dict.fromkeys(arguments.op or [op for op in OPS if load_op(op).benchmark]))
    tier = TIERS[-1] if arguments.kernel else "quick"
    able = [x for op in ops for x in host.load("backend", op=op, tier=tier) if dtype in x.dtypes]
    if not able:
        raise UsageError(f"{arguments.backend} has no {dtype} kernel of {' or '.join(ops)}; name another dtype or op")
    for name in arguments.kernel or ():
        require_choice(f"{arguments.backend} {dtype} kernel", name, dict.fromkeys(x.name for x in able))
    return [x for x in able if x.name in (arguments.kernel or [x.name])]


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
