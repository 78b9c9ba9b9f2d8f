"""The measurements behind the score. Each is a record that JSON can hold."""

import time
from collections import defaultdict
from functools import partial

import goldref
from goldref.declare import declare
from goldref.judge.expectation import expect
from goldref.judge.trial import judge
from goldref.judge.verdict import Verdict
from goldref.reference.formats import DTYPES
from goldref.registry import OPS
from goldref.run import afford

from ..subjects.faults import FAULTS
from ..subjects.honest import HONEST
from .grading import grade
from .rules import objections

#: The honest kernels that get every seed. No two of an op share an algorithm.
CORE = {
    "matmul": "blas sequential pairwise split-k torch",
    "sdpa": "naive prescaled-narrow online-128-reversed-narrow exp2-32-narrow split-kv-7-narrow torch",
    "delta_rule": "recurrent chunked-16-substitution chunked-64-inverse-narrow chunked-128-inverse",
    "kda": "recurrent chunked-64-exp2-inverse-narrow",
    "scaled_matmul": "blockwise dequantised-sequential",
    "moe": "grouped-narrow exp2 dense per-token torch scaled-narrow scaled-own-scales scaled-weight-only",
    "polar_express": "transposed untransposed-narrow horner-narrow powers-narrow torch",
}
#: The generated cases are dealt out among so many seeds. It is no multiple of three, so each meets every dtype.
SHARES = 10


def caught(fault):
    """One fault under the quick tier. If it has a `twin`, the same kernel without the fault, that must pass."""

    def check(build, **keywords):
        declared = dict(getattr(fault, "declarations", None) or {})
        return goldref.check(fault.op, build(), framework=fault.framework, dtype=fault.dtype, **declared, **keywords)

    report, twin = check(fault.build), getattr(fault, "twin", None)
    first = report.diagnoses[0] if report.diagnoses else None
    return {
        "failures": len(report.failures),
        "advisories": sum(bool(result.advisory) for result in report.results),
        "twin_passes": check(twin, diagnose=False).passed if twin and report.failures else True,
        "diagnosis": str(first),
        "grade": grade(fault, first),
        "has_kind": "unknown" not in fault.diagnoses,
    }


def honest_round(kernels, dtype, seed, sample=1):
    """Every aimed case, and this seed's share of the generated ones, on each of an op's `kernels`.

    They take turns at a case, and so share its budget. A `sample` above 1 keeps one case in so many.
    """
    subjects = {x.name: declare(x.op, x.function, framework=x.framework, precision=x.precision) for x in kernels}
    alarms, advisories = [], defaultdict(list)
    worst, ordinary, seconds = defaultdict(float), defaultdict(float), defaultdict(float)
    cases = next(iter(subjects.values())).op.cases()
    for case in (x for x in cases if afford.turn(x, seed, sample * (SHARES if x.is_generated else 1)) == 0):
        for name, subject in subjects.items():
            if dtype in case.dtypes and subject.takes_on(case):
                start = time.process_time()
                result = judge(subject, case, dtype, seed)
                seconds[name] += time.process_time() - start
                if result.advisory:
                    advisories[name].append(case.name)
                    continue
                worst[name] = max(worst[name], result.ratio or 0)
                if result.verdict is Verdict.FAIL:
                    alarms.append(f"{name} {dtype} seed {seed} {case.name}: {result.message}")
                elif case.kind == "ordinary" and result.ratio and not subject.declared:
                    ordinary[case.id] = max(ordinary[case.id], _share_of_full_budget(subject, case, dtype, seed))
    return {"alarms": alarms, "advisories": advisories, "worst": worst, "ordinary": ordinary, "seconds": seconds}


def _share_of_full_budget(subject, case, dtype, seed):
    """A pass stops drawing early, so its own ratio would make the limit seem tighter than it is."""
    if seed >= len(DTYPES):
        return 0.0
    call = case.build(dtype, seed)
    settled, outputs = subject.op.interpret(call, subject.run(call), {})
    expectation = expect(subject, settled)
    triples = zip(expectation.targets, outputs, expectation.budgets(), strict=True)
    return max(target.errors(x).total / budget.total for target, x, budget in triples)


def turn(kernel, seed):
    """Each seed runs a kernel in one dtype, and its dtypes take turns."""
    wanted = list(DTYPES)[seed % len(DTYPES)]
    return wanted if wanted in kernel.dtypes else kernel.dtypes[seed % len(kernel.dtypes)]


def tasks(seeds, other_seeds, reported=()):
    """By name, each measurement as a function. Neighbours share budgets."""
    found = {f"reported {x.name}": partial(caught, x) for x in sorted(reported, key=lambda x: (x.op, x.dtype))}
    for fault in sorted(FAULTS, key=lambda x: (x.op, x.dtype)):
        found[f"fault {fault.name}"] = partial(caught, fault)
        found[f"rules-fault {fault.name}"] = partial(objections, fault.op, fault.build, fault.dtype, fault.framework)
    for kernel in (x for x in HONEST if not x.precision):
        for dtype in kernel.dtypes:
            measure = partial(objections, kernel.op, lambda x=kernel: x.function, dtype, kernel.framework)
            found[f"rules-honest {kernel.name} {dtype}"] = measure
    for seed in range(seeds):
        for op in OPS:
            groups = defaultdict(list)
            for kernel in (x for x in HONEST if x.op == op):
                if seed < other_seeds or kernel.name.removeprefix(f"{op}-") in CORE.get(op, "").split():
                    groups[turn(kernel, seed)].append(kernel)
            for dtype, kernels in groups.items():
                found[f"honest {op} {dtype} {seed}"] = partial(honest_round, kernels, dtype, seed)
    return found
