"""Judging anyone's function."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any

from goldref.conformance.gradients import backward_of
from goldref.declare import Declarations, KernelLike, declare
from goldref.diagnosis import diagnose as diagnosis
from goldref.errors import UsageError, require_choice
from goldref.judge.case import Case
from goldref.judge.op import Op
from goldref.judge.subject import Subject
from goldref.judge.trial import judge
from goldref.judge.verdict import Verdict
from goldref.reference.formats import DTYPES
from goldref.reference.precision import PrecisionSpec
from goldref.report import Report
from goldref.terminal import with_progress


def check(
    op: str,
    kernel: KernelLike,
    *,
    framework: str | None = None,
    dtype: str = "float32",
    seed: int = 0,
    device: str | None = None,
    precision: PrecisionSpec = None,
    conventions: Mapping[str, str] | None = None,
    form: str | None = None,
    deterministic: bool | None = None,
    limits: Mapping[str, Any] | None = None,
    tier: str = "quick",
    cases: str | Iterable[str] | None = None,
    gradients: bool = False,
    diagnose: bool = True,
) -> Report:
    """Run an op's cases on `kernel`, and judge each against the error of an honest kernel on the same input.

    Args:
        op: "matmul", "sdpa", "delta_rule", "moe", "polar_express" or "gdn_layer".
        kernel: A function with the op's signature. It may lack any keyword that has a default.
        framework: Whose arrays it takes and returns: "numpy" (the default), "torch", "jax" or "mlx".
        dtype: Of the inputs: "float32", "float16" or "bfloat16".
        seed: The inputs depend on this and on the case's id, and on nothing else.
        device: Where the framework is to put the inputs, such as "cuda".
        precision: A preset such as "tf32", a Precision, or several, for a kernel that rounds more than the default.
        conventions: Where it differs from the op's canonical meaning, such as {"alignment": "top-left"}.
        form: One algorithm to be held to, such as "recurrent", in place of the envelope of them all.
        deterministic: Fail, rather than note, bits that differ between equal calls.
        limits: The sizes that it takes, such as {"D": [64, 128], "Lq": "multiple of 128"}. Cases are fitted to them.
        tier: "quick", "full" or "huge".
        cases: Glob patterns for the ids of the cases to run.
        gradients: Run the "gradients-*" cases too, on the kernel as its framework differentiates it.
        diagnose: Find the causes of any failures, which takes up to a few hundred more calls.

    Raises:
        UsageError: If the arguments, or the kernel's signature, leave nothing to judge. A wrong kernel never raises.
    """
    declarations = Declarations(
        framework=framework,
        device=device,
        precision=precision,
        conventions=conventions,
        form=form,
        deterministic=deterministic,
        limits=limits,
    )
    subject = declare(op, kernel, **declarations)
    require_choice("dtype", dtype, DTYPES)
    seed = whole_seed(seed)

    again = {"dtype": dtype, "seed": seed} | {key: value for key, value in declarations.items() if value}
    name = subject.name if subject.name.isidentifier() else "kernel"
    backward = backward_of(subject) if gradients else None
    results = []
    for way, case in with_progress(planned_cases(subject, backward, dtype, tier, cases), f"{op} {dtype}"):
        result = judge(way, case, dtype, seed)
        if result.verdict is Verdict.FAIL:
            keywords = again | ({"tier": case.tier} if case.tier != "quick" else {}) | {"cases": case.id}
            keywords |= {"gradients": True} if way is backward else {}
            arguments = ", ".join(f"{key}={value!r}" for key, value in keywords.items())
            result = replace(result, message=f"{result.message}\n  rerun: goldref.check({op!r}, {name}, {arguments})")
        results.append(result)
    diagnoses = diagnosis.diagnose(subject, dtype, seed, results, backward) if diagnose else []
    return Report(subject, dtype, seed, tuple(results), diagnoses, tier)


def whole_seed(seed: object) -> int:
    if not isinstance(seed, Integral):
        raise UsageError(f"seed is {seed!r}; give an integer")
    return int(seed)


def planned_cases(
    subject: Subject, backward: Subject | None, dtype: str, tier: str, patterns: str | Iterable[str] | None
) -> list[tuple[Subject, Case]]:
    """The cases of one check, each with the pass, forward or backward, that it judges."""
    ways = {case: x for x in (subject, backward) if x for case in x.op.cases(tier) if dtype in case.dtypes}
    selected = select_cases(subject.op, list(ways), dtype, tier, patterns)
    return [(ways[case], case) for case in selected if patterns is not None or ways[case].takes_on(case)]


def select_cases(
    op: Op, available: list[Case], dtype: str, tier: str, patterns: str | Iterable[str] | None
) -> list[Case]:
    if patterns is None:
        return available
    selected: set[Case] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matching = {case for case in available if fnmatchcase(case.id, pattern) or fnmatchcase(case.name, pattern)}
        if not matching:
            raise UsageError(
                f"no {dtype} case of {op.name} in the {tier} tier matches {pattern!r}; "
                f"`goldref cases {op.name}` lists them."
            )
        selected |= matching
    return [case for case in available if case in selected]
