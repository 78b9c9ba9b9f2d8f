"""What Pallas's fast interpreter needs in order to round as a TPU does, and to take time in proportion to the grid."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
from jax import lax

COMPILER_OPTIONS = {
    # Otherwise XLA drops roundings to bfloat16: of arithmetic that is then widened, and of the terms of a large sum.
    "xla_allow_excess_precision": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Otherwise it copies every input whole at every step of the grid.
    "xla_cpu_copy_insertion_use_region_analysis": True,
    # The programs are small, so splitting their code generation only adds to it.
    "xla_cpu_parallel_codegen_split_count": 1,
}
if jax.__version_info__ < (0, 11):
    # The older code generator compiles in a third of the time. Later releases have dropped it.
    COMPILER_OPTIONS["xla_cpu_use_fusion_emitters"] = False


class _Reinterpreted:
    """A buffer read and written as another type of the same width. The interpreter lacks `Ref.bitcast`."""

    def __init__(self, ref: Any, dtype: Any) -> None:
        self.ref, self.shape, self.dtype = ref, ref.shape, jnp.dtype(dtype)

    def __getitem__(self, index: Any) -> Any:
        return lax.bitcast_convert_type(self.ref[index], self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.ref[index] = lax.bitcast_convert_type(value, self.ref.dtype)


def _retype(tree: Any, old: Any, new: Any, cast: Callable[[Any, Any], Any] = lax.bitcast_convert_type) -> Any:
    return jax.tree.map(lambda x: cast(x, new) if x.dtype == old else x, tree)


def _mxu_dot(a: Any, b: Any, *axes: Any, precision: Any = None, exact: Any = lax.dot_general, **options: Any) -> Any:
    """Unless asked for more, a TPU rounds float32 operands to bfloat16. XLA on a CPU ignores `precision`."""
    if precision in (None, lax.Precision.DEFAULT):
        a, b = (x.astype(jnp.bfloat16).astype(x.dtype) for x in (a, b))
    return exact(a, b, *axes, precision=precision, **options)


def call_on_bits(call: Callable[..., Any], body: Callable[..., None], out_shape: Any, *arrays: Any) -> Any:
    """`call(body, out_shape)(*arrays)`, with bfloat16 kept as uint16 everywhere but inside the body.

    To store one bfloat16 tile, XLA on a CPU would widen the whole array to float32 and narrow it again.
    """

    def body_on_bits(*refs: Any) -> None:
        with patch.object(lax, "dot_general", _mxu_dot):
            body(*_retype(refs, jnp.uint16, jnp.bfloat16, _Reinterpreted))

    out_bits = _retype(out_shape, jnp.bfloat16, jnp.uint16, lambda out, dtype: out.update(dtype=dtype))
    bits = call(body_on_bits, out_bits)(*_retype(arrays, jnp.bfloat16, jnp.uint16))
    return _retype(bits, jnp.uint16, jnp.bfloat16)
