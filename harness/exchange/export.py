"""Writing an op's cases into a folder, for a program in any language to answer."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Unpack

from goldref.api import select_cases, whole_seed
from goldref.declare import Declarations
from goldref.errors import UsageError, require_choice
from goldref.exchange.manifest import FILE_NAME, Declared, ListedCall, Manifest
from goldref.exchange.program import Program
from goldref.exchange.rehearsal import Step, rehearse
from goldref.exchange.tensor_files import CONTAINERS, Tensor, write_tensors
from goldref.files import write_whole
from goldref.judge.case import Case
from goldref.judge.verdict import UnsupportedError
from goldref.reference.formats import DTYPES
from goldref.registry import load_op
from goldref.terminal import with_progress


def export(
    op: str,
    folder: Path,
    *,
    container: str = "safetensors",
    dtype: str = "float32",
    seed: int = 0,
    tier: str = "quick",
    cases: Iterable[str] | None = None,
    features: Sequence[str] | None = None,
    **declarations: Unpack[Declarations],
) -> Manifest:
    """`features` are by default those that `**options` would take. Declarations must be plain data."""
    definition, seed = load_op(op), whole_seed(seed)
    if features is None:
        features = [name for name in definition.features if name not in definition.extensions]
    program = Program.declared_as(op, "program", features, **declarations)
    require_choice("dtype", dtype, DTYPES)
    require_choice("format", container, CONTAINERS)
    available = [case for case in definition.cases(tier) if dtype in case.dtypes]
    chosen = [x for x in select_cases(definition, available, dtype, tier, cases) if cases or program.takes_on(x)]

    manifest = Manifest(op, dtype, seed, tier, list(features), _declared(program), left_out={}, calls=[])
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty, and old outputs would be taken for new ones; name a new folder")
        for case in with_progress(chosen, f"{op} {dtype}"):
            try:
                steps = rehearse(program, case, dtype, seed)
            except UnsupportedError as reason:
                manifest.left_out[case.id] = str(reason)
                continue
            for part in ("inputs", "outputs"):
                (folder / part).mkdir(parents=True, exist_ok=True)
            manifest.calls.extend(_written(folder, container, program, case, steps, first=len(manifest.calls)))
        if not manifest.calls:
            raise UsageError(f"no case can be exported: {'; '.join(dict.fromkeys(manifest.left_out.values()))}")
        # Last, so that an export that was cut short is never taken for a whole one.
        write_whole(folder / FILE_NAME, manifest.to_bytes())
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from error
    return manifest


def _declared(program: Program) -> Declared:
    precision = program.declared or []
    listed = list(precision) if isinstance(precision, list | tuple) else [precision]
    return Declared(listed, dict(program.conventions), dict(program.limits), program.form, program.deterministic)


def _written(
    folder: Path, container: str, program: Program, case: Case, steps: list[Step], first: int
) -> Iterator[ListedCall]:
    """The steps of one case. A tensor that several of them take is written once."""
    written: dict[tuple[object, ...], Tensor] = {}
    outputs: list[dict[str, Tensor]] = []
    defaults = {name: x for name, x in program.op.features.items() if program.supports(name) and x is not None}
    for number, step in enumerate(steps, start=first):
        # The number keeps apart names that differ only in capitals, which some file systems confuse.
        stem = f"{number:04}-{re.sub(r'[^A-Za-z0-9_-]', '_', case.name)}"
        inputs, fresh = {}, []
        for name, x in step.call.tensors.items():
            if name in step.carried:
                source, output = step.carried[name]
                inputs[name] = outputs[source][output]
                continue
            content = (name, x.dtype, x.shape, hashlib.sha256(x.tobytes()).digest())
            if content not in written:
                written[content] = Tensor.planned(container, f"inputs/{stem}", name, x.dtype.name, x.shape)
                fresh.append((written[content], x))
            inputs[name] = written[content]
        write_tensors(folder, fresh)
        outputs.append(
            {x.name: Tensor.planned(container, f"outputs/{stem}", x.name, x.dtype, x.shape) for x in step.outputs}
        )
        options, declining = defaults | step.call.scalars, f"outputs/{stem}.unsupported"
        yield ListedCall(case.id, options, inputs, outputs[-1], list(step.carried), declining, step.fingerprint)
