"""Generated cases: what they cover, how they are named and planned, and the faults that need them."""

from itertools import combinations, product
from unittest.mock import Mock

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.declare import declare
from goldref.judge import trial
from goldref.judge.trial import judge
from goldref.judge.verdict import Verdict
from goldref.ops.factors import Role
from goldref.reference.formats import DTYPES
from goldref.registry import OPS, load_op
from goldref.run.options import Options
from goldref.run.plan import plan
from goldref.run.smoke import MOST_SHAPES

from .subjects.faults import crossed
from .subjects.honest import HONEST
from .subjects.plain.sdpa import Attention

CROSSED = [op for op in OPS if load_op(op).factors]


def valid(factors, groups):
    """Each choice of a level from every factor of a group that the quick tier can make a case of."""
    for group in groups:
        for levels in product(*([x.name for x in factor.levels if not x.full_only] for factor in group)):
            if factors.case({factor.name: name for factor, name in zip(group, levels, strict=True)}):
                yield frozenset(levels)


@pytest.mark.parametrize("op", CROSSED)
def test_the_quick_tier_has_every_level_pair_and_triple_with_state(op):
    factors, rows = load_op(op).factors, [set(case.levels.values()) for case in load_op(op).cases()]
    by_role = ([x for x in factors.factors if x.role is role] for role in (Role.OPTION, Role.SIZE, Role.STATE))
    due = {frozenset([x.name]) for factor in factors.factors for x in factor.levels if not x.full_only}
    due |= {*valid(factors, combinations(factors.factors, 2)), *valid(factors, product(*by_role))}
    found = {frozenset(x) for row in rows for strength in (1, 2, 3) for x in combinations(row, strength)}
    assert due - found == set()


@pytest.mark.parametrize("op", CROSSED)
def test_every_option_is_a_level(op):
    """A stand-in is derived from any case, and scales come with their format."""
    op = load_op(op)
    crossed = {name for case in op.cases() if case.is_generated for name in op.features_for(case.options)}
    options = {*op.features, op.scale.option} if op.scale else {*op.features}
    assert {name for name in options - crossed - op.stand_ins.keys() if not name.endswith("_scale")} == set()


@pytest.mark.parametrize("op", ["polar_express", *(pytest.param(op, marks=pytest.mark.nightly) for op in CROSSED)])
def test_the_full_tier_has_every_triple(op):
    found = list(load_op(op).crossing.coverage(load_op(op).cases("full"), "full"))
    assert sum(x.valid for x in found if len(x.factors) == 3)
    assert [x.missing for x in found if x.missing] == []


def test_coverage_shows_what_is_missing(capsys):
    op = load_op("polar_express")
    fewer = [case for case in op.cases() if not {"rank-1", "M333"} <= {*case.levels.values()}]
    assert ("rank-1", "M333") in [gap for x in op.crossing.coverage(fewer, "quick") for gap in x.missing]
    assert main(["cases", "polar_express", "--coverage"]) == 0
    assert "not covered" not in (text := capsys.readouterr().out)
    assert "rank-1" in text
    assert main(["cases", "polar_express", "--coverage", "--tier=smoke"]) == 0
    assert "not covered" in capsys.readouterr().out


@pytest.mark.parametrize("op", CROSSED)
def test_a_name_makes_its_case_again(op):
    for case in [x for x in load_op(op).cases() if x.is_generated][::-23]:
        again, dtype = load_op(op).case_named(case.name), case.dtypes[0]
        assert (again.sizes, again.build(dtype, 0).fingerprint) == (case.sizes, case.build(dtype, 0).fingerprint)


def test_a_case_that_no_tier_has_runs_by_name():
    name = "x-causal+sinks+grouped+Lq4+Lk333"
    assert name not in {case.name for case in load_op("sdpa").cases()}
    report = goldref.check("sdpa", Attention(), cases=[name, f"sdpa/{name}"])
    assert [(x.case_id, x.verdict) for x in report.results] == [(f"sdpa/{name}", Verdict.PASS)]
    with pytest.raises(ValueError, match="matches 'x-Lq4\\+Lq1'"):
        goldref.check("sdpa", Attention(), cases="x-Lq4+Lq1")


@pytest.mark.parametrize("fault", crossed.FAULTS, ids=lambda fault: fault.name)
def test_a_generated_case_fails_the_fault_and_passes_the_kernel_without_it(fault):
    faulty, sound = (declare(fault.op, fault.build(sound=x)) for x in (False, True))
    cases = [x for x in faulty.op.cases() if x.is_generated and fault.dtype in x.dtypes and faulty.takes_on(x)]
    cases.sort(key=lambda x: (x.kind != fault.kind, x.work))
    telling = next(x for x in cases if judge(faulty, x, fault.dtype, 0).verdict is Verdict.FAIL)
    assert judge(sound, telling, fault.dtype, 0).verdict is Verdict.PASS


@pytest.mark.parametrize("op", CROSSED)
def test_the_smoke_tier_has_few_shapes(op):
    kernel, shapes = next(x.function for x in HONEST if x.op == op), set()

    def counted(*arrays, **options):
        shapes.add(tuple(x.shape for x in (*arrays, *options.values()) if isinstance(x, np.ndarray)))
        return kernel(*arrays, **options)

    counted.__wrapped__ = kernel
    report = goldref.check(op, counted, tier="smoke")
    assert report.passed, report
    assert MOST_SHAPES // 2 < len(shapes) <= MOST_SHAPES


def test_limits_leave_out_the_costliest_cases_but_no_level():
    subject = declare("sdpa", Attention(), limits={"D": 128, "Lq": "multiple of 128", "Lk": "multiple of 128"})
    planned = plan([subject], Options())
    levels = {x for case in filter(subject.takes_on, subject.op.cases()) for x in case.levels.values()}
    assert 0 < planned.left_out.total() < planned.count / 5
    assert {x for test in planned.tests for x in test.case.levels.values()} == levels


def test_in_a_run_of_many_kernels_each_generated_case_has_one_dtype_and_seeds_give_it_all():
    subject, dtypes = declare("delta_rule", next(x.function for x in HONEST if x.op == "delta_rule")), tuple(DTYPES)
    runs = [plan([subject], Options(dtypes, seed), sampled=True).tests for seed in range(3)]
    everything = {(x.case, x.dtype) for x in plan([subject], Options(dtypes)).tests}
    assert {(x.case, x.dtype) for run in runs for x in run} == everything
    assert [x.case for x in runs[0] if x.case.is_generated].count(subject.op.cases()[-2]) == 1


def test_a_search_draws_on_the_factors_and_not_on_what_the_kernel_lacks():
    search = goldref.fuzz("sdpa", lambda q, k, v, *, scale: Attention()(q, k, v, scale=scale), seed=0, cases=12)
    results = [x for _, sheet in search.source.sheets() for x in sheet.results]
    assert search.passed, search
    assert search.counts[Verdict.UNSUPPORTED] <= 2
    assert any(load_op("sdpa").case_named(x.case_id.partition("/")[2]) for x in results)


@pytest.mark.parametrize("minds_strides", [True, False])
def test_a_view_is_judged_again_only_if_it_changes_the_output(monkeypatch, minds_strides):
    def kernel(a, b):
        return (np.ascontiguousarray(a) @ b) * np.float32(1 if minds_strides or a.flags.c_contiguous else 1.001)

    compared = Mock(wraps=trial.compare)
    monkeypatch.setattr(trial, "compare", compared)
    subject = declare("matmul", kernel)
    record = trial.examine(subject, subject.op.case_named("x-a-padded"), "float32", 0)
    assert [len(check.results) for check in record.checks] == [1, 1]
    assert compared.call_count == (1 if minds_strides else 2)
    assert record.result().verdict is (Verdict.PASS if minds_strides else Verdict.FAIL)
