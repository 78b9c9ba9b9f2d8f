"""The usual ways to check a kernel, re-created from their descriptions, on uniform inputs and on goldref's cases."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from goldref.declare import declare
from goldref.judge.expectation import expect
from goldref.judge.trial import Mode, examine, judge
from goldref.judge.verdict import Verdict
from goldref.ops.case import conforms
from goldref.ops.draw import Draw
from goldref.reference.formats import Array, cast, widen

from ..subjects.plain.delta_rule import DeltaRule
from ..subjects.plain.gdn_layer import PaddedGdnLayer
from ..subjects.plain.kda import Kda
from ..subjects.plain.matmul import Matmul
from ..subjects.plain.moe import GeluExperts
from ..subjects.plain.paged_attention import PagedAttention
from ..subjects.plain.polar_express import Polar
from ..subjects.plain.scaled_matmul import ScaledMatmul
from ..subjects.plain.sdpa import Attention
from ..subjects.plain.small_ops import PLAIN

BUDGET = "goldref's budget"

#: The textbook formula, with its operands and activations in the input dtype.
_BASELINES = {
    "matmul": Matmul,
    "sdpa": Attention,
    "delta_rule": DeltaRule,
    "kda": Kda,
    "scaled_matmul": ScaledMatmul,
    "moe": GeluExperts,
    "polar_express": Polar,
    "gdn_layer": PaddedGdnLayer,
    "paged_attention": PagedAttention,
    **PLAIN,
}
_RELATIVE_TOLERANCES = {"float32": 1.3e-6, "float16": 1e-3, "bfloat16": 1.6e-2}
#: A test that compares only values still sees these.
_PLAIN_FAILURES = ("exception", "type", "shape", "dtype")


class Sample(NamedTuple):
    """One output, without the elements whose exact value is not finite."""

    op: str
    dtype: str
    output: Array
    exact: Array
    baseline_error: Callable[[], float]

    def nmse_within(self, limit):
        return np.sum((self.output - self.exact) ** 2) <= limit * np.sum(self.exact**2)

    def is_close(self, relative, absolute):
        return np.allclose(self.output, widen(cast(self.exact, self.dtype)), relative, absolute)


RULES = {
    "NMSE 5e-4 (delta rule 1e-7)": lambda x: x.nmse_within(1e-7 if x.op in ("delta_rule", "kda") else 5e-4),
    "RMS ratio 0.005": lambda x: x.nmse_within(0.005**2),
    "allclose 1e-2": lambda x: x.is_close(1e-2, 1e-2),
    "assert_close defaults": lambda x: x.is_close(_RELATIVE_TOLERANCES[x.dtype], 1e-5),
    "twice a baseline's error": lambda x: np.abs(x.output - x.exact).max(initial=0) <= 2 * x.baseline_error(),
}

_baseline_errors = {}


def _samples(subject, check):
    """The outputs of one check, beside the exact ones. The rules get goldref's help with router ties too."""
    settled, judged = subject.op.interpret(check.call, check.outputs, {})
    targets = expect(subject, settled).targets
    for index, (spec, target) in enumerate(zip(subject.op.outputs(check.call), targets, strict=True)):
        pair = (x[target.finite] for x in (judged[index], target.exact))
        yield Sample(subject.op.name, spec.dtype, *pair, lambda index=index: _baseline(subject, check.call)[index])


def _baseline(subject, call):
    if call.fingerprint not in _baseline_errors:
        baseline = declare(subject.op.name, _BASELINES[subject.op.name](narrow=True))
        if baseline.lacking(call.options):  # Scaled experts, or a given routing.
            baseline = declare(subject.op.name, "numpy")
        settled, outputs = baseline.op.interpret(call, baseline.run(call), {})
        pairs = zip(expect(subject, settled).targets, outputs, strict=True)
        _baseline_errors[call.fingerprint] = [np.abs(target.difference(x)).max() for target, x in pairs]
    return _baseline_errors[call.fingerprint]


class _UniformDraw(Draw):
    def normal(self, *shape):
        return self.uniform(*shape, low=-1)


def _uniform_cases(op, cases):
    """The ordinary shapes and every option, with uniform numbers in place of normal ones."""
    plain = next(case.family for case in op.aimed_cases if case.name in ("normal", "ordinary"))

    def uniform(case):
        return lambda draw, sizes: plain(_UniformDraw(case.id, 0, draw.dtype, draw.options), sizes)

    chosen = (case for case in cases if case.kind in ("ordinary", "option") and case.family is plain)
    return [replace(case, family=uniform(case), procedure=conforms, golden=False) for case in chosen]


def _broken_rules(subject, cases, dtype):
    broken = set()
    for case in cases:
        with np.errstate(all="ignore"):
            record = examine(subject, case, dtype, seed=0, mode=Mode.DRY_RUN)
            if record.result().check in _PLAIN_FAILURES:
                return sorted(RULES)
            # Where a property is observed, the inputs have no stable answer to hold a rule to.
            for sample in (x for check in record.checks if not check.observed for x in _samples(subject, check)):
                broken |= {name for name, holds in RULES.items() if name not in broken and not holds(sample)}
        if len(broken) == len(RULES):
            break
    return sorted(broken)


def objections(op, build, dtype, framework):
    """For each kind of input, the rules that fail the kernel which `build` makes."""

    def fresh():
        return declare(op, build(), framework=framework)

    subject = fresh()
    cases = [case for case in subject.op.cases() if dtype in case.dtypes and subject.takes_on(case)]
    uniform = _uniform_cases(subject.op, cases)
    over_budget = any(judge(subject, case, dtype, 0).verdict is Verdict.FAIL for case in uniform)
    return {
        "uniform": _broken_rules(fresh(), uniform, dtype) + [BUDGET] * over_budget,
        "aimed": _broken_rules(fresh(), cases, dtype),
    }
