"""Judge the kernels of whichever libraries are installed, and say what is wrong with them.

Each library runs in a process of its own. A known failure is diagnosed and shown, but does not fail the run.
"""

import argparse
import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

from goldref.analysis.survey import Cost, LibraryStation, costs, matches
from goldref.commands.output import add_output_arguments, add_report_argument, write_json
from goldref.errors import UsageError
from goldref.isolation.explain import explain
from goldref.isolation.station import KernelCase
from goldref.isolation.supervisor import DEFAULT_TIMEOUT, NO_ISOLATION_HELP, TIMEOUT_HELP, Supervisor, seconds
from goldref.judge.case import TIERS
from goldref.judge.verdict import Verdict
from goldref.kernels.adapters.libraries import LIBRARIES
from goldref.reference.formats import DTYPES
from goldref.registry import BACKENDS, OPS, load_op
from goldref.reports.formats import shows_evidence, write_document
from goldref.reports.origin import host, now
from goldref.reports.record import KNOWN, Document, Entry, Run, Sheet
from goldref.reports.text import as_text
from goldref.suite.known_failures import SHIPPED, read_known_failures
from goldref.terminal import with_progress

FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    only = parser.add_argument_group("what to judge; each may be repeated (default: everything)")
    only.add_argument("--library", action="append", choices=LIBRARIES)
    only.add_argument("--kernel", action="append", metavar="GLOB", help="such as 'torch-flex*'")
    only.add_argument("--op", action="append", choices=OPS)
    only.add_argument("--dtype", action="append", choices=DTYPES)
    only.add_argument("--case", action="append", metavar="GLOB", help="such as 'nan-*'")
    parser.add_argument("--tier", default="quick", choices=TIERS)
    parser.add_argument("--seed", default=0, type=int, help="of the inputs (default: 0)")
    parser.add_argument("--backend", default="cpu", choices=BACKENDS, help="whose hardware to use (default: cpu)")
    parser.add_argument("--emulate", action="store_true", help="interpret the kernels that were written for it")
    parser.add_argument("--known-failures", action="append", default=[], type=Path, metavar="FILE", help="your own")
    parser.add_argument("--strict", action="store_true", help="leave out the known failures that goldref ships")
    parser.add_argument("--timeout", default=DEFAULT_TIMEOUT, type=seconds, metavar="SECONDS", help=TIMEOUT_HELP)
    parser.add_argument("--no-isolation", action="store_true", help=NO_ISOLATION_HELP)
    add_output_arguments(parser, plot=False)
    add_report_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    survey = _Survey(arguments)
    try:
        for library in dict.fromkeys(arguments.library or LIBRARIES):
            survey.visit(library)
    except BaseException:
        survey.tell(partial=True)
        raise
    if not survey.sheets:
        raise UsageError("; ".join(["no kernel that is installed has such a case here", *survey.absences()]))
    counts = survey.tell(partial=False).counts
    if counts[Verdict.FAIL]:
        return 1
    if survey.broken:
        raise UsageError(f"could not load {', '.join(survey.broken)}")
    return 0 if counts[Verdict.PASS] or counts[KNOWN] else 1


class _Survey:
    """Holds what is known so far, so that it can be told whenever the work stops."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._given = given = arguments
        self._ops = list(dict.fromkeys(given.op or OPS))
        for name in given.library or ():
            if missing := LIBRARIES[name].missing:
                raise UsageError(f"{name} is not installed; `pip install {' '.join(missing)}`")
        for pattern in given.case or ():
            if not any(matches(case, pattern) for op in self._ops for case in load_op(op).cases(given.tier)):
                raise UsageError(f"no case in the {given.tier} tier matches {pattern!r}; `goldref cases` lists them.")
        paths = [*[SHIPPED] * (not given.strict), *given.known_failures]
        self._known = [entry for path in paths for entry in read_known_failures(path) if entry.is_in_range]
        self._started = now()
        with closing(self._supervisor(None)) as supervisor:
            self._device = supervisor.device()
        self.sheets: list[Sheet] = []
        self.broken: dict[str, str] = {}
        self._costs: list[Cost] = []
        self._versions: dict[str, str] = {}
        self._missing: dict[str, list[str]] = {}
        self._idle: list[str] = []
        self._abridged: list[str] = []

    def _supervisor(self, library: str | None) -> Supervisor:
        given = self._given
        keywords = {"library": library, "backend": given.backend, "emulate": given.emulate, "tier": given.tier}
        keywords |= {"kernels": given.kernel or ["*"], "cases": given.case or []}
        return Supervisor(LibraryStation, keywords, timeout=given.timeout, isolated=not given.no_isolation)

    def visit(self, name: str) -> None:
        given, library = self._given, LIBRARIES[name]
        if library.missing:
            self._missing[name] = library.missing
            return
        with closing(self._supervisor(name)) as supervisor:
            try:
                plans = {op: supervisor.plan(op) for op in self._ops}
            except UsageError as error:
                self.broken[name] = str(error)
                return
            tests = [x for plan in plans.values() for x in plan.tests if x.dtype in (given.dtype or DTYPES)]
            if not tests:
                self._idle.append(name)
                return
            self._versions[library.distributions[0]] = library.version
            self._abridged += [f"{name} {op}" for op, plan in plans.items() if plan.left_out]
            for _, group in groupby(tests, lambda test: test.sheet().key):
                self._judge(supervisor, name, list(group))

    def _judge(self, supervisor: Supervisor, library: str, tests: Sequence[KernelCase]) -> None:
        given, label = self._given, tests[0].sheet().title
        sheet = tests[0].sheet(*(supervisor.judge(test, given.seed) for test in with_progress(tests, label)))
        self._costs += costs(supervisor, tests, sheet, given.seed)
        # Before the known failures are marked, since those would go undiagnosed.
        sheet = explain(supervisor, sheet, given.seed, illustrate=shows_evidence(given.report), curves=False)
        self.sheets.append(replace(sheet, results=tuple(self._annotated(library, sheet, x) for x in sheet.results)))

    def _annotated(self, library: str, sheet: Sheet, entry: Entry) -> Entry:
        if entry.verdict is not Verdict.FAIL:
            return entry
        given = self._given
        chosen = {"library": library, "kernel": sheet.kernel, "dtype": sheet.dtype, "case": entry.case_id}
        chosen |= {"backend": given.backend, "tier": given.tier, "seed": given.seed}
        flags = [*(f"--{name}={value}" for name, value in chosen.items()), *["--emulate"] * given.emulate]
        known = next((x.reason for x in self._known if x.covers(sheet.kernel, sheet.dtype, entry.case_id)), None)
        return replace(entry, known=known, message=f"{entry.message}\n  rerun: goldref survey {shlex.join(flags)}")

    def absences(self) -> Iterator[str]:
        yield from (f"not installed: {name} (pip install {' '.join(x)})" for name, x in self._missing.items())
        yield from (f"could not load {name}: {error}" for name, error in self.broken.items())
        if self._idle:
            yield f"no such kernel on this backend: {', '.join(self._idle)}"

    def _remarks(self) -> Iterator[str]:
        yield from self.absences()
        if self._abridged:
            yield f"some kernels ran part of the quick tier, and --tier full runs it all: {', '.join(self._abridged)}"
        for known in self._known:
            covered = [x for s in self.sheets for x in s.results if known.covers(s.kernel, s.dtype, x.case_id)]
            if count := sum(x.outcome == KNOWN for x in covered):
                yield f"known failure, {count} of {len(covered)} cases: {known}"
            elif any(x.verdict is Verdict.PASS for x in covered):
                yield f"known failure that did not show in {len(covered)} cases: {known}"
        yield from (f"finding, not a failure: {cost}" for cost in self._costs)

    def tell(self, *, partial: bool) -> Document:
        given, sheets = self._given, tuple(self.sheets)
        device = replace(self._device, libraries={**self._device.libraries, **self._versions})
        head = (given.backend, device, given.tier, given.seed, sheets, self._started, host())
        # A library that did not load leaves the survey incomplete, though no kernel has failed.
        run = Run(*head, partial=partial or bool(self.broken), remarks=tuple(self._remarks()))
        document = Document((run,))
        try:
            if given.json:
                fields = {"not_installed": self._missing, "not_loaded": self.broken, "run": asdict(run)}
                write_json(given.json, "survey", FORMAT_VERSION, fields | {"findings": list(map(asdict, self._costs))})
            write_document(document, given.report)
        finally:
            print(as_text(document))
        return document
