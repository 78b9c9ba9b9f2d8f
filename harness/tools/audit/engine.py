"""Judging a model as it runs, or in two halves for two machines."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import gettempdir
from typing import Any, TypeVar
from uuid import uuid4

from goldref.errors import UsageError
from goldref.judge.cache import without_disk_cache
from goldref.judge.float_state import standard_floats
from goldref.judge.frameworks import load_framework
from goldref.reference.graph import NotModelledError
from goldref.reference.precision import Precision, PrecisionSpec
from goldref.results.origin import device_of
from goldref.terminal import with_progress
from goldref.tools.audit.cases import Capture, read_saved
from goldref.tools.audit.model_run import ModelRun
from goldref.tools.audit.observation import Basis, Observed
from goldref.tools.audit.programs import Playing
from goldref.tools.audit.report import AuditReport
from goldref.tools.audit.tally import Tally

Found = TypeVar("Found")
Place = str | PathLike[str]


def judged(run: ModelRun, precision: PrecisionSpec, cases: Place | None) -> AuditReport:
    folder = Path(cases or Path(gettempdir()) / f"goldref-audit-{uuid4().hex[:8]}")
    tally = Tally(run.audited, _declared(precision), folder.absolute())
    with _apart() as aside:
        output = run.watch(lambda observed: aside(tally.add, observed))
        return replace(aside(tally.report, run.audited), output=output)


def capture(folder: Place, run: ModelRun) -> int:
    """Keep all that `audit` would judge. Returns how many observations that is."""
    files = Capture(Path(folder))
    with _apart() as aside:
        run.watch(lambda observed: aside(files.add, run.audited, observed))
    files.finish(run.audited)
    return files.count


def replay(
    path: Place, *, precision: PrecisionSpec = None, device: str | None = None, cases: Place | None = None
) -> AuditReport:
    """Judge a capture, or one finding's case. With a `device`, each op is run again there, and that is judged."""
    audited, count, observations = read_saved(Path(path))
    if device:
        load_framework("torch", device)
        audited = replace(audited, device=device_of("torch", device))
    tally = Tally(audited, _declared(precision), Path(cases) if cases else None)
    with _apart() as aside:
        for _, observed in zip(with_progress(range(count), "audit"), observations, strict=True):
            if not device:
                aside(tally.add, observed)
            elif observed.seen.basis is Basis.OP or count == 1:
                aside(tally.add, _run_again(observed, device))
        return aside(tally.report, audited)


def _run_again(observed: Observed, device: str) -> Observed:
    seen, torch = observed.seen, load_framework("torch", device)
    if not seen.program:
        return observed
    if seen.basis is not Basis.OP:
        reason = "only an op can be run again from a file; for a module's code, audit the model with --module"
        return Observed(replace(seen, program=None, remark=reason, cause="", is_same=False, is_spoiled=False))
    try:
        outputs = Playing(seen.program, [torch.put(x) for x in observed.inputs], device).outputs()
    except (NotModelledError, RuntimeError) as error:
        return Observed(replace(seen, program=None, remark=f"it cannot be run again: {error}"))
    return Observed(replace(seen, device=device.partition(":")[0]), observed.inputs, [torch.get(x) for x in outputs])


def _declared(precision: PrecisionSpec) -> Precision:
    try:
        declared = Precision.of(precision)
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(str(error)) from error
    if declared.sites or declared.ceilings or declared.floors:
        raise UsageError("an audit has many ops, so its precision cannot name a site")
    return declared


@contextmanager
def _apart() -> Iterator[Callable[..., Any]]:
    """Calls a function on a thread that has none of the model's autocast, dispatch modes or floating-point flags."""

    def cleanly(function: Callable[..., Found], *arguments: Any) -> Found:
        with standard_floats(), without_disk_cache():
            return function(*arguments)

    with ThreadPoolExecutor(1) as pool:
        yield lambda *work: pool.submit(cleanly, *work).result()
