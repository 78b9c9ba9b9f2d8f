from functools import partial

import numpy as np

from .. import products
from ..plain.matmul import Matmul
from .gemm import Gemm, ReducedSplitK, StreamK
from .subject import FLOAT32, HALVES, subjects_of

REDUCED = {"dtypes": HALVES, "precision": ("reduced-split-k",)}


def torch_matmul(a, b):
    return a @ b


def jax_matmul(a, b):
    import jax.numpy as jnp

    return jnp.matmul(a, b, precision="highest", preferred_element_type=jnp.float32).astype(a.dtype)


subject = subjects_of("matmul")
SUBJECTS = [
    subject("blas", Matmul()),
    subject("sequential", Matmul(products.sequential)),
    subject("reversed", Matmul(products.backwards)),
    subject("pairwise", Matmul(products.pairwise)),
    subject("blocked", Matmul(products.blocked)),
    subject("split-k", Matmul(products.split_k)),
    subject("kahan", Matmul(products.kahan)),
    subject("float64", Matmul(working=np.float64)),
    subject("torch", torch_matmul, framework="torch"),
    # XLA on the CPU flushes float32 and bfloat16 subnormals, which the default precision does not permit.
    subject("jax", jax_matmul, framework="jax", dtypes=("float16",)),
    subject("tf32", Matmul(products.tf32), dtypes=FLOAT32, precision=("tf32",)),
    subject("bf16x1", Matmul(partial(products.multipass, count=1)), dtypes=FLOAT32, precision=("bf16x1",)),
    subject("bf16x3", Matmul(partial(products.multipass, count=2)), dtypes=FLOAT32, precision=("bf16x3",)),
    subject("bf16x6", Matmul(partial(products.multipass, count=3)), dtypes=FLOAT32, precision=("bf16x6",)),
    subject("tensor-core-4", Matmul(partial(products.tensor_core, block=4)), precision=("tensor-core",)),
    subject("tensor-core-16", Matmul(partial(products.tensor_core, block=16)), precision=("tensor-core",)),
    subject("gpu-v100", Gemm("v100"), dtypes=("float16",)),
    subject("gpu-a100", Gemm("a100"), dtypes=HALVES),
    subject("gpu-h100", Gemm("h100"), dtypes=HALVES),
    subject("gpu-stream-k", StreamK("h100"), dtypes=HALVES),
    subject("gpu-tf32", Matmul(products.on_gpu("a100", "tf32")), dtypes=FLOAT32, precision=("tf32", "tensor-core")),
    subject("gpu-tf32x3", Matmul(products.tf32x3), dtypes=FLOAT32, precision=("tf32x3",)),
    subject("gpu-split-k-in-place", ReducedSplitK("a100", splits=24, in_place=True), **REDUCED),
    subject("gpu-split-k-workspace", ReducedSplitK("h100", splits=3, in_place=False), **REDUCED),
]
