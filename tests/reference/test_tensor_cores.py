"""The tensor-core model against its rules, in exact fractions, and what it does with bad input."""

import math
import subprocess
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from goldref import UsageError
from goldref.reference.tensor_cores import TENSOR_CORES, matmul
from goldref.tensor_cores import dot

MODELS = [(gpu, dtype) for gpu in TENSOR_CORES for dtype in TENSOR_CORES[gpu]]


def numbers(rng, shape, dtype, low=-3, high=3):
    """float32 values that `dtype` holds, with exponents from `low` to `high`, and some zeros."""
    storage = {"tf32": np.float32, "float16": np.float16}.get(dtype) or getattr(ml_dtypes, dtype)
    x = rng.uniform(-1, 1, shape) * 2.0 ** rng.integers(low, high + 1, shape) * (rng.random(shape) > 0.1)
    return x.astype(storage).astype(np.float32)


def exponent(x, least):
    return max(math.frexp(x)[1] - 1, least)


def cut(x, place):
    return int(Fraction(x) / Fraction(2) ** place) * Fraction(2) ** place


def in_fractions(a, b, c, core):
    least = core.operands.min_exponent
    a, b = ([cut(x, exponent(x, least) + 1 - core.operands.bits) for x in side.tolist()] for side in (a, b))
    total = Fraction(float(c))
    for k in range(0, len(a), core.block):
        pairs = zip(a[k : k + core.block], b[k : k + core.block], strict=True)
        addends = [(x * y, exponent(x, least) + exponent(y, least)) for x, y in pairs]
        addends.append((total, exponent(total, -126)))
        top = max((power for value, power in addends if value), default=0)
        total = sum(cut(value, top - core.fraction_bits) for value, _ in addends)
        total = cut(total, max(exponent(total, -999) + 1 - core.result_bits, -149))
    return float(total)


@pytest.mark.parametrize("depth", [0, 1, 32, 75])
@pytest.mark.parametrize("size", ["ordinary", "subnormal", "spread", "tiny-products"])
@pytest.mark.parametrize(("gpu", "dtype"), MODELS)
def test_the_model_follows_its_rules(gpu, dtype, size, depth):
    core, rng = TENSOR_CORES[gpu][dtype], np.random.default_rng(depth)
    least, most = core.operands.min_exponent, min(core.operands.max_exponent, 60)
    left, right, start = {
        "ordinary": [(-3, 3), (-3, 3), (-3, 3)],
        "subnormal": [(least - 4, least + 1), (0, 4), (least - 4, least)],
        "spread": [(least, most), (least, most), (-140, 20)],
        "tiny-products": [(max(least, -70), max(least, -70) + 6)] * 2 + [(-149, -120)],
    }[size]
    a, b = numbers(rng, (6, depth), dtype, *left), numbers(rng, (6, depth), dtype, *right)
    c = numbers(rng, 6, "tf32", *start)
    expected = [in_fractions(*row, core) for row in zip(a, b, c, strict=True)]
    assert dot(a, b, c, gpu=gpu, dtype=dtype).tolist() == expected


@pytest.mark.parametrize(("gpu", "kept"), [("v100", 23), ("a100", 24), ("ada", 24), ("h100", 25), ("b200", 25)])
def test_each_product_is_cut_towards_zero_before_the_sum(gpu, kept):
    def survivor(bits):
        return dot([1, -1, 2.0**-12], [1, 1, -1.5 * 2.0 ** (12 - bits)], 0, gpu=gpu, dtype="float16")

    assert (survivor(kept), survivor(kept + 1)) == (-(2.0**-kept), 0)


@pytest.mark.parametrize(
    ("a", "b", "c", "expected"),
    [
        ([np.inf, 1], [-2, 1], 0, -np.inf),
        ([np.inf, 1], [0, 1], 0, np.nan),
        ([np.inf, np.inf], [1, -1], 0, np.nan),
        ([np.nan, 1], [0, 1], 0, np.nan),
        ([1, 1], [1, 1], np.nan, np.nan),
        ([1, 1], [1, 1], -np.inf, -np.inf),
        ([np.inf, 1], [1, 1], -np.inf, np.nan),
        ([2.0**127], [-2], 0, -np.inf),
        ([2.0**127, 2.0**127], [4, -4], 0, 0),  # Only the sum of a block has to fit.
        ([2.0**127, *[0] * 15, 2.0**127], [4, *[0] * 15, -4], 0, np.inf),
        ([2.0**-75], [1.5 * 2.0**-74], 0, 2.0**-149),
        ([0, 1], [2.0**100, 2.0**-100], 0, 2.0**-100),  # A zero has no exponent to align to.
    ],
)
def test_special_values(a, b, c, expected):
    np.testing.assert_array_equal(dot(a, b, c, gpu="h100", dtype="bfloat16"), np.float32(expected), strict=True)


@pytest.mark.parametrize(("rows", "columns"), [(3, 40), (40, 3), (150, 130), (1, 20_000), (0, 5)])
def test_a_matrix_product_is_its_dot_products(rows, columns):
    rng, options = np.random.default_rng(0), {"gpu": "h100", "dtype": "float16"}
    a, b = numbers(rng, (2, 1, rows, 19), "float16"), numbers(rng, (3, 19, columns), "float16")
    c = numbers(rng, columns, "tf32")
    product = matmul(a, b, c, **options)
    assert (product.shape, product.dtype) == ((2, 3, rows, columns), np.float32)
    np.testing.assert_allclose(product, a.astype(float) @ b + c, atol=1e-4)
    for i, j, row, column in rng.integers(product.shape, size=(20, 4)) if rows else ():
        assert product[i, j, row, column] == dot(a[i, 0, row], b[j, :, column], c[column], **options)


def test_c_may_have_more_axes_and_is_left_alone():
    c = np.float32([[1], [2]])
    assert dot(np.ones((3, 4)), np.ones(4), c, gpu="a100", dtype="tf32").tolist() == [[5] * 3, [6] * 3]
    assert c.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gpu": "h10"}, "unknown gpu 'h10'.*Did you mean 'h100'"),
        ({"dtype": "float32"}, "unknown dtype 'float32'"),
        ({"gpu": "v100", "dtype": "bfloat16"}, "v100 has no bfloat16 products"),
        ({"gpu": "b200", "dtype": "float8_e5m2"}, "not validated"),
        ({"a": [1, 0.1]}, "a holds 0.1, which float16 does not"),
        ({"b": [1, 65536]}, "b holds 65536.0, which float16 does not"),
        ({"a": [1, np.inf], "dtype": "float8_e4m3fn"}, "a holds inf"),
        ({"c": 0.1}, "c holds 0.1, which float32 does not"),
        ({"a": [1j, 1]}, "a has dtype complex128"),
        ({"a": [[1], [1, 2]]}, "a is not an array"),
        ({"a": [1]}, "last axes of one length"),
        ({"a": 1, "b": 1}, "last axes of one length"),
        ({"a": np.ones((3, 2)), "c": np.ones(2)}, "must broadcast"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(UsageError, match=message):
        dot(**{"a": [1, 2], "b": [3, 4], "c": 0, "gpu": "h100", "dtype": "float16"} | change)


def test_importing_goldref_is_enough():
    code = "import goldref; print(goldref.tensor_cores.dot([2], [3], 1, gpu='ada', dtype='tf32'))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "7.0\n"
