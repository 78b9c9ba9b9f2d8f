"""The suite fails broken Pallas kernels, and passes the shipped ones on the same cases.

Pallas has no barrier to drop: the order of the grid does that work. The nearest faults are to use scratch memory
before the step that sets it, and to reload carried state at the wrong step. `test_tpu_kernels.py` plants a true race.
"""

import pytest

from tests.backends.edited_packages import assert_is_caught
from tests.backends.edited_shaders import Mutation

pytest.importorskip("jax")

MUTATIONS = {
    "no tail mask on the keys": ("pallas", Mutation("sdpa.py", "(key < sizes[KEYS]) & ", "", "sdpa/normal")),
    "no tail mask on the experts": (
        "pallas",
        Mutation("moe.py", "jnp.where(lane < count,", "jnp.where(lane >= 0,", "moe/top-2-unnormalised", "bfloat16"),
    ),
    "an accumulator in the input dtype": (
        "pallas",
        Mutation(
            "matmul.py",
            "0.0, total[...])",
            "0.0, total[...].astype(jnp.bfloat16).astype(jnp.float32))",
            "matmul/integers-long-signed",
            "bfloat16",
        ),
    ),
    "a dot at the default precision": (
        "pallas",
        Mutation("products.py", "lax.Precision.HIGHEST", "lax.Precision.DEFAULT", "sdpa/one-key-D64-batch2"),
    ),
    "one pass of three dropped": (
        "pallas-bf16x3",
        Mutation("products.py", "for i in range(order + 1)", "for i in range(1)", "matmul/normal"),
    ),
    "scratch read before it is set": (
        "pallas-bf16x3",
        Mutation("matmul.py", "jnp.where(step == 0, 0.0, total[...])", "total[...]", "matmul/normal"),
    ),
    "the state reloaded at every chunk": (
        "pallas-recurrent",
        Mutation("delta_rule.py", "(step == 0) |", "(step >= 0) |", "delta_rule/state-across-chunks"),
    ),
    "a norm of rounded entries": (
        "pallas",
        Mutation(
            "polar_express.py",
            "jnp.square(x * unit)",
            "jnp.square((x * unit).astype(jnp.bfloat16).astype(jnp.float32))",
            "polar_express/normalise-only",
        ),
    ),
}


@pytest.mark.parametrize(("kernel", "mutation"), MUTATIONS.values(), ids=MUTATIONS)
def test_the_suite_fails_a_broken_kernel(tmp_path, kernel, mutation):
    assert_is_caught("tpu", kernel, mutation, tmp_path)
