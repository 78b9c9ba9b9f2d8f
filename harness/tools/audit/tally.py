"""Judging observations as they come, and adding them up by module."""

import re
import shlex
import zlib
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from goldref.judge.compare import OutputResult
from goldref.judge.verdict import Result, Verdict
from goldref.reference.formats import FLOAT_FORMATS
from goldref.reference.precision import Precision
from goldref.results.modules import ModuleResult
from goldref.results.text import printable
from goldref.tools.audit.cases import SUFFIX, made_folder, write_case
from goldref.tools.audit.causes import explain, overflow_of
from goldref.tools.audit.extremes import has_poison, peak
from goldref.tools.audit.judging import Judged, judge
from goldref.tools.audit.observation import Audited, Basis, ModuleCall, Observation, Observed
from goldref.tools.audit.report import AuditReport, Finding

#: Only so many findings get a search for their cause, and a saved case: a faulty backend fails in every layer.
_MOST_EXPLAINED, _MOST_SAVED = 3, 20
_LONGEST_STEM = 120


@dataclass
class _Call:
    """What is known of one module call."""

    call: ModuleCall
    ratio: float | None = None
    has_passed: bool = False
    has_failed: bool = False
    #: Why the run's own ops were not all judged, and why the reference's verdict is missing.
    gaps: list[str] = field(default_factory=list)
    reference_gaps: list[str] = field(default_factory=list)
    is_compared: bool = False

    @property
    def reasons(self) -> list[str]:
        """A comparison with the reference makes up for ops that could not be followed."""
        return self.reference_gaps + ([] if self.is_compared and not self.reference_gaps else self.gaps)

    @property
    def is_judged(self) -> bool:
        return self.has_failed or (self.has_passed and not self.reasons)


class Tally:
    def __init__(self, audited: Audited, precision: Precision, folder: Path | None) -> None:
        self._audited, self._precision, self._folder = audited, precision, folder
        self._calls: dict[int, _Call] = {}
        self._modules: dict[str, ModuleResult] = {}
        self._findings: dict[str, tuple[int, Finding]] = {}
        #: Where a NaN or an infinity first appeared, with no failure to account for it.
        self._spoiled: Observed | None = None
        #: The first such observation of the latest call that had one.
        self._tentative: Observed | None = None

    def add(self, observed: Observed) -> None:
        seen = observed.seen
        call = self._calls.setdefault(seen.call.number, _Call(seen.call))
        self._modules.setdefault(seen.call.module, ModuleResult(seen.call.module, seen.call.kind))
        if seen.is_spoiled:
            self._spoiled = self._spoiled or observed
            return
        if seen.is_tentative:
            if not (self._tentative and self._tentative.seen.call == seen.call):
                self._tentative = replace(observed, seen=replace(seen, is_tentative=False, covers=()))
            return
        if seen.basis is Basis.OP:
            self._measure(observed)
        judged = judge(observed, self._precision)
        found = judged.found
        if seen.basis is Basis.REFERENCE and found.verdict is not Verdict.PASS:
            first, self._tentative = self._tentative, None
            if first and first.seen.call == seen.call:
                self.add(first)
        if found.verdict is Verdict.FAIL:
            if seen.basis is Basis.REFERENCE and self._is_blamed_elsewhere(observed):
                call.reference_gaps.append("a fault in a module that it calls shows here too")
            elif seen.blamed:
                self._modules.setdefault(seen.blamed.module, ModuleResult(seen.blamed.module, seen.blamed.kind))
                observed = replace(observed, seen=replace(seen, call=seen.blamed, blamed=None, leads=()))
                self._fail(self._calls.setdefault(seen.blamed.number, _Call(seen.blamed)), observed, judged)
            else:
                self._fail(call, observed, judged)
        elif found.verdict is Verdict.PASS:
            # Positions and masks alone show nothing of a model's numbers.
            call.has_passed |= seen.is_same or any(x.dtype.name in FLOAT_FORMATS for x in observed.outputs)
            call.is_compared |= seen.basis is Basis.REFERENCE
        elif reason := _reason(observed, found):
            (call.reference_gaps if seen.basis is Basis.REFERENCE else call.gaps).append(reason)
        if found.ratio is not None and found.verdict is Verdict.PASS:
            call.ratio = max(call.ratio or 0.0, found.ratio)

    def _is_blamed_elsewhere(self, observed: Observed) -> bool:
        return any(self._calls[x].has_failed for x in observed.seen.covers if x in self._calls)

    def _measure(self, observed: Observed) -> None:
        seen, module = observed.seen, self._modules[observed.seen.call.module]
        for x in (x for x in observed.outputs if x.dtype.name in FLOAT_FORMATS):
            assert seen.program
            if (largest := peak(x, self._audited.dtype)) > module.peak:
                module = replace(module, peak=largest, peak_at=printable(seen.program.steps[0].source))
            if x.dtype.name == self._audited.dtype:
                module = replace(module, stored_peak=max(module.stored_peak, largest))
        self._modules[seen.call.module] = module

    def _fail(self, call: _Call, observed: Observed, judged: Judged) -> None:
        seen, found, call.has_failed = observed.seen, judged.found, True
        if seen.call.module in self._findings:
            return
        causes = explain(observed, judged, self._precision, in_depth=len(self._findings) < _MOST_EXPLAINED)
        if seen.cause == "range" and (over := overflow_of(judged)):  # No tensor of the run held it.
            module = self._modules[seen.call.module]
            peaks: dict[str, Any] = {name: max(getattr(module, name), over[0]) for name in ("peak", "stored_peak")}
            self._modules[seen.call.module] = replace(module, **peaks)
        where = f" ({judged.part.where})" if judged.part and judged.part.where else ""
        lines = [f"{_headline(seen, found.output)}{where}", found.message, *(f"diagnosis: {x}" for x in causes)]
        lines += [f"lead: {x}" for x in seen.leads]
        path = self._saved(observed) if self._folder and seen.program and len(self._findings) < _MOST_SAVED else None
        if path:
            declared = [f"--precision={x}" for x in self._precision.words() if self._precision != Precision()]
            lines.append(f"replay: {shlex.join(['goldref', 'audit', f'--replay={path}', *declared])}")
        message = printable("\n  ".join(filter(None, lines)))
        head = (seen.call.module, message, seen.call.kind, seen.what if seen.basis is Basis.OP else None)
        finding = Finding(*head, seen.call.step, found.check or "", found.ratio, tuple(causes), path)
        self._findings[seen.call.module] = seen.order, finding

    def _saved(self, observed: Observed) -> Path:
        assert self._folder
        stem = re.sub(r"[^\w.-]", "_", observed.seen.call.module or "model", flags=re.ASCII)[:_LONGEST_STEM]
        # So that no other run's finding is overwritten.
        digest = zlib.crc32(b"".join([repr(observed.seen).encode(), *(x.tobytes() for x in observed.outputs)]))
        path = made_folder(self._folder) / f"{stem.lstrip('.-')}-{digest:08x}{SUFFIX}"
        write_case(path, self._audited, observed)
        return path

    def report(self, audited: Audited) -> AuditReport:
        """`audited` also has what only the end of the run shows."""
        is_explained = any(x.check == "finite" for _, x in self._findings.values())
        if audited.is_spoiled and self._spoiled and not is_explained:
            seen = self._spoiled.seen
            found = OutputResult("", Verdict.FAIL, f"{seen.remark}, and it reaches the model's output", "finite")
            self._fail(self._calls[seen.call.number], self._spoiled, Judged(found))
        by_module: dict[str, list[_Call]] = {}
        for call in (self._calls[number] for number in sorted(self._calls)):
            if call.has_passed or call.has_failed or call.reasons:
                by_module.setdefault(call.call.module, []).append(call)
        findings = [x for _, x in sorted(self._findings.values(), key=lambda x: x[0])]
        modules = [self._summed(name, calls) for name, calls in by_module.items()]
        results = [self._result(x, by_module[x.name], audited.dtype) for x in modules]
        causes = [replace(y, case_ids=(x.module or ModuleResult.ROOT,)) for x in findings for y in x.diagnoses]
        return AuditReport.of(audited, self._precision, findings, modules, results, causes)

    def _summed(self, name: str, calls: list[_Call]) -> ModuleResult:
        return replace(self._modules[name], calls=len(calls), judged=sum(x.is_judged for x in calls))

    def _result(self, module: ModuleResult, calls: list[_Call], dtype: str) -> Result:
        head = (module.label, "module", dtype)
        ratio = max((x.ratio for x in calls if x.ratio is not None), default=None)
        if module.name in self._findings:
            finding = self._findings[module.name][1]
            return Result(*head, Verdict.FAIL, finding.message, finding.check, finding.ratio)
        if reasons := Counter(reason for x in calls for reason in x.reasons):
            return Result(*head, Verdict.UNSUPPORTED, printable("; ".join(reasons)), ratio=ratio)
        return Result(*head, Verdict.PASS, ratio=ratio)


def _reason(observed: Observed, found: OutputResult) -> str:
    """Why it has no verdict. None for an op whose exact result is not finite either, which its module answers for."""
    if found.verdict is Verdict.INCONCLUSIVE and any(map(has_poison, observed.inputs)):
        return "its inputs were not finite"
    is_lost = any(x.dtype.name in FLOAT_FORMATS and (has_poison(x) or has_poison(-x)) for x in observed.outputs)
    return "" if found.verdict is Verdict.INCONCLUSIVE and is_lost else found.message


def _headline(seen: Observation, output: str) -> str:
    call = seen.call
    lead = f"{call.module or ModuleResult.ROOT} ({call.kind}){f', in decode step {call.step}' if call.step else ''}"
    if seen.basis is Basis.OP:
        assert seen.program
        return f"{lead}: {seen.what} is wrong on the {seen.device} backend, at {seen.program.steps[0].source}"
    if seen.basis is Basis.REFERENCE:
        return f"{lead}: it differs from the reference in {output if output in seen.names else seen.what}"
    return f"{lead}: it differs from its own code in float64, in {seen.what}" if seen.program else lead
