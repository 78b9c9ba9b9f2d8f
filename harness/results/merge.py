"""Putting shards together, and different runs side by side."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from goldref.diagnosis.finding import Diagnosis
from goldref.judge.verdict import Result, Verdict
from goldref.reference.formats import DTYPES
from goldref.results.matrix import op_order
from goldref.results.model import Document, KernelResults, Run

_SHARDS_NAMED = 20


def merge(runs: Iterable[Run]) -> Document:
    groups: dict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in runs:
        # Nothing says which tests an unplanned run had, so only its own copy is known to be the same run.
        device = repr(run.device) if run.shard_count == 1 else None
        groups[(*_identity(run).values(), device, run.plan or repr(run))].append(run)
    merged = [_joined(group) for group in groups.values()]
    gaps = [gap for run in merged for gap in _gaps(run, merged)]
    remarks = [remark for run, group in zip(merged, groups.values(), strict=True) for remark in _remarks(run, group)]
    return Document(tuple(merged), tuple(gaps), tuple(remarks))


def _identity(run: Run) -> dict[str, object]:
    """What all shards of one run have in common."""
    return {
        "backend": run.label,
        "tier": run.tier,
        "seed": run.seed,
        "number of shards": run.shard_count,
        "selection of tests": run.plan,
        "version of goldref": run.host.get("goldref"),
    }


def _gaps(run: Run, runs: Sequence[Run]) -> Iterator[str]:
    if count := run.shard_count - len(run.shards):
        missing = islice((x for x in range(1, run.shard_count + 1) if x not in run.shards), _SHARDS_NAMED)
        text = f"{run.title}: missing shard{'s' * (count > 1)} {', '.join(map(str, missing))}"
        text += " and more" * (count > _SHARDS_NAMED)
        strays = [x for x in runs if x is not run and x.backend == run.backend and len(x.shards) < x.shard_count]
        differences = {
            name: None for x in strays for name, value in _identity(x).items() if value != _identity(run)[name]
        }
        yield text + (f"; other shards are of a different run, with another {', '.join(differences)}" if strays else "")


def _remarks(run: Run, group: Sequence[Run]) -> Iterator[str]:
    for shard, count in sorted(Counter(shard for part in group for shard in part.shards).items()):
        if count > 1:
            what = f"shard {shard}" if run.shard_count > 1 else "the run"
            yield f"{run.title}: {what} is duplicated; each case counts once, with its worst result"
    for part in group:
        if part.device != run.device:
            libraries = ", ".join(f"{name} {version}" for name, version in part.device.libraries.items())
            yield f"{part.title}: had another device, libraries or settings: {part.device.name}, {libraries}"


def _joined(group: Sequence[Run]) -> Run:
    if len(group) == 1:  # It may hold two kernels of one name, which are not to be mixed.
        return group[0]
    group = sorted(group, key=lambda run: run.shards)
    shards = {shard for run in group for shard in run.shards}
    run, finished = pooled(group), {shard for run in group if not run.partial for shard in run.shards}
    return replace(run, sheets=collate(run.sheets), partial=shards != finished, shards=tuple(sorted(shards)))


def pooled(runs: Sequence[Run]) -> Run:
    """The first, with all that the others found."""
    return replace(
        runs[0],
        sheets=tuple(sheet for run in runs for sheet in run.sheets),
        started=min(run.started for run in runs),
        errors={name: text for run in runs for name, text in run.errors.items()},
        remarks=tuple(dict.fromkeys(remark for run in runs for remark in run.remarks)),
    )


def collate(sheets: Iterable[KernelResults]) -> tuple[KernelResults, ...]:
    """One sheet for each kernel, op, dtype and declaration, in an order that does not depend on who finished first."""
    groups: dict[tuple[object, ...], list[KernelResults]] = defaultdict(list)
    for sheet in sheets:
        dtype = [*DTYPES, sheet.dtype].index(sheet.dtype)
        groups[op_order(sheet.op), sheet.kernel, dtype, sheet.dtype, sheet.framework, sheet.declarations].append(sheet)
    return tuple(_one_sheet(groups[key]) for key in sorted(groups))


def _one_sheet(parts: Sequence[KernelResults]) -> KernelResults:
    entries = {x.case_id: x for x in sorted((x for part in parts for x in part.results), key=severity)}
    findings: dict[tuple[str, str], Diagnosis] = {}
    for found in (found for part in parts for found in part.diagnoses):
        first = findings.setdefault(claim := (found.kind, found.claim or found.text), found)
        findings[claim] = replace(
            first,
            case_ids=tuple(sorted({*first.case_ids, *found.case_ids})),
            reproducer=first.reproducer or found.reproducer,
            heat_map=first.heat_map or found.heat_map,
        )
    return replace(
        parts[0],
        results=tuple(entries[case_id] for case_id in sorted(entries)),
        diagnoses=tuple(findings.values()),
        curves=max((part.curves for part in parts), key=len),
    )


def severity(entry: Result) -> tuple[bool, bool, float]:
    return (entry.outcome == Verdict.FAIL, entry.outcome != Verdict.PASS, entry.ratio or 0.0)
