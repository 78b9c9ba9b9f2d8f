"""Judging the outputs that a program wrote. Each case runs as it would on a kernel, and the files answer its calls."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from goldref.api import select_cases
from goldref.declare import Declarations
from goldref.diagnosis.inquiry import Inquiry
from goldref.errors import UsageError
from goldref.exchange.causes import causes_in_outputs
from goldref.exchange.manifest import FILE_NAME, ListedCall, Manifest, read_manifest
from goldref.exchange.program import Program, unanswered
from goldref.exchange.rehearsal import fingerprint
from goldref.exchange.tensor_files import MAX_BYTES, file_in, inspect_tensor, refusing
from goldref.judge.call import Call, Outputs
from goldref.judge.case import TIERS, Case
from goldref.judge.op import OutputSpec
from goldref.judge.trial import judge
from goldref.judge.verdict import Result, Verdict
from goldref.reference.formats import Array
from goldref.report import Report
from goldref.reports.record import Sheet
from goldref.terminal import with_progress

_MOST_REFUSALS = 10
_REASON_BYTES = 300


@dataclass(frozen=True, eq=False)
class _Reply:
    """What the program made of one call: its outputs, of which some may be missing, or its reason for declining."""

    listed: ListedCall
    readers: dict[str, Callable[[], Array] | None]
    declined: str | None

    @property
    def missing(self) -> list[str]:
        return [self.listed.outputs[name].file for name, reader in self.readers.items() if reader is None]


class _FolderReport(Report):
    def sheet(self, *, evidence: bool = False) -> Sheet:
        """With heat maps, but with no reproducers or range curves, for which the kernel must be called again."""
        sheet = super().sheet(evidence=evidence)
        findings = tuple(replace(finding, reproducer=None) for finding in sheet.diagnoses)
        return replace(sheet, framework="files", diagnoses=findings, curves=())


def judge_folder(
    folder: Path,
    *,
    name: str | None = None,
    cases: Iterable[str] | None = None,
    max_bytes: int = MAX_BYTES,
    diagnose: bool = True,
    **declarations: Unpack[Declarations],
) -> Report:
    """Declarations are laid over those of the export. Raises UsageError, before any judging, if a file is unfit."""
    manifest = read_manifest(folder)
    program = _program(folder, manifest, name or folder.resolve().name, declarations)
    chosen = _cases(folder, manifest, program, cases)
    replies = _replies(folder, manifest, chosen, max_bytes)
    results = tuple(
        _result(folder, manifest, program, case, replies[case.id])
        for case in with_progress(chosen, f"{manifest.op} {manifest.dtype}")
    )
    judged = [x for x in results if x.verdict is not Verdict.UNSUPPORTED and x.check != "missing"]
    every_reply = [reply for result in judged for reply in replies[result.case_id]]

    def look_up(call: Call, specs: Sequence[OutputSpec]) -> Outputs:
        reply = _reply_to(call, every_reply)
        return _read(reply, specs) if reply else unanswered()

    program = replace(program, answer=look_up)
    diagnoses = causes_in_outputs(Inquiry(program, manifest.dtype, manifest.seed, judged)) if diagnose else []
    return _FolderReport(program, manifest.dtype, manifest.seed, results, diagnoses, manifest.tier)


def _program(folder: Path, manifest: Manifest, name: str, overrides: Declarations) -> Program:
    exported: dict[str, Any] = asdict(manifest.declarations)
    with refusing(folder / FILE_NAME):
        Program.declared_as(manifest.op, name, manifest.features, **exported)
    given: dict[str, Any] = {key: value for key, value in overrides.items() if value is not None}
    tables: dict[str, Any] = {key: {**exported[key], **given.get(key, {})} for key in ("conventions", "limits")}
    return Program.declared_as(manifest.op, name, manifest.features, **exported | given | tables)


def _cases(folder: Path, manifest: Manifest, program: Program, patterns: Iterable[str] | None) -> list[Case]:
    listed = {*(call.case for call in manifest.calls), *manifest.left_out}
    known = [case for case in program.op.cases(TIERS[-1]) if case.id in listed and manifest.dtype in case.dtypes]
    if strangers := sorted(listed - {case.id for case in known}):
        raise UsageError(
            f"cannot use {folder / FILE_NAME}: this goldref has no {manifest.dtype} case {strangers[0]!r}; "
            "judge with the version that exported it"
        )
    return select_cases(program.op, known, manifest.dtype, f"exported {manifest.tier}", patterns)


def _replies(folder: Path, manifest: Manifest, cases: Sequence[Case], max_bytes: int) -> dict[str, list[_Reply]]:
    replies: dict[str, list[_Reply]] = {case.id: [] for case in cases}
    refusals = []
    for call in manifest.calls:
        try:
            if call.case in replies:
                readers = {name: inspect_tensor(folder, tensor, max_bytes) for name, tensor in call.outputs.items()}
                replies[call.case].append(_Reply(call, readers, _reason(folder, call.unsupported)))
        except UsageError as error:
            refusals.append(str(error))
    if refusals:
        rest = len(refusals) - _MOST_REFUSALS
        raise UsageError("\n".join(refusals[:_MOST_REFUSALS]) + (f"\nand {rest} more files" if rest > 0 else ""))
    return replies


def _reason(folder: Path, name: str) -> str | None:
    with refusing(folder / name):
        if not (path := file_in(folder, name)):
            return None
        with path.open("rb") as file:
            text = file.read(_REASON_BYTES).decode("utf-8-sig", errors="replace")
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split()) or "no reason given"


def _result(folder: Path, manifest: Manifest, program: Program, case: Case, replies: list[_Reply]) -> Result:
    def unjudged(verdict: Verdict, message: str, check: str | None = None) -> Result:
        return Result(case.id, case.kind, manifest.dtype, verdict, message, check)

    if not replies:
        return unjudged(Verdict.UNSUPPORTED, f"not exported: {manifest.left_out[case.id]}")
    # Once it has declined one call of a case, the later ones may lack their inputs.
    lacking = next((reply for reply in replies if reply.missing), None)
    if lacking and lacking.declined is None:
        return unjudged(Verdict.FAIL, f"the program did not write {folder / lacking.missing[0]}", "missing")

    unused, used = list(replies), []

    def next_reply(call: Call, specs: Sequence[OutputSpec]) -> Outputs:
        if not (reply := _reply_to(call, unused)) or set(reply.readers) != {spec.name for spec in specs}:
            raise UsageError(
                f"cannot use {folder / FILE_NAME}: {case.id} makes a call that it does not list. Give `goldref export` "
                "the limits and conventions that change inputs, and judge with the version that exported it."
            )
        unused.remove(reply)
        used.append(reply)
        return _read(reply, specs)

    result = judge(replace(program, answer=next_reply), case, manifest.dtype, manifest.seed)
    if result.verdict is not Verdict.FAIL:
        return unjudged(Verdict.UNSUPPORTED, f"the program declined: {lacking.declined}") if lacking else result
    files = dict.fromkeys(str(folder / tensor.file) for tensor in used[-1].listed.outputs.values())
    return replace(result, message=f"{result.message}\n  last read: {', '.join(files)}")


def _reply_to(call: Call, replies: Sequence[_Reply]) -> _Reply | None:
    prints = {carried: fingerprint(call, carried) for carried in {tuple(reply.listed.carried) for reply in replies}}
    fitting = (x for x in replies if all(name in call.options for name in x.listed.carried))
    return next((x for x in fitting if prints[tuple(x.listed.carried)] == x.listed.fingerprint), None)


def _read(reply: _Reply, specs: Sequence[OutputSpec]) -> Outputs:
    readers = [reader for spec in specs if (reader := reply.readers[spec.name])]
    return tuple(reader() for reader in readers) if len(readers) == len(specs) else unanswered()
