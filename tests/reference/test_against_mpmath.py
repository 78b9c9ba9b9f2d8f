"""float64 is good enough to stand for the exact answer."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from goldref.declare import declare
from goldref.judge.expectation import expect
from goldref.reference.arithmetic import MpArithmetic
from goldref.registry import OPS, load_op

SMALL = {
    "matmul": {"M": 4, "N": 6, "K": 64},
    "sdpa": {"B": 1, "Hq": 2, "Hkv": 2, "Lq": 5, "Lk": 24, "D": 8, "Dv": 4},
    "delta_rule": {"B": 1, "T": 20, "Hk": 1, "Hv": 2, "K": 6, "V": 4},
    "kda": {"B": 1, "T": 12, "Hk": 1, "Hv": 2, "K": 4, "V": 2},
    "moe": {"T": 4, "E": 8, "H": 32, "I": 8},
    "polar_express": {"M": 6, "N": 10},
    "gdn_layer": {"B": 1, "T": 6, "H": 12, "Hk": 2, "Hv": 4, "K": 4, "V": 4},
    "scaled_matmul": {"M": 3, "N": 4, "K": 40},
    "paged_attention": {"B": 3, "Hq": 1, "Hkv": 1, "Lq": 3, "Lk": 12, "D": 4, "P": 4, "pages": 1},
    "rms_norm": {"T": 2, "H": 12},
    "layer_norm": {"T": 2, "H": 12},
    "rope": {"T": 2, "H": 1, "D": 8},
    "softmax": {"T": 2, "N": 12},
    "gated_activation": {"T": 2, "I": 12},
    "cross_entropy": {"T": 3, "V": 12},
}
MOST_WORK = 3e5


def small_call(subject, cases):
    """From the first of one family's cases that can be made small."""
    for case in (*map(subject.fitted, cases), *sorted(cases, key=lambda case: case.work)):
        with suppress(ArithmeticError, LookupError, ValueError):
            if case.sizes.work <= MOST_WORK:
                call = replace(case, golden=False).build("float32", 0)
                subject.op.outputs(call)
                return call
    return None


@pytest.mark.parametrize("op", OPS)
def test_float64_errs_by_under_a_thousandth_of_the_float32_budget_on_every_family(op):
    subject = declare(op, lambda *arrays, **options: None, limits={x: f"at most {n}" for x, n in SMALL[op].items()})
    families = {}
    # Quantised weights come in blocks of up to 256, and are ordinary numbers by the time they are multiplied.
    for case in filter(subject.takes_on, load_op(op).cases()):
        families.setdefault(case.family, []).append(case)
    shares, too_large = {}, []
    for cases in families.values():
        if (call := small_call(subject, cases)) is None:
            too_large.append(cases[0].name)
            continue
        expectation = expect(subject, call)
        exact = subject.op.reference(MpArithmetic(50), call)
        # Two draws make the narrowest budget that any kernel is judged by.
        for target, x, budget in zip(expectation.targets, exact, expectation.budgets(2), strict=True):
            assert np.array_equal(np.isfinite(x.astype(float)), target.finite), cases[0].name
            shares[cases[0].name, target.name] = target.errors(x.astype(float)).total / budget.total
    assert not too_large
    assert {name: share for name, share in shares.items() if not share < 1e-3} == {}
    assert max(shares.values()) > 0
