"""Judge a kernel on an op's cases, and say what is wrong with it."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from goldref.commands.kernel_arguments import KERNEL_HELP, add_kernel_arguments
from goldref.commands.named_kernel import NamedKernel, is_shipped
from goldref.commands.output import add_report_argument, add_reproducer_argument, write_whole
from goldref.errors import UsageError
from goldref.isolation.explain import explain
from goldref.isolation.station import KernelCase
from goldref.isolation.supervisor import DEFAULT_TIMEOUT, NO_ISOLATION_HELP, TIMEOUT_HELP, Supervisor, seconds
from goldref.judge.case import TIERS
from goldref.judge.verdict import Verdict
from goldref.reports.formats import shows_evidence, write_document
from goldref.reports.merge import collate
from goldref.reports.origin import LOCAL, UNOPENED, host, now
from goldref.reports.record import Document, Entry, Run, Sheet
from goldref.reports.shard import SHARD_HELP, Shard, digest
from goldref.reports.text import describe, sheet_text
from goldref.terminal import with_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", help=KERNEL_HELP)
    add_kernel_arguments(parser)
    parser.add_argument("--tier", default="quick", choices=TIERS)
    parser.add_argument("--case", action="append", metavar="GLOB", help="run only the cases that match")
    parser.add_argument("--gradients", action="store_true", help="judge its backward pass too (torch, jax or mlx)")
    parser.add_argument("--shard", default="1/1", metavar="I/N", help=SHARD_HELP)
    parser.add_argument("--timeout", default=DEFAULT_TIMEOUT, type=seconds, metavar="SECONDS", help=TIMEOUT_HELP)
    parser.add_argument("--no-isolation", action="store_true", help=NO_ISOLATION_HELP)
    parser.add_argument("--no-diagnosis", action="store_true", help="do not call it again to find causes or evidence")
    add_reproducer_argument(parser)
    add_report_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.reproducer and arguments.no_diagnosis:
        raise UsageError("a reproducer comes of the diagnosis; drop --no-diagnosis or --reproducer")
    keywords = {name: x for name, x in vars(arguments).items() if name not in ("run", "report", "reproducer")}
    supervisor = Supervisor(NamedKernel, keywords, timeout=arguments.timeout, isolated=not arguments.no_isolation)
    check = _Check(arguments, supervisor)
    try:
        with closing(supervisor):
            check.work()
    except BaseException as error:
        # Nothing that was judged is lost, and after Ctrl-C no earlier run's report is left to pass for this one's.
        if check.entries or isinstance(error, KeyboardInterrupt):
            check.tell(partial=True)
        raise
    document = check.tell(partial=False)
    return 0 if document.status == "passed" or (check.planned and not check.tests) else 1


class _Check:
    """Holds what is known so far, so that it can be told whenever the work stops."""

    def __init__(self, arguments: argparse.Namespace, supervisor: Supervisor) -> None:
        self._given, self._supervisor, self._shard = arguments, supervisor, Shard.parse(arguments.shard)
        self._started, self._device = now(), UNOPENED
        self._backend = arguments.backend if is_shipped(arguments.kernel) else LOCAL
        self.planned: Sequence[KernelCase] = ()
        self.tests: Sequence[KernelCase] = ()
        self.entries: list[Entry] = []
        self._explained: Sheet | None = None

    def work(self) -> None:
        given = self._given
        self._device = self._supervisor.device()
        if is_shipped(given.kernel):
            print(*describe(given.backend, self._device), sep="\n", file=sys.stderr)
        self.planned = self._supervisor.plan(given.op).tests
        self.tests = [test for test in self.planned if self._shard.holds(test.case_id, test.dtype)]
        for test in with_progress(self.tests, f"{given.op} {given.dtype}"):
            entry = self._supervisor.judge(test, given.seed)
            if entry.verdict is Verdict.FAIL:
                entry = replace(entry, message=f"{entry.message}\n  rerun: {_rerun_command(given, test)}")
            self.entries.append(entry)
        if self.tests and not given.no_diagnosis:
            curves, sheet = shows_evidence(given.report), self.tests[0].sheet(*self.entries)
            illustrate = curves or bool(given.reproducer)
            self._explained = explain(self._supervisor, sheet, given.seed, illustrate=illustrate, curves=curves)

    def tell(self, *, partial: bool) -> Document:
        given, shard = self._given, self._shard
        sheets = [self._explained or test.sheet(*self.entries) for test in self.tests[:1]]
        names = [given.kernel, *(f"{test.name} {test.case_id} {test.declarations}" for test in self.planned)]
        head = (self._backend, self._device, given.tier, given.seed, collate(sheets), self._started, host(), partial)
        document = Document((Run(*head, (shard.index,), shard.count, digest(names)),))
        try:
            write_document(document, given.report)  # First, in case standard output has gone.
        finally:
            for sheet in sheets:
                print(sheet_text(sheet, given.seed, partial=partial))
        if partial:
            print(f"\nstopped after {len(self.entries)} of {len(self.tests)} cases")
        elif not sheets:
            print(f"shard {given.shard} has none of the {len(self.planned)} cases")
        for path in given.report:
            print(f"wrote {path}")
        if given.reproducer and self._explained and self._explained.failures:
            _write_reproducer(given.reproducer, self._explained)
        return document


def _write_reproducer(path: Path, sheet: Sheet) -> None:
    if script := next((found.reproducer for found in sheet.diagnoses if found.reproducer), None):
        write_whole(path, script.encode())
        print(f"\nwrote {path}")
    else:
        print("\nno reproducer: no single call shows this failure in its numbers; use the rerun command in its message")


def _rerun_command(given: argparse.Namespace, test: KernelCase) -> str:
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    defaults = vars(parser.parse_args(["kernel", f"--op={test.op}"])) | {"op": None}
    chosen: dict[str, Any] = vars(given) | {"case": [test.case_id], "tier": test.tier}
    flags = []
    for name, default in defaults.items():
        if name not in ("kernel", "shard", "report", "reproducer") and (value := chosen[name]) != default:
            flag = f"--{name.replace('_', '-')}"
            flags += (
                [flag] if value is True else [f"{flag}={x}" for x in (value if isinstance(value, list) else [value])]
            )
    return shlex.join(["goldref", "check", given.kernel, *flags])
