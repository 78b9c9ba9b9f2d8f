"""Number formats, and the arithmetic of an honest kernel."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldref import Precision
from goldref.reference.formats import DTYPES, FORMATS, cast, widen
from goldref.reference.rounded import RoundedArithmetic, sequential_float32_matmul


@settings(derandomize=True, max_examples=300, database=None)
@given(st.floats(-65504, 65504, width=32), st.sampled_from(list(DTYPES)))
def test_a_format_rounds_as_its_dtype_does(x, dtype):
    assert FORMATS[dtype].round(np.array(x)) == widen(np.array(x, np.float32).astype(DTYPES[dtype]))


def test_a_cast_rounds_once():
    assert widen(cast(1 + 2**-8 + 2**-40, "bfloat16")) == 1 + 2**-7


def test_tf32_truncates_and_has_float32s_range():
    assert FORMATS["tf32"].round(np.array([1 + 2**-10 - 2**-20, 2.0**-100])).tolist() == [1, 2.0**-100]


@pytest.mark.parametrize("columns", [1, 2, 37])
@pytest.mark.parametrize("rows", [1, 9, 300])
def test_the_fast_sequential_product_adds_in_order(rows, columns):
    a = np.array([[2.0**24, *[1.0] * 999]] * rows)
    assert np.array_equal(sequential_float32_matmul(a, np.ones((1000, columns))), np.full((rows, columns), 2**24))


@pytest.mark.filterwarnings("error")
def test_a_signalling_nan_widens_without_a_warning():
    assert np.isnan(widen(np.array([0x7F81], np.uint16).view(DTYPES["bfloat16"]))).all()


def test_a_narrow_accumulator_stalls_in_the_model_too():
    ones = np.ones((1, 8192))
    assert RoundedArithmetic(Precision(accumulator="float16"), "float16", draw=None).matmul(ones, ones.T) == 2048


def test_draws_differ_but_each_repeats():
    a = np.random.default_rng(0).normal(size=(8, 64))
    first, again, other = (RoundedArithmetic(Precision(), "float32", draw).matmul(a, a.T) for draw in (0, 0, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_sigmoid_reaches_zero_where_it_would_be_subnormal():
    ar = RoundedArithmetic(Precision(), "float32")
    before, after = 1 / (1 + ar.exp(np.array([87.0, 88.0])))
    assert before == pytest.approx(np.exp(-87), rel=1e-6, abs=0)
    assert np.float32(after) == 0


def test_a_long_transpose_gives_the_bits_of_its_copy():
    a, keys = (np.random.default_rng(0).normal(size=shape) for shape in ((2, 3, 8), (2, 700, 8)))
    assert np.array_equal(sequential_float32_matmul(a, keys.mT), sequential_float32_matmul(a, keys.mT.copy()))
