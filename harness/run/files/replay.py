"""Judging the outputs that a program wrote. Each case runs as it would on a kernel, and the files answer its calls."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from goldref.errors import UsageError
from goldref.judge.executor import Executor, Request
from goldref.judge.subject import Subject
from goldref.judge.trial import Trial
from goldref.judge.verdict import FailureError, UnsupportedError
from goldref.kernels.backend import Device
from goldref.ops.call import Call, Outputs
from goldref.ops.case import Case
from goldref.ops.op import Op
from goldref.reference.formats import widen
from goldref.run.files.calls import ListedCall, Reply, fingerprint, interface_of
from goldref.run.files.dry_run import dry_run
from goldref.run.files.export import program
from goldref.run.files.manifest import FILE_NAME, Declared, Manifest
from goldref.run.files.tensor_files import inspect_tensor, refusing
from goldref.run.options import Options
from goldref.run.own_call import canonical_call
from goldref.run.plan import KernelCase, Plan, require_matches, selected

_MOST_REFUSALS = 10
_UNLISTED = "makes a call that it does not list"
_CHANGED = "this version makes the case differently, so each exported call was judged alone, from its input files"


class Replay(Executor):
    is_live = False

    def __init__(self, op: Op, manifest: Manifest, ran_on: str) -> None:
        self.interface, self._ran_on = interface_of(op, manifest.features), ran_on
        self.replies: dict[str, list[Reply]] = defaultdict(list)
        #: Those that the current case has yet to use. Outside a case, any reply answers.
        self._unused: list[Reply] | None = None
        self.last: Reply | None = None

    @contextmanager
    def on_case(self, case: Case) -> Iterator[None]:
        self._unused = list(self.replies[case.id]) if case.id in self.replies else None
        try:
            yield
        finally:
            self._unused = None

    def call(self, request: Request) -> Outputs:
        call = request.call
        replies = [x for case in self.replies.values() for x in case] if self._unused is None else self._unused
        prints = {carried: fingerprint(call, carried) for carried in {tuple(x.listed.carried) for x in replies}}
        fitting = (x for x in replies if all(name in call.options for name in x.listed.carried))
        self.last = next((x for x in fitting if prints[tuple(x.listed.carried)] == x.listed.fingerprint), None)
        if not self.last:
            raise UnsupportedError("it gave no answer to this call")
        replies.remove(self.last)
        return self.last.read()

    def device(self) -> Device:
        return Device(self._ran_on, "outputs read from files", emulated=False)


def plan_replay(
    op: Op,
    folder: Path,
    manifest: Manifest,
    options: Options,
    name: str,
    ran_on: str,
    overrides: Mapping[str, Any],
    limit: int,
) -> Plan:
    """`overrides` are laid over the export's declarations. Raises UsageError if a file is unfit or over `limit`."""
    with refusing(folder / FILE_NAME):
        replay = Replay(op, manifest, ran_on)
        exported = program(op, replay, name, manifest.declarations)
    tables = {key: vars(manifest.declarations)[key] | overrides.get(key, {}) for key in ("conventions", "limits")}
    subject = program(op, replay, name, Declared(**{**vars(manifest.declarations), **overrides, **tables}))

    listed = dict.fromkeys([*(call.case for call in manifest.calls), *manifest.left_out])
    named = filter(None, (op.case_named(x.partition("/")[2]) for x in listed))
    known = {case.id: case for case in (*op.aimed_cases, *named) if manifest.dtype in case.dtypes}
    template = replace(op.aimed_cases[0], kind="exported", options={}, golden=False, dtypes=())
    cases = [case for case in known.values() if case.id in listed]
    cases += [replace(template, name=x.partition("/")[2]) for x in listed if x not in known]
    require_matches([replace(case, dtypes=options.dtypes) for case in cases], options)
    cases = [case for case in selected(cases, options) if options.shard.holds(case.id, manifest.dtype)]
    _inspect(folder, manifest, {case.id for case in cases}, replay, limit)

    def ready(case: Case) -> Case:
        if not (replies := replay.replies.get(case.id)):
            return replace(case, procedure=partial(_refuse, manifest.left_out[case.id]), golden=False)
        calls = [(x.listed.fingerprint, list(x.listed.outputs)) for x in replies]
        if (now := _calls(subject, case, manifest)) != calls:
            is_cut = not manifest.digest and now[: len(calls)] == calls and case.id == manifest.calls[-1].case
            if is_cut or _calls(exported, case, manifest) == calls:
                fix = "Give `goldref export` the limits and conventions that change inputs, and keep every call."
                raise UsageError(f"cannot use {folder / FILE_NAME}: {case.id} {_UNLISTED}. {fix}")
            case = _from_files(folder, exported, case, replies, limit)
        return replace(case, procedure=partial(_with_every_reply, case.procedure, folder, replay, replies))

    return Plan([KernelCase(subject, ready(case), manifest.dtype) for case in cases], digest=manifest.contents + name)


def _inspect(folder: Path, manifest: Manifest, cases: set[str], replay: Replay, max_bytes: int) -> None:
    refusals = []
    for call in (call for call in manifest.calls if call.case in cases):
        try:
            replay.replies[call.case].append(Reply.of(folder, call, max_bytes))
        except UsageError as error:
            refusals.append(str(error))
    if refusals:
        rest = len(refusals) - _MOST_REFUSALS
        raise UsageError("\n".join(refusals[:_MOST_REFUSALS]) + (f"\nand {rest} more files" if rest > 0 else ""))


def _calls(subject: Subject, case: Case, manifest: Manifest) -> list[tuple[str, list[str]]]:
    """The fingerprint and the outputs of each call that the case makes now, if there still is such a case."""
    with suppress(UnsupportedError):
        steps = dry_run(subject, case, manifest.dtype, manifest.seed) if case.dtypes else []
        return [(step.fingerprint, [spec.name for spec in step.request.outputs]) for step in steps]
    return []


def _refuse(reason: str, trial: Trial, call: Call) -> None:
    raise UnsupportedError(f"not exported: {reason}")


def _with_every_reply(
    procedure: Any, folder: Path, replay: Replay, replies: Sequence[Reply], trial: Trial, call: Call
) -> None:
    """An output that is missing fails even if no check would read it. After a call is declined, later ones may be."""
    lacking = next((x for x in replies if not all(x.readers.values())), replies[0])
    if lacking.declined is None:
        lacking.require_outputs(folder)
    replay.last = None
    try:
        procedure(trial, call)
    except FailureError as failure:
        files = dict.fromkeys(str(folder / x.file) for x in replay.last.listed.outputs.values()) if replay.last else ()
        failure.args = (str(failure) + f"\n  last read: {', '.join(files)}" * bool(files),)
        raise
    lacking.require_outputs(folder)


def _from_files(folder: Path, subject: Subject, case: Case, replies: Sequence[Reply], max_bytes: int) -> Case:
    """A case that has changed or gone since the export. Its invariants are unknown, but each call has its budget."""
    op = subject.op

    def inputs(listed: ListedCall) -> Call:
        readers = {name: inspect_tensor(folder, tensor, max_bytes) for name, tensor in listed.inputs.items()}
        with refusing(folder / FILE_NAME):
            if not all(readers.values()):
                raise UsageError(f"{case.id} has changed since the export, so its files in inputs/ are needed too")
            arrays = {name: reader() for name, reader in readers.items() if reader}
            call = canonical_call(op, listed.options | arrays, subject.conventions)
            if list(listed.outputs) != [spec.name for spec in op.outputs(call)]:
                raise UsageError(f"{case.id} {_UNLISTED}: its outputs are not those of {op.name}")
        return call

    def each_call_conforms(trial: Trial, first: Call) -> None:
        trial.note(_CHANGED)
        for reply in replies:
            outputs = reply.read()
            call = first if reply is replies[0] else inputs(reply.listed)
            # Among several calls, one with NaN is there to spoil the next.
            if len(replies) == 1 or not any(np.isnan(call.wide(name)).any() for name in call.tensors):
                trial.conforms(call, tuple(map(widen, op.to_canonical(call, outputs, subject.conventions))))

    first = inputs(replies[0].listed)
    stored = replace(case, sizes=op.sizes_of(first), options={}, golden=False, dtypes=(first.dtype,))
    return replace(stored, family=lambda *_: inputs(replies[0].listed), procedure=each_call_conforms)
