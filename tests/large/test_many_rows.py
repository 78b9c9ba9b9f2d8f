"""Small calls with very many rows pass on draws of a few, and get the verdict that draws of them all would give."""

from unittest.mock import patch

import numpy as np
import pytest

from goldref.declare import declare
from goldref.judge import constants
from goldref.judge.expectation import Expectation
from goldref.judge.trial import examine_call
from goldref.judge.verdict import Verdict
from goldref.kernels.cpu.matmul import matmul
from goldref.kernels.cpu.moe import moe
from goldref.kernels.cpu.sdpa import sdpa
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.formats import DTYPES
from goldref.reference.precision import Precision
from goldref.reference.rounded import RoundedArithmetic

from .test_splits import every_convention, varied_calls

ROWS = constants.MANY_ROWS + 3
CASES = {
    "matmul": (matmul, "x-plain", {"M": ROWS, "N": 1, "K": 8}),
    "sdpa": (sdpa, "x-softcap", {"Hq": 2, "Hkv": 1, "Lq": ROWS, "Lk": 4, "D": 3}),
    "moe": (moe, "x-plain", {"T": ROWS, "E": 3, "H": 3, "I": 2}),
}


def answered(name, dtype, case=None):
    kernel, usual, sizes = CASES[name]
    subject = declare(name, kernel)
    call = subject.op.case_named(case or usual).resized(**sizes).build(dtype, 0)
    return subject, call, subject.run(call)[0]


def whole(subject, call):
    with patch.object(constants, "MANY_ROWS", np.inf):
        return Expectation(subject, call)


@pytest.mark.parametrize("name", CASES)
def test_picked_rows_get_the_draws_of_the_whole_call(name):
    op, random = declare(name, CASES[name][0]).op, np.random.default_rng(0)
    conventions = every_convention(op)
    for index, call in enumerate(varied_calls(op)):
        chosen, form = conventions[index % len(conventions)], op.forms[index % len(op.forms)]
        exact = op.reference(Arithmetic(), call, chosen)[0]
        call, _ = op.interpret(call, (exact,), chosen)
        rows = np.unique(random.integers(exact.shape[-2], size=5))
        picked, every = (
            op.reference(RoundedArithmetic(Precision(), call.dtype, 1), x, chosen, form)[0]
            for x in (op.split(call, chosen).pick(rows), call)
        )
        np.testing.assert_array_equal(picked, every[..., rows, :], err_msg=str(call))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("name", "case"), [*((x, None) for x in CASES), ("sdpa", "x-causal")])
def test_an_honest_kernel_passes_without_a_draw_on_the_whole_call(name, case, dtype, monkeypatch):
    monkeypatch.setenv("GOLDREF_CACHE_MB", "0")
    subject, call, out = answered(name, dtype, case)
    expectation = Expectation(subject, call)
    (found,) = expectation.compare((out,))
    assert found.ratio <= 1
    assert not expectation._draws


@pytest.mark.parametrize(("name", "dtype"), [("matmul", "bfloat16"), ("sdpa", "float32"), ("moe", "float32")])
def test_a_row_that_is_twice_over_its_full_budget_is_found_anywhere(name, dtype):
    subject, call, out = answered(name, dtype)
    full = whole(subject, call)
    (target,), (budget,) = full.targets, full.budgets()
    for row in (0, 4097, ROWS - 1):
        wrong = out.copy()
        wrong[..., row, 0] = target.exact[..., row, 0] + 2 * budget.rows[..., row]
        result = examine_call(subject, call, (wrong,)).result()
        assert result.verdict is Verdict.FAIL
        assert f"{row}, 0] = " in result.message


@pytest.mark.parametrize("name", CASES)
def test_a_bias_that_no_row_shows_is_found(name):
    subject, call, _ = answered(name, "bfloat16")
    full = whole(subject, call)
    leaning = full.targets[0].exact * (1 + 2 * full.budgets()[0].gain)
    assert examine_call(subject, call, (leaning,)).result().verdict is Verdict.FAIL
