"""The JAX kernel's precisions are the passes that they name. The conformance suite judges the rest of it."""

import numpy as np
import pytest

from goldref.reference.matrix_unit import INVERSES, PRECISIONS, MatrixUnit

jax = pytest.importorskip("jax")

from goldref.kernels.cpu import jax_delta_rule, jax_products  # noqa: E402


def test_the_kernel_takes_what_the_study_sweeps():
    assert (set(jax_products.PRECISIONS), jax_delta_rule.INVERSES) == (set(PRECISIONS), INVERSES)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_products_round_like_the_model_both_ways(precision):
    a, b, dc = np.random.default_rng(0).standard_normal((3, 16, 16), np.float32)

    @jax.jit
    def both_ways(a, b, dc):
        c, backward = jax.vjp(lambda a, b: jax_products.product(precision, a, b), a, b)
        return c, *backward(dc)

    for result, operands in zip(both_ways(a, b, dc), [(a, b), (dc, b.T), (a.T, dc)], strict=True):
        modelled = MatrixUnit(precision).matmul(*(x.astype(np.float64) for x in operands))
        # Only the order of the float32 sums differs; one pass more or fewer shows above that, up to three.
        assert np.linalg.norm(np.asarray(result) - modelled) < 2**-22 * np.linalg.norm(modelled)


@pytest.mark.parametrize("wrong", [{"precision": "bf16"}, {"inverse": "lu"}, {"chunk_size": 0}])
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        jax_delta_rule.delta_rule(*[None] * 5, scale=1.0, **wrong)
