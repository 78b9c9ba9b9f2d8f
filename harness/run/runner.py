"""The one runner: from a test to its result, with a ruined process contained and known failures marked."""

import traceback
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from goldref.judge.record import Record
from goldref.judge.subject import Subject
from goldref.judge.trial import Mode, advisory, examine
from goldref.judge.verdict import LOSSES, Result, Verdict
from goldref.results.model import KernelResults
from goldref.results.text import printable
from goldref.run.explain import diagnosed, with_evidence
from goldref.run.known_failures import KnownFailure, read_known_failures
from goldref.run.options import Options
from goldref.run.plan import KernelCase
from goldref.run.worker import REFUSALS

#: A kernel with a race fails now and then, but a poisoned process fails every time.
_CANARY_CALLS = 3
_FREE_RESTARTS = 4

#: The command that runs one test again.
Rerun = Callable[[KernelCase], str]


def sheet_of(subject: Subject, dtype: str, *results: Result, left_out: int = 0) -> KernelResults:
    head = (subject.name, subject.op.name, dtype, subject.framework, subject.declarations)
    return KernelResults(*head, results, caveats=subject.caveats, left_out=left_out)


class Runner:
    def __init__(self, options: Options, rerun: Rerun | None = None, mode: Mode = Mode.VERDICT) -> None:
        self.options, self.rerun, self._mode = options, rerun, mode
        self.known = read_known_failures(*options.known_failures)
        #: By kernel: the cheapest test that has passed, and how often it raised before any had.
        self._canaries: dict[Subject, KernelCase] = {}
        self._blind_exceptions: Counter[Subject] = Counter()
        self._is_suspect = False

    def judge(self, test: KernelCase) -> Result:
        return self.examine(test)[0]

    def examine(self, test: KernelCase) -> tuple[Result, Record | None]:
        """There is no record if goldref itself failed."""
        result, record = self._attempt(test)
        if result.check in ("crash", "error") and self._is_suspect:
            # An earlier failure left the process in doubt, and has had its blame.
            self._is_suspect = False
            result, record = self._attempt(test)
        if result.verdict is Verdict.PASS:
            self._canaries[test.subject] = min(self._canaries.get(test.subject, test), test, key=lambda x: x.case.work)
            self._is_suspect = False
        elif result.verdict is Verdict.FAIL:
            if result.check not in LOSSES and test.subject.executor.isolated:
                result = self._contained(test.subject, result)
            if record and not self.options.strict and result.check not in LOSSES:
                result = replace(result, advisory=advisory(test.way, record, self.options.seed))
            rerun = f"\n  rerun: {self.rerun(test)}" if self.rerun else ""
            result = self._excused(test, replace(result, message=result.message + rerun))
        return replace(result, message=printable(result.message)), record

    def explained(
        self,
        tests: Sequence[KernelCase],
        sheet: KernelResults,
        *,
        diagnose: bool = True,
        illustrate: bool = False,
        curves: bool = False,
    ) -> KernelResults:
        """One kernel's results in one dtype, with the diagnoses and the evidence that are wanted."""
        options, by_id = self.options, {test.case.id: test for test in tests}
        subject, cases = tests[0].subject, [test.case for test in tests]
        if (diagnose and options.diagnose) or any(
            x.diagnoses for result in sheet.failures for x in self._entries(subject, result)
        ):
            sheet = diagnosed(subject, sheet, options.seed, cases, known_too=options.diagnose_known)
            kinds = {case_id: [found.kind] for found in sheet.diagnoses for case_id in found.case_ids}
            marked = (self._excused(by_id[x.case_id], x, kinds.get(x.case_id, ())) for x in sheet.results)
            sheet = replace(sheet, results=tuple(marked))
        return with_evidence(subject, sheet, options.seed, cases, illustrate=illustrate, curves=curves)

    def _entries(self, subject: Subject, result: Result) -> list[KnownFailure]:
        return [entry for entry in self.known if entry.may_excuse(subject.name, result)]

    def _excused(self, test: KernelCase, result: Result, diagnoses: Collection[str] | None = None) -> Result:
        for entry in self._entries(test.subject, result):
            # An entry that names diagnoses waits until there are some. The others have had their turn by then.
            if (entry.diagnoses or diagnoses is not None) and not set(entry.diagnoses or ()) & set(diagnoses or ()):
                continue
            declared = test.subject.declaring(declared=[test.subject.declared, entry.precision])
            if not entry.precision or self._attempt(test._replace(subject=declared))[0].verdict is not Verdict.FAIL:
                return replace(result, known=entry.reason)
        return result

    def _attempt(self, test: KernelCase) -> tuple[Result, Record | None]:
        try:
            record = examine(test.way, test.case, test.dtype, self.options.seed, mode=self._mode)
        except Exception as error:
            if isinstance(error, REFUSALS) or not test.subject.executor.isolated:
                raise
            message = f"goldref could not judge this case, so it is no pass\n{traceback.format_exc().strip()}"
            head = (test.case.id, test.case.kind, test.dtype, Verdict.FAIL)
            return Result(*head, message, "error", backward=test.backward), None
        return record.result(), record

    def _contained(self, subject: Subject, result: Result) -> Result:
        """Replace the process if the failure has ruined it. A new one for every failure would cost seconds each."""
        if canary := self._canaries.get(subject):
            for _ in range(_CANARY_CALLS):
                if (again := self._attempt(canary)[0]).verdict is not Verdict.FAIL:
                    return result
                if again.check in LOSSES:
                    break
            subject.executor.close()
            remark = f"after it, {canary.case.id} failed though it had passed, so the process was replaced"
            check = "poison" if again.check in (*LOSSES, "exception") else result.check
            return replace(result, message=f"{result.message}\n  {remark}", check=check)
        if result.check in ("exception", "side-effect"):
            # With no pass to repeat, a poisoned process looks like a kernel that always raises; so restart ever less.
            self._blind_exceptions[subject] += 1
            count = self._blind_exceptions[subject]
            self._is_suspect = count > _FREE_RESTARTS and count.bit_count() > 1
            if not self._is_suspect:
                subject.executor.close()
        return result
